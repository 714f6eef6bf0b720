"""Race Baton against onnxruntime on the same int8 files, beside Baton on the float model.

The files are made on first use, in the folder of export_models.py. Each quantizer sees just the model's one example,
which is enough for timing: quantization.py measures accuracy. The kinds of file:

  default   onnxruntime's quantize_static as it comes: QDQ, int8 activations, one scale for each weight tensor
  uint8     the same with uint8 activations, which onnxruntime runs fastest on x86
  baton     `baton quantize`
  dynamic   Xenova/all-MiniLM-L6-v2's own model_quantized.onnx, for minilm only
"""

import argparse
import os
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import engines
import numpy as np
from race import compete

KINDS = ("default", "uint8", "baton", "dynamic")


def quantize_statically(source: Path, output: Path, inputs: engines.Arrays, unsigned: bool) -> None:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        def __init__(self) -> None:
            self.samples = iter([inputs])

        def get_next(self) -> engines.Arrays | None:
            return next(self.samples, None)

    options = {"activation_type": quantization.QuantType.QUInt8} if unsigned else {}
    quantization.quantize_static(source, output, Reader(), **options)


def make(source: Path, kind: str, output: Path) -> None:
    example = source.with_suffix(".inputs.npz")
    if kind == "dynamic":
        from huggingface_hub import hf_hub_download

        shutil.copy(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"), output)
    elif kind == "baton":
        command = [sys.executable, "-m", "baton", "quantize", source, "--data", example, "--output", output]
        subprocess.run(command, check=True, stdout=sys.stderr)
    else:
        quantize_statically(source, output, dict(np.load(example)), kind == "uint8")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="holds NAME.onnx and NAME.inputs.npz")
    parser.add_argument("names", nargs="*", metavar="NAME", default=["resnet18", "minilm"])
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--rounds", type=int, default=8)
    parser.add_argument("--target", default="llvm", help="Baton's; onnxruntime uses all that the CPU has")
    args = parser.parse_args()
    baton = partial(engines.baton, target=args.target)

    print("| model | file | threads | Baton | onnxruntime | onnxruntime / Baton | float Baton / Baton |")
    print("| --- | --- |" + " ---: |" * 5)
    for name in args.names:
        source = args.folder / f"{name}.onnx"
        inputs = dict(np.load(source.with_suffix(".inputs.npz")))
        kinds = [kind for kind in args.kinds if kind != "dynamic" or name == "minilm"]
        entrants = {"float": (baton, source)}
        for kind in kinds:
            if not (file := args.folder / f"{name}.{kind}.int8.onnx").exists():
                make(source, kind, file)
            entrants |= {f"baton {kind}": (baton, file), f"onnxruntime {kind}": (engines.onnxruntime, file)}
        for threads in args.threads:
            best = {label: entry.best for label, entry in compete(entrants, inputs, threads, args.rounds).items()}
            if best.keys() != entrants.keys():
                return 1
            for kind in kinds:
                own, other = best[f"baton {kind}"], best[f"onnxruntime {kind}"]
                times = f"{own * 1e3:.1f} ms | {other * 1e3:.1f} ms | {other / own:.2f} | {best['float'] / own:.2f}"
                print(f"| {name} | {kind} | {threads} | {times} |", flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())

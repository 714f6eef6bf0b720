"""Race Baton against onnxruntime on the same int8 files, beside Baton on the float model.

The files are made on first use, in the folder of export_models.py. Each quantizer sees just the model's one example,
which is enough for timing: quantization.py measures accuracy. The kinds of file:

  default   onnxruntime's quantize_static as it comes: QDQ, int8 activations, one scale for each weight tensor
  uint8     the same with uint8 activations, which onnxruntime runs fastest on x86
  baton     `baton quantize`
  dynamic   Xenova/all-MiniLM-L6-v2's own model_quantized.onnx, for minilm only
"""

import shutil
import sys
from functools import partial
from pathlib import Path

import engines
from measuring import Arrays, command_line, example, example_file, milliseconds, print_header, print_row, python

KINDS = ("default", "uint8", "baton", "dynamic")


def quantize_statically(source: Path, output: Path, inputs: Arrays, unsigned: bool) -> None:
    engines.import_onnxruntime()
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        def __init__(self) -> None:
            self.samples = iter([inputs])

        def get_next(self) -> Arrays | None:
            return next(self.samples, None)

    options = {"activation_type": quantization.QuantType.QUInt8} if unsigned else {}
    quantization.quantize_static(source, output, Reader(), **options)


def make(source: Path, kind: str, output: Path) -> None:
    if kind == "dynamic":
        from huggingface_hub import hf_hub_download

        shutil.copy(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"), output)
    elif kind == "baton":
        python("-m", "baton", "quantize", source, "--data", example_file(source), "--output", output)
    else:
        quantize_statically(source, output, example(source), kind == "uint8")


def main() -> int:
    parser = command_line(__doc__, folder=True)
    parser.add_argument("names", nargs="*", metavar="NAME", default=["resnet18", "minilm"])
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=6)
    parser.add_argument("--target", default="llvm", help="Baton's; onnxruntime uses all that the CPU has")
    args = parser.parse_args()
    baton = partial(engines.baton, target=args.target)

    print_header(["model", "file"], ["Baton", "onnxruntime", "onnxruntime / Baton", "float / int8"])
    for name in args.names:
        source = args.folder / f"{name}.onnx"
        kinds = [kind for kind in args.kinds if kind != "dynamic" or name == "minilm"]
        entrants = {"float": (baton, source)}
        for kind in kinds:
            if not (file := args.folder / f"{name}.{kind}.int8.onnx").exists():
                make(source, kind, file)
            entrants |= {f"baton {kind}": (baton, file), f"onnxruntime {kind}": (engines.onnxruntime, file)}
        entries = engines.compete(entrants, example(source), args.threads, args.rounds)
        if entries.keys() != entrants.keys():
            return 1
        for kind in kinds:
            own, *others = (min(entries[each].seconds) for each in (f"baton {kind}", f"onnxruntime {kind}", "float"))
            print_row(name, kind, milliseconds(own), milliseconds(others[0]), *(f"{each / own:.2f}" for each in others))
    return 0


if __name__ == "__main__":
    sys.exit(main())

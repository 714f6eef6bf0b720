"""Check the PyTorch modules of export_models.py, through baton.from_torch, against eager PyTorch.

Usage: torch_models.py [NAME...] [--onnx FOLDER]

Prints the largest error as a fraction of the largest output value, and the kernels by their main operator. With
--onnx, the folder that export_models.py wrote, it prints the kernels of each ONNX export too. It exits with 1 if an
error is over 1e-3.
"""

import argparse
from collections import Counter
from pathlib import Path

import numpy as np
import torch
from export_models import MODELS, FirstOutput

import baton
from baton.base import target
from baton.compiler.models import plan_model
from baton.compiler.options import Options

LIMIT = 1e-3
NAMES = [name for name in MODELS if name not in ("minilm", "piper")]  # Those two are ONNX files.


def kernels(compiled) -> str:
    counts = Counter(step.operators[0] for region in getattr(compiled, "regions", [compiled]) for step in region.steps)
    return f"{counts.total()} kernels: " + ", ".join(f"{count} {name}" for name, count in sorted(counts.items()))


@torch.no_grad()
def check(name: str, exports: Path | None) -> bool:
    torch.manual_seed(0)
    module, inputs = MODELS[name].build()
    net, args = FirstOutput(module, list(inputs)).eval(), tuple(inputs.values())
    model = baton.compile(baton.from_torch(net, args))
    [actual], expected = model.run(dict(zip(model.input_names, args, strict=True))).values(), net(*args).numpy()
    error = np.abs(actual - expected).max() / np.abs(expected).max()
    print(f"{name}: error {error:.1e}\n  PyTorch  {kernels(model._artifact)}", flush=True)
    if exports:
        planned, _ = plan_model(baton.load(exports / f"{name}.onnx"), Options(target.host()), {})
        print(f"  ONNX     {kernels(planned)}", flush=True)
    return bool(error <= LIMIT)


def main() -> None:
    parser = argparse.ArgumentParser(description="Check baton.from_torch on the benchmark models.")
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(NAMES))
    parser.add_argument("--onnx", type=Path, metavar="FOLDER", help="compare the kernels with those of the exports")
    args = parser.parse_args()
    if unknown := set(args.names) - set(NAMES):
        parser.error(f"unknown models: {', '.join(sorted(unknown))}")
    passed = [check(name, args.onnx) for name in args.names or NAMES]
    raise SystemExit(not all(passed))


if __name__ == "__main__":
    main()

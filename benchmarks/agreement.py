"""Check that models give onnxruntime's answers through the `baton` command, and time their compiles.

Each is run as it is, which compiles it for the inputs' shapes, and then as the `.baton` file that `baton compile`
writes for every shape that the model allows. That compile starts from an empty cache.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from engines import onnxruntime
from race import TOLERANCE, error


def baton(*arguments: str | Path, cache: Path) -> float:
    """The seconds that the command takes."""
    start, environment = time.perf_counter(), os.environ | {"BATON_CACHE_DIR": str(cache)}
    subprocess.run([sys.executable, "-m", "baton", *arguments], env=environment, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def check(model: Path, scratch: Path) -> tuple[float, list[float]]:
    inputs, saved, output = model.with_suffix(".inputs.npz"), scratch / "model.baton", scratch / "output.npz"
    expected, errors = onnxruntime(model, dict(np.load(inputs)), 1)(), []
    seconds = baton("compile", model, "--output", saved, cache=scratch)
    for file in (model, saved):
        baton("run", file, "--inputs", inputs, "--output", output, cache=scratch)
        errors.append(error(dict(np.load(output)), expected))
    return seconds, errors


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds NAME.onnx and NAME.inputs.npz")
    parser.add_argument("names", nargs="*", metavar="NAME", help="by default, all")
    args = parser.parse_args()
    print("| model | compile | error of the ONNX file | error of the saved file |\n| --- |" + " ---: |" * 3)
    agreed = True
    for name in args.names or sorted(path.stem for path in args.folder.glob("*.onnx")):
        with tempfile.TemporaryDirectory() as scratch:
            try:
                seconds, errors = check(args.folder / f"{name}.onnx", Path(scratch))
            except subprocess.CalledProcessError:  # The command has said why.
                seconds, errors = np.nan, [np.inf] * 2
        agreed &= all(value <= TOLERANCE for value in errors)
        print(f"| {name} | {seconds:.1f} s | {errors[0]:.0e} | {errors[1]:.0e} |", flush=True)
    return 0 if agreed else 1


if __name__ == "__main__":
    sys.exit(main())

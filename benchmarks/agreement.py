"""Check that models give onnxruntime's answers through the `baton` command, starting from an empty cache.

`baton run` compiles a model for its inputs' shapes. With --saved, `baton compile` first writes a file for every shape
that the model allows, and that is run. The time is the first command's, on all processors together.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from engines import onnxruntime
from race import error
from race_report import TOLERANCE


def baton(*arguments: str | Path, cache: Path) -> float:
    """The processor seconds that the command takes."""
    before, environment = os.times(), os.environ | {"BATON_CACHE_DIR": str(cache)}
    subprocess.run([sys.executable, "-m", "baton", *arguments], env=environment, check=True, stdout=subprocess.DEVNULL)
    after = os.times()
    return after.children_user + after.children_system - before.children_user - before.children_system


def check(model: Path, saved: bool, scratch: Path) -> tuple[float, float]:
    inputs, output, seconds = model.with_suffix(".inputs.npz"), scratch / "output.npz", []
    file = scratch / "model.baton" if saved else model
    if saved:
        seconds.append(baton("compile", model, "--output", file, cache=scratch))
    seconds.append(baton("run", file, "--inputs", inputs, "--output", output, cache=scratch))
    return seconds[0], error(dict(np.load(output)), onnxruntime(model, dict(np.load(inputs)), 1)())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds NAME.onnx and NAME.inputs.npz")
    parser.add_argument("names", nargs="*", metavar="NAME", help="by default, all")
    parser.add_argument("--saved", action="store_true", help="go through a .baton file")
    args = parser.parse_args()
    print("| model | time | error |\n| --- | ---: | ---: |")
    agreed = True
    for name in args.names or sorted(path.stem for path in args.folder.glob("*.onnx")):
        with tempfile.TemporaryDirectory() as scratch:
            try:
                seconds, difference = check(args.folder / f"{name}.onnx", args.saved, Path(scratch))
            except subprocess.CalledProcessError:  # The command has said why.
                seconds, difference = np.nan, np.inf
        agreed &= difference <= TOLERANCE
        print(f"| {name} | {seconds:.1f} s | {difference:.0e} |", flush=True)
    return 0 if agreed else 1


if __name__ == "__main__":
    sys.exit(main())

"""Check that the models of a folder give onnxruntime's answers through the `baton` command.

`baton run` compiles a model for its inputs' shapes. With --saved, `baton compile` first writes a file for every shape
that the model allows, and that is run.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from engines import onnxruntime
from measuring import TOLERANCE, command_line, error, example, example_file, print_header, print_row, python


def check(model: Path, saved: bool, scratch: Path) -> float:
    file, output = scratch / "model.baton" if saved else model, scratch / "output.npz"
    if saved:
        python("-m", "baton", "compile", model, "--output", file, cache=scratch)
    python("-m", "baton", "run", file, "--inputs", example_file(model), "--output", output, cache=scratch)
    return error(dict(np.load(output)), onnxruntime(model, example(model), 1)())


def main() -> int:
    parser = command_line(__doc__, folder=True)
    parser.add_argument("names", nargs="*", metavar="NAME", help="by default, all")
    parser.add_argument("--saved", action="store_true", help="go through a .baton file")
    args, agreed = parser.parse_args(), True
    print_header(["model"], ["error"])
    for name in args.names or sorted(path.stem for path in args.folder.glob("*.onnx") if example_file(path).exists()):
        with tempfile.TemporaryDirectory() as scratch:
            difference = check(args.folder / f"{name}.onnx", args.saved, Path(scratch))
        agreed &= difference <= TOLERANCE
        print_row(name, f"{difference:.1e}")
    return 0 if agreed else 1


if __name__ == "__main__":
    sys.exit(main())

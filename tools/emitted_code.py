"""Write the LLVM text of each model in a folder, to show that a change leaves the generated code alone.

    python tools/emitted_code.py models/ before/     # on the commit before
    python tools/emitted_code.py models/ after/ && diff -rq before/ after/

`benchmarks/export_models.py` writes the models. Each is compiled for the shapes in its `NAME.inputs.npz`.
"""

import argparse
import os
import tempfile
from pathlib import Path

import numpy as np

import baton
from baton.base import target
from baton.compiler.models import plan_model
from baton.compiler.options import Options


def emitted(model: Path, machine: str) -> str:
    shapes = {name: array.shape for name, array in np.load(model.with_suffix(".inputs.npz")).items()}
    _, regions = plan_model(baton.load(model, shapes), Options(target.parse(machine)), {})
    return "\n".join(str(text) for sources in regions for text in sources.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--target", default="llvm")
    arguments = parser.parse_args()
    arguments.output.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as cache:
        os.environ["BATON_CACHE_DIR"] = cache  # A kernel that the cache knows is not emitted.
        for model in sorted(arguments.models.glob("*.onnx")):
            (arguments.output / f"{model.stem}.ll").write_text(emitted(model, arguments.target))


if __name__ == "__main__":
    main()

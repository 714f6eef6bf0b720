"""What a model costs before it runs: compile time with an empty and a warm cache, load time, size and peak memory.

Each figure comes from a fresh process, and is the best of several. Open sizes stay open.
"""

import tempfile
from pathlib import Path

from measuring import command_line, example_file, print_header, print_row, python

ENGINES = ("baton", "onnxruntime")
LOAD = """
import sys, time, baton.runtime
start = time.perf_counter()
baton.load_compiled(sys.argv[1])
print(time.perf_counter() - start)
"""
OPEN = """
import importlib, sys, time, numpy
start = time.perf_counter()
importlib.import_module(sys.argv[1]).InferenceSession(sys.argv[2])
print(time.perf_counter() - start)
"""
ONNXRUNTIME = """
import sys, numpy, onnxruntime
onnxruntime.InferenceSession(sys.argv[1]).run(None, dict(numpy.load(sys.argv[2])))
"""


def measure(model: Path, folder: Path, rounds: range) -> dict[str, str]:
    saved, cache, inputs = folder / "model.baton", folder / "0", example_file(model)
    compile_ = ("-m", "baton", "compile", model, "--output", saved)
    cold = min(python(*compile_, cache=folder / str(number)) for number in rounds)
    warm = min(python(*compile_, cache=cache) for _ in rounds)
    load = min(float(python("-c", LOAD, saved, cache=cache).output) for _ in rounds)
    memory = min(python("-m", "baton", "run", saved, "--inputs", inputs, cache=cache).peak_megabytes for _ in rounds)
    peer_memory = min(python("-c", ONNXRUNTIME, model, inputs).peak_megabytes for _ in rounds)
    python("-c", OPEN, "baton", model, cache=cache)
    opens = [[float(python("-c", OPEN, name, model, cache=cache).output) for name in ENGINES] for _ in rounds]
    session, peer_session = map(min, zip(*opens, strict=True))
    return {
        "`baton compile`, empty cache": f"{cold.seconds:.1f} s",
        "`baton compile`, warm cache": f"{warm.seconds:.1f} s",
        "`baton.load_compiled`": f"{load:.2f} s",
        "`InferenceSession` from the model cache, with its imports": f"{session:.2f} s",
        "onnxruntime's `InferenceSession`, with its imports": f"{peer_session:.2f} s",
        "the ONNX file": f"{model.stat().st_size / 1e6:.0f} MB",
        "the `.baton` file": f"{saved.stat().st_size / 1e6:.0f} MB",
        "peak memory of `baton compile`": f"{cold.peak_megabytes:.0f} MB",
        "peak memory of `baton run` on the `.baton` file": f"{memory:.0f} MB",
        "peak memory of onnxruntime": f"{peer_memory:.0f} MB",
    }


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("models", type=Path, nargs="+", help="NAME.onnx, beside NAME.inputs.npz")
    parser.add_argument("--rounds", type=int, default=3)
    args, columns = parser.parse_args(), []
    for model in args.models:
        with tempfile.TemporaryDirectory() as folder:
            columns.append(measure(model, Path(folder), range(args.rounds)))
    print_header([""], [model.stem for model in args.models])
    for figure in columns[0]:
        print_row(figure, *(column[figure] for column in columns))


if __name__ == "__main__":
    main()

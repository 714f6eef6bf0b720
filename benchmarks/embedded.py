"""The C of int8 TFLite models: its memory, and its speed beside LiteRT's reference kernels, whose bits it must give.

The two take turns on the same input, on one core of this machine, and each is judged by its median time.
"""

import tempfile
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from measuring import command_line, in_turns, milliseconds, print_header, print_row

import baton


def race(path: Path, runs: int) -> np.ndarray:
    """The seconds of the C and of LiteRT."""
    model = baton.compile(path, target="c")
    reference = Interpreter(str(path), experimental_op_resolver_type=OpResolverType.BUILTIN_REF, num_threads=1)
    reference.allocate_tensors()
    inputs, rng = {}, np.random.default_rng(0)
    for entry in reference.get_input_details():
        inputs[entry["name"]] = rng.integers(-32, 32, entry["shape"]).astype(entry["dtype"])
        reference.set_tensor(entry["index"], inputs[entry["name"]])
    reference.invoke()
    outputs = model.run(inputs)
    for entry in reference.get_output_details():
        np.testing.assert_array_equal(outputs[entry["name"]], reference.get_tensor(entry["index"]))
    return np.median(in_turns([lambda: model.run(inputs), reference.invoke], runs, rest=False), axis=0)


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("models", type=Path, nargs="+", help=".tflite files")
    parser.add_argument("--runs", type=int, default=100)
    args = parser.parse_args()
    print_header(["model"], ["file", "arena", "weights", "C", "LiteRT", "ratio"])
    for path in args.models:
        with tempfile.TemporaryDirectory() as folder:
            description = baton.export_c(path, folder)
        sizes = path.stat().st_size, description["arena_bytes"], description["weight_bytes"]
        ours, theirs = race(path, args.runs)
        print_row(path.stem, *sizes, milliseconds(ours), milliseconds(theirs), f"{theirs / ours:.1f}")


if __name__ == "__main__":
    main()

"""One call of a streaming TFLite model from Python, with its inputs and outputs, beside LiteRT's default kernels.

The two take turns on one thread, and each is judged by its best time. The last column counts the calls, of 200, in
which Baton's outputs are not those of LiteRT's reference kernels.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from measuring import Arrays, command_line, in_turns, print_header, print_row

import baton

Run = Callable[[Arrays], Arrays]


def litert(path: Path, kernels: OpResolverType) -> tuple[Run, list[dict]]:
    engine = Interpreter(str(path), num_threads=1, experimental_op_resolver_type=kernels)
    engine.allocate_tensors()
    inputs, outputs = engine.get_input_details(), engine.get_output_details()

    def run(given: Arrays) -> Arrays:
        for entry in inputs:
            engine.set_tensor(entry["index"], given[entry["name"]])
        engine.invoke()
        return {entry["name"]: engine.get_tensor(entry["index"]) for entry in outputs}

    return run, inputs


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--target", default="llvm")
    arguments, rng = parser.parse_args(), np.random.default_rng(0)
    print_header(["model"], ["Baton, us", "LiteRT, us", "calls that differ"])
    for path in arguments.models:
        ours = baton.compile(path, arguments.target, threads=1).run
        (theirs, entries), (reference, _) = litert(path, OpResolverType.AUTO), litert(path, OpResolverType.BUILTIN_REF)
        calls = [
            {e["name"]: rng.integers(-128, 128, e["shape"]).astype(e["dtype"]) for e in entries} for _ in range(200)
        ]
        wrong = sum(not all(map(np.array_equal, ours(call).values(), reference(call).values())) for call in calls)
        times = in_turns([partial(run, calls[0]) for run in (ours, theirs)], rounds=5, turn=0.01, rest=False)
        print_row(path, *(f"{1e6 * best:.1f}" for best in times.min(0)), wrong)


if __name__ == "__main__":
    main()

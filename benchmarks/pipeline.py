"""Compare the throughput of a pipeline, one thread a stage, with that of the whole model on one thread.

The two take turns, and each is judged by its best round, filling and draining included. Every output is checked.
"""

import sys
from pathlib import Path

import numpy as np
from measuring import Arrays, command_line, error, example, in_turns, print_header, print_row

import baton

TOLERANCE = 1e-4  # Of the largest value.


def variations(inputs: Arrays, count: int) -> list[Arrays]:
    """Different inputs, so that results in the wrong order would show."""
    return [{name: np.roll(array, shift, axis=-1) for name, array in inputs.items()} for shift in range(count)]


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("model", type=Path, help="NAME.onnx, beside NAME.inputs.npz")
    parser.add_argument("--stages", type=int, default=2)
    parser.add_argument("--inputs", type=int, default=40, help="how many make a round")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    module, inputs = baton.load(args.model), example(args.model)
    model, pipeline = baton.compile(module, threads=1), baton.pipeline(module, args.stages, sample=inputs)

    batch = variations(inputs, args.inputs)
    runs = [lambda: list(map(model.run, batch)), lambda: list(pipeline.map(batch))]
    expected, actual = (run() for run in runs)
    if not all(error(*pair) <= TOLERANCE for pair in zip(actual, expected, strict=True)):
        sys.exit("the pipeline's outputs differ from the whole model's")
    whole, staged = len(batch) / in_turns(runs, args.rounds).min(0)
    print_header(["model"], ["stages", "one thread", "pipeline", "ratio"])
    print_row(args.model.stem, pipeline.stages, f"{whole:.1f}/s", f"{staged:.1f}/s", f"{staged / whole:.2f}")


if __name__ == "__main__":
    main()

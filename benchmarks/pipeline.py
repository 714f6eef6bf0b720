"""Compare the throughput of a pipeline, one thread a stage, with that of the whole model on one thread.

The two take turns, and each is judged by its best round, filling and draining included. Every output is checked.
"""

import argparse
import sys
import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import numpy as np

import baton

Arrays = dict[str, np.ndarray]

GOAL = 0.85  # Of the number of stages.
TOLERANCE = 1e-4  # Of the largest value.


def variations(inputs: Arrays, count: int) -> list[Arrays]:
    """Different inputs, so that results in the wrong order would show."""
    return [{name: np.roll(array, shift, axis=-1) for name, array in inputs.items()} for shift in range(count)]


def timed(run: Callable[[list[Arrays]], Iterable[Arrays]], batch: list[Arrays]) -> tuple[float, list[Arrays]]:
    start = time.perf_counter()
    outputs = list(run(batch))
    return (time.perf_counter() - start) / len(batch), outputs


def agree(actual: Arrays, expected: Arrays) -> bool:
    return list(actual) == list(expected) and all(
        np.abs(actual[name] - array).max() <= TOLERANCE * np.abs(array).max() for name, array in expected.items()
    )


def shares(pipeline: baton.Pipeline, model: baton.CompiledModel, inputs: Arrays, rounds: int) -> list[float]:
    """Each stage's processor time alone, over the whole model's. Other work on the machine hardly changes it."""
    best = np.full(pipeline.stages + 1, np.inf)
    for _ in range(rounds):
        values, marks = dict(inputs), [time.thread_time()]
        for stage in pipeline._stages:
            outputs = stage.model.run({name: values[key] for name, key in stage.reads.items()})
            values.update(zip(stage.writes, outputs.values(), strict=True))
            marks.append(time.thread_time())
        model.run(inputs)
        best = np.minimum(best, np.diff([*marks, time.thread_time()]))
    return list(best[:-1] / best[-1])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="NAME.onnx, with NAME.inputs.npz beside it")
    parser.add_argument("--stages", type=int, default=2)
    parser.add_argument("--inputs", type=int, default=40, help="how many make a round")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    inputs = dict(np.load(args.model.with_suffix(".inputs.npz")))
    module, batch = baton.load(args.model), variations(inputs, args.inputs)
    model, pipeline = baton.compile(module, threads=1), baton.pipeline(module, args.stages, sample=inputs)

    whole = staged = np.inf
    for _ in range(args.rounds):
        seconds, expected = timed(partial(map, model.run), batch)
        whole = min(whole, seconds)
        seconds, actual = timed(pipeline.map, batch)
        staged = min(staged, seconds)
        if len(actual) != len(expected) or not all(map(agree, actual, expected)):
            print("the pipeline's outputs differ from the whole model's", file=sys.stderr)
            return 1
    parts = " + ".join(f"{share:.1%}" for share in shares(pipeline, model, inputs, 4 * args.rounds))
    print("| model | stages | shares of the time | one thread | pipeline | ratio |")
    print("| --- |" + " ---: |" * 5)
    rates = f"{1 / whole:.1f}/s | {1 / staged:.1f}/s | {whole / staged:.2f}"
    print(f"| {args.model.stem} | {pipeline.stages} | {parts} | {rates} |")
    return 0 if whole / staged >= GOAL * args.stages else 1


if __name__ == "__main__":
    sys.exit(main())

"""One call of a streaming TFLite model from Python, with its inputs and outputs, beside LiteRT's default kernels.

The two take turns on one thread, and each is judged by its best time. The last column counts the calls, of 200, in
which Baton's outputs are not those of LiteRT's reference kernels.
"""

import argparse
import math
import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import baton

Run = Callable[[Mapping[str, np.ndarray]], dict[str, np.ndarray]]


def litert(path: Path, kernels: OpResolverType) -> tuple[Run, list[dict]]:
    engine = Interpreter(str(path), num_threads=1, experimental_op_resolver_type=kernels)
    engine.allocate_tensors()
    inputs, outputs = engine.get_input_details(), engine.get_output_details()

    def run(given: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        for entry in inputs:
            engine.set_tensor(entry["index"], given[entry["name"]])
        engine.invoke()
        return {entry["name"]: engine.get_tensor(entry["index"]) for entry in outputs}

    return run, inputs


def best_seconds(call: Callable[[], object]) -> float:
    best = math.inf
    for _ in range(1000):
        start = time.perf_counter()
        call()
        best = min(best, time.perf_counter() - start)
    return best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--target", default="llvm")
    arguments, rng = parser.parse_args(), np.random.default_rng(0)
    print("| model | Baton, us | LiteRT, us | calls that differ |\n| --- | ---: | ---: | ---: |")
    for path in arguments.models:
        ours = baton.compile(path, arguments.target, threads=1).run
        (theirs, entries), (reference, _) = litert(path, OpResolverType.AUTO), litert(path, OpResolverType.BUILTIN_REF)
        calls = [
            {e["name"]: rng.integers(-128, 128, e["shape"]).astype(e["dtype"]) for e in entries} for _ in range(200)
        ]
        wrong = sum(not all(map(np.array_equal, ours(call).values(), reference(call).values())) for call in calls)
        rounds = [[best_seconds(partial(run, calls[0])) for run in (ours, theirs)] for _ in range(5)]
        print(f"| {path} | {' | '.join(f'{1e6 * best:.1f}' for best in np.min(rounds, 0))} | {wrong} |")


if __name__ == "__main__":
    main()

"""Tune models for a budget of time each, and race the tuned model against the default.

The two take turns in one process. The gain is the median, over the rounds, of the ratio of their best times.
"""

import argparse
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import baton

MODELS = ("resnet18", "resnet50", "mobilenetv2", "minilm")
TURN_SECONDS = 0.1


def best_time(model: baton.CompiledModel, inputs: dict[str, np.ndarray]) -> float:
    times, end = [], time.perf_counter() + TURN_SECONDS
    while len(times) < 2 or time.perf_counter() < end:
        start = time.perf_counter()
        model.run(inputs)
        times.append(time.perf_counter() - start)
    return min(times)


def race(
    model: baton.IRModule, inputs: dict[str, np.ndarray], records: baton.TuningRecords, threads: int, rounds: int
) -> tuple[float, float, float]:
    """The best seconds of the default and of the tuned model, and the gain."""
    default, tuned = (baton.compile(model, threads=threads, tuning=tuning) for tuning in (None, records))
    for expected, actual in zip(default.run(inputs).values(), tuned.run(inputs).values(), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-3 * np.abs(expected).max())
    before, after = zip(*((best_time(default, inputs), best_time(tuned, inputs)) for _ in range(rounds)), strict=True)
    return min(before), min(after), statistics.median(np.divide(before, after))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds NAME.onnx and NAME.inputs.npz")
    parser.add_argument("names", nargs="*", metavar="NAME", default=MODELS)
    parser.add_argument("--seconds", type=float, default=300)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=30)
    parser.add_argument("--records", type=Path, help="a folder in which to keep the records, and to resume from")
    args = parser.parse_args()

    print("| model | budget | spent | trials | tasks improved | default | tuned | gain |")
    print("| --- |" + " ---: |" * 7)
    for name in args.names:
        inputs = dict(np.load(args.folder / f"{name}.inputs.npz"))
        model = baton.load(args.folder / f"{name}.onnx", {name: array.shape for name, array in inputs.items()})
        with tempfile.TemporaryDirectory() as scratch:
            output, start = Path(args.records or scratch, f"{name}.json"), time.perf_counter()
            records = baton.tune(model, args.seconds, output=output, threads=args.threads)
            spent = time.perf_counter() - start
        trials, best = [record for record in records if record.kind == "trial"], records.best()
        default, tuned, gain = race(model, inputs, records, args.threads, args.rounds)
        improved = f"{len(best)} of {len({record.workload for record in trials})}"
        cells = f"{args.seconds:g} s", f"{spent:.1f} s", len(trials), improved, f"{default * 1e3:.2f} ms"
        print(f"| {name} | {' | '.join(map(str, cells))} | {tuned * 1e3:.2f} ms | {gain:.3f} |", flush=True)
        for workload, record in best.items():
            times = f"{record.default_seconds * 1e6:.0f} us to {record.seconds * 1e6:.0f} us"
            ratio = record.default_seconds / record.seconds
            print(f"  {ratio:.2f}x, {times}: {workload} with {record.config}", file=sys.stderr)


if __name__ == "__main__":
    main()

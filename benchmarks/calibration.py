"""What calibrating every layer costs: peak memory for few and many samples, and a sample's time against an inference.

Each figure comes from a process of its own, with the kernels already in the cache.
"""

import argparse
import statistics
import sys
import time
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
from measuring import Arrays, command_line, example, python, seconds, shapes_of

import baton

FEW, MANY, TIMED = 16, 128, 32


def samples(model: Path, count: int) -> Iterator[Arrays]:
    """The example's values in other orders. A generator, so that the data set itself takes no memory."""
    random, inputs = np.random.default_rng(0), example(model)
    for _ in range(count):
        yield {name: random.permutation(array.ravel()).reshape(array.shape) for name, array in inputs.items()}


def calibrate(args: argparse.Namespace, data: Iterable[Arrays]) -> baton.Calibration:
    return baton.calibrate(args.model, data, per_channel=args.per_channel, threads=args.threads)


def measure_time(args: argparse.Namespace) -> None:
    """Inferences and calibration samples take turns, so that both meet the same machine."""
    model = baton.compile(args.model, threads=args.threads, shapes=shapes_of(example(args.model)))
    plain, calibrating = [], []

    def timed() -> Iterator[Arrays]:
        for sample in samples(args.model, TIMED):
            model.run(sample)  # Brings its weights back into the cache.
            plain.append(seconds(partial(model.run, sample)))
            start = time.perf_counter()
            yield sample
            calibrating.append(time.perf_counter() - start)

    tensors = len(calibrate(args, timed()).tensors)
    ratio = statistics.median(calibrating) / statistics.median(plain)
    print(f"With {tensors} tensors, a sample takes as long as {ratio:.2f} inferences")


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("model", type=Path, help="NAME.onnx, beside NAME.inputs.npz")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--per-channel", action="store_true")
    parser.add_argument("--part", choices=["time", str(FEW), str(MANY)], help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.part == "time":
        measure_time(args)
    elif args.part:
        calibrate(args, samples(args.model, int(args.part)))
    else:
        timing, few, many = (python(*sys.argv, f"--part={part}") for part in ("time", FEW, MANY))
        print(timing.output, end="")
        print(f"The peak is {few.peak_megabytes:.0f} MB for {FEW} samples, and {many.peak_megabytes:.0f} MB for {MANY}")


if __name__ == "__main__":
    main()

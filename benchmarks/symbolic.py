"""What symbolic shapes cost: one build of a model for all shapes, against a build for one shape.

The symbolic build is saved and loaded again, and runs a sample of shapes with the compiler's back end out of reach.
Its outputs are checked against ONNX Runtime's. The inputs are those of NAME.inputs.npz, repeated or cut to each shape.
"""

import argparse
import itertools
import os
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np

import baton
from baton.base import dims

Arrays = dict[str, np.ndarray]
Shapes = dict[str, tuple[dims.Size, ...]]


def resized(sample: Arrays, shapes: Shapes, sizes: dict[dims.Symbol, int]) -> Arrays:
    return {name: np.resize(sample[name], [dims.evaluate(n, sizes) for n in shape]) for name, shape in shapes.items()}


def check(model: baton.CompiledModel, path: Path, cases: list[Arrays]) -> float:
    """The largest error, as a share of the largest value."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session, worst = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"]), 0.0
    with patch("baton.compiler.driver.plan_kernels", side_effect=SystemExit("the model compiled again")):
        for inputs in cases:
            for actual, expected in zip(model.run(inputs).values(), session.run(None, inputs), strict=True):
                if actual.shape != expected.shape or not np.isfinite(actual).all():
                    raise SystemExit(f"wrong output for shapes {[array.shape for array in inputs.values()]}")
                worst = max(worst, float(np.abs(actual - expected).max() / np.abs(expected).max()))
    return worst


def race(models: list[baton.CompiledModel], inputs: Arrays, rounds: int) -> list[float]:
    """The best time of each. One thread's time is its CPU time, which a busy machine disturbs less."""
    clock = time.thread_time if models[0].threads == 1 else time.perf_counter
    best = [float("inf")] * len(models)
    for _, (number, model), _ in itertools.product(range(rounds), enumerate(models), range(3)):
        start = clock()
        model.run(inputs)
        best[number] = min(best[number], clock() - start)
    return best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="NAME.onnx, beside NAME.inputs.npz, with a symbolic batch and length")
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 3, 8])
    parser.add_argument("--lengths", type=int, nargs="+", default=[1, 2, 7, 33, 128, 257, 512])
    parser.add_argument("--timed-length", type=int, default=128)
    parser.add_argument("--threads", type=int)
    parser.add_argument("--rounds", type=int, default=15)
    args = parser.parse_args()
    module, sample = baton.load(args.model), dict(np.load(args.model.with_suffix(".inputs.npz")))
    shapes = {param.name_hint: param.tensor_type.shape for param in module["main"].params}
    batch, *lengths = dict.fromkeys(n for shape in shapes.values() for n in shape if isinstance(n, dims.Symbol))

    def inputs(count: int, length: int) -> Arrays:
        return resized(sample, shapes, {batch: count} | dict.fromkeys(lengths, length))

    with tempfile.TemporaryDirectory() as folder:
        baton.compile(module).save(saved := Path(folder, "model.baton"))
        symbolic = baton.load_compiled(saved, args.threads)
    timed = inputs(1, args.timed_length)
    static = baton.compile(args.model, threads=args.threads, shapes={name: x.shape for name, x in timed.items()})
    fixed, open_ = race([static, symbolic], timed, args.rounds)
    print(f"static {fixed * 1e3:.2f} ms, symbolic {open_ * 1e3:.2f} ms: {open_ / fixed:.3f} times", flush=True)
    cases = list(itertools.starmap(inputs, itertools.product(args.batches, args.lengths)))
    error = check(symbolic, args.model, cases)
    print(f"{len(cases)} shapes with no further compile; largest error {error:.1e} of the largest value")
    if error > 1e-3:
        raise SystemExit("the outputs differ from ONNX Runtime's")


if __name__ == "__main__":
    main()

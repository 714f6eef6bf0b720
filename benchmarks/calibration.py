"""What calibrating every layer costs: peak memory for few and many samples, and the time of one against an inference.

    python benchmarks/calibration.py minilm.onnx minilm.inputs.npz [--threads 2] [--per-channel]

Each figure comes from a process of its own, with the kernels already in the cache.
"""

import argparse
import json
import resource
import statistics
import subprocess
import sys
import time

import numpy as np

import baton


def samples(example, count):
    """The example's values in other orders. A generator, so that the data set itself takes no memory."""
    random = np.random.default_rng(0)
    for _ in range(count):
        yield {name: random.permutation(array.ravel()).reshape(array.shape) for name, array in example.items()}


def measure_memory(arguments, example):
    data = samples(example, arguments.samples)
    result = baton.calibrate(arguments.model, data, per_channel=arguments.per_channel, threads=arguments.threads)
    return {"tensors": len(result.tensors), "peak": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024}


def measure_time(arguments, example):
    """Inferences and calibration samples take turns, so that both meet the same machine."""
    shapes = {name: array.shape for name, array in example.items()}
    model = baton.compile(arguments.model, threads=arguments.threads, shapes=shapes)
    plain, calibrating = [], []

    def timed():
        for sample in samples(example, arguments.samples):
            model.run(sample)  # Brings its weights back into the cache.
            start = time.perf_counter()
            model.run(sample)
            middle = time.perf_counter()
            yield sample
            plain.append(middle - start)
            calibrating.append(time.perf_counter() - middle)

    baton.calibrate(arguments.model, timed(), per_channel=arguments.per_channel, threads=arguments.threads)
    return {"plain": statistics.median(plain), "sample": statistics.median(calibrating), "threads": model.threads}


def in_a_process(what, count):
    command = [sys.executable, *sys.argv, "--measure", what, "--samples", str(count)]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("inputs", help="an .npz file with one sample")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--per-channel", action="store_true")
    parser.add_argument("--samples", type=int, default=128)
    parser.add_argument("--measure", choices=["memory", "time"], help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.measure:
        measure = measure_memory if arguments.measure == "memory" else measure_time
        print(json.dumps(measure(arguments, dict(np.load(arguments.inputs)))))
        return
    times = in_a_process("time", 32)
    print(
        f"{times['threads']} threads: a sample takes {times['sample'] * 1e3:.1f} ms and an inference "
        f"{times['plain'] * 1e3:.1f} ms: {times['sample'] / times['plain']:.2f} times as long"
    )
    few, many = in_a_process("memory", 16), in_a_process("memory", arguments.samples)
    print(
        f"{many['tensors']} tensors: {many['peak']:.0f} MiB at the peak for {arguments.samples} samples and "
        f"{few['peak']:.0f} MiB for 16: {many['peak'] / few['peak']:.3f} times as much"
    )


if __name__ == "__main__":
    main()

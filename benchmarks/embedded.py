"""The C of int8 TFLite models: its memory, its size on a Cortex-M4, and its speed beside LiteRT's reference kernels.

The two take turns on the same input, on one core of this machine, and each is judged by its median time.
"""

import argparse
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import baton


def cortex_m4_bytes(folder: str) -> int:
    """Code and weights."""
    flags = ["-mcpu=cortex-m4", "-mthumb", "-O2", "-std=c99"]
    subprocess.run(["arm-none-eabi-gcc", *flags, "-c", "model.c"], cwd=folder, check=True)
    sizes = subprocess.run(["arm-none-eabi-size", "model.o"], cwd=folder, check=True, capture_output=True).stdout
    return sum(map(int, sizes.splitlines()[1].split()[:2]))


def seconds(function: Callable[[], object]) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def race(path: Path, runs: int) -> tuple[float, float, int]:
    """The seconds of the C and of LiteRT, and the largest difference between their outputs."""
    model = baton.compile(path, target="c")
    reference = Interpreter(str(path), experimental_op_resolver_type=OpResolverType.BUILTIN_REF, num_threads=1)
    reference.allocate_tensors()
    inputs, rng = {}, np.random.default_rng(0)
    for entry in reference.get_input_details():
        inputs[entry["name"]] = rng.integers(-32, 32, entry["shape"]).astype(entry["dtype"])
        reference.set_tensor(entry["index"], inputs[entry["name"]])
    reference.invoke()
    outputs = model.run(inputs)
    difference = max(
        np.abs(outputs[entry["name"]].astype(int) - reference.get_tensor(entry["index"])).max()
        for entry in reference.get_output_details()
    )
    times = [(seconds(lambda: model.run(inputs)), seconds(reference.invoke)) for _ in range(runs)]
    ours, theirs = map(statistics.median, zip(*times, strict=True))
    return ours, theirs, difference


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs="+", help=".tflite files")
    parser.add_argument("--runs", type=int, default=100)
    arguments = parser.parse_args()
    print("| model | file | arena | weights | Cortex-M4 code and weights | C, ms | LiteRT, ms | ratio | difference |")
    print("| --- |" + " ---: |" * 8)
    for path in arguments.models:
        with tempfile.TemporaryDirectory() as folder:
            description = baton.export_c(path, folder)
            sizes = (
                path.stat().st_size,
                description["arena_bytes"],
                description["weight_bytes"],
                cortex_m4_bytes(folder),
            )
        ours, theirs, difference = race(path, arguments.runs)
        timing = f"{ours * 1e3:.2f}", f"{theirs * 1e3:.2f}", f"{theirs / ours:.1f}"
        print("|", " | ".join([path.stem, *(f"{size:,}" for size in sizes), *timing, str(difference)]), "|", flush=True)


if __name__ == "__main__":
    main()

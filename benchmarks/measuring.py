"""What the benchmarks share: their inputs, timing in turns, errors, fresh processes, and tables for the manual."""

import os
import subprocess
import sys
import tempfile
import time
from argparse import ArgumentParser, ArgumentTypeError, RawDescriptionHelpFormatter
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

Arrays = dict[str, np.ndarray]
Call = Callable[[], object]

TOLERANCE = 1e-3  # Of the largest value.
REST_SECONDS = 0.1  # Long enough for the last engine's threads to stop spinning.


def command_line(description: str | None, names: Collection[str] = (), folder: bool = False) -> ArgumentParser:
    """With `folder`, it takes that of the models; with `names`, some of those, and by default all."""

    def known(name: str) -> str:
        if name not in names:
            raise ArgumentTypeError(f"{name} is not one of {', '.join(names)}")
        return name

    parser = ArgumentParser(description=description, formatter_class=RawDescriptionHelpFormatter)
    if folder:
        parser.add_argument("folder", type=Path, help="holds NAME.onnx and NAME.inputs.npz, from export_models.py")
    if names:
        parser.add_argument("names", nargs="*", type=known, default=list(names), metavar="NAME", help=", ".join(names))
    return parser


def example_file(model: Path) -> Path:
    return model.with_suffix(".inputs.npz")


def example(model: Path) -> Arrays:
    return dict(np.load(example_file(model)))


def shapes_of(inputs: Arrays) -> dict[str, tuple[int, ...]]:
    return {name: array.shape for name, array in inputs.items()}


def first_output(model: Any, inputs: Arrays) -> np.ndarray:
    return next(iter(model.run(inputs).values()))


def error(actual: Arrays, expected: Arrays) -> float:
    """The largest difference over the largest value, of the worst output."""
    if any(name not in actual or actual[name].shape != array.shape for name, array in expected.items()):
        return np.inf
    return float(np.max([np.abs(actual[name] - array).max() / np.abs(array).max() for name, array in expected.items()]))


def seconds(call: Call) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def best_time(call: Call, duration: float) -> float:
    times, deadline = [], time.perf_counter() + duration
    while len(times) < 2 or time.perf_counter() < deadline:
        times.append(seconds(call))
    return min(times)


def in_turns(calls: Collection[Call], rounds: int, turn: float = 0, rest: bool = True) -> np.ndarray:
    """The seconds of each round, and then of each call: of a single one, or the best within a `turn` of seconds."""

    def timed(call: Call) -> float:
        if rest:
            time.sleep(REST_SECONDS)
        return best_time(call, turn) if turn else seconds(call)

    return np.array([list(map(timed, calls)) for _ in range(rounds)])


class Process(NamedTuple):
    seconds: float
    peak_megabytes: float
    output: str


def python(*arguments: str | Path, cache: Path | None = None) -> Process:
    """Run a fresh Python, with `cache` for Baton's. Its failure ends this one."""
    environment = os.environ | {"ORT_DISABLE_TELEMETRY": "1"} | ({"BATON_CACHE_DIR": str(cache)} if cache else {})
    with tempfile.TemporaryFile("w+") as output:
        start = time.perf_counter()
        process = subprocess.Popen([sys.executable, *arguments], stdout=output, env=environment)
        _, status, usage = os.wait4(process.pid, 0)
        elapsed, process.returncode = time.perf_counter() - start, status
        if status:
            sys.exit(f"failed: python {' '.join(map(str, arguments))}")
        output.seek(0)
        return Process(elapsed, usage.ru_maxrss * 1024 / 1e6, output.read())


def print_header(labels: Collection[str], figures: Collection[str]) -> None:
    """Of a table in Markdown, with the figures' columns to the right."""
    print_row(*labels, *figures)
    print_row(*["---"] * len(labels), *["---:"] * len(figures))


def print_row(*cells: object) -> None:
    print("|", " | ".join(f"{cell:,}" if isinstance(cell, int) else str(cell) for cell in cells), "|", flush=True)


def milliseconds(duration: float) -> str:
    return f"{duration * 1e3:.{1 + (duration < 0.01) + 2 * (duration < 1e-4)}f} ms"

"""How long a model takes, and where the time goes."""

import statistics
import time
from collections.abc import Mapping, Sequence

from rich.console import RenderableType

from baton.base import dims
from baton.base.dtypes import Array
from baton.cli.report.terminal import count, duration, table
from baton.runtime import CompiledModel
from baton.runtime.model import program_of, time_steps

_FEWEST_RUNS, _MOST_RUNS = 5, 10_000


def measure(model: CompiledModel, inputs: Mapping[str, Array], runs: int | None = None) -> list[float]:
    """The seconds that each run took. Without `runs`, there are as many as fill about a second."""
    program = program_of(model)
    kept = {state.input for state in program.state}
    may_grow = any(spec.name in kept and not dims.is_fixed(spec.shape) for spec in program.inputs)
    model = model.session()
    model.run(inputs)  # The first run faults the pages in.
    times: list[float] = []
    deadline = time.perf_counter() + 1
    while len(times) < (runs or _FEWEST_RUNS) or (
        not runs and len(times) < _MOST_RUNS and time.perf_counter() < deadline
    ):
        if may_grow:
            model.reset()
        start = time.perf_counter()
        model.run(inputs)
        times.append(time.perf_counter() - start)
    return times


def latency(times: Sequence[float], threads: int) -> str:
    median, best = duration(statistics.median(times)), duration(min(times))
    return f"{median} median, {best} best, over {count(len(times), 'run')} on {count(threads, 'thread')}"


def profile(model: CompiledModel, inputs: Mapping[str, Array], runs: int, top: int | None) -> RenderableType:
    """A row for each kernel in the order of execution, or for the `top` slowest."""
    steps = time_steps(model.session(), inputs, runs)
    total = sum(seconds for *_, seconds in steps) or 1
    shown = sorted(steps, key=lambda step: -step[2])[:top] if top else steps
    rows = [
        (
            (step.layers[0] + (f" +{len(step.layers) - 1}" if len(step.layers) > 1 else "")) if step.layers else "",
            step.operators[0].rpartition(".")[2],
            duration(seconds),
            f"{seconds / total:.1%}",
            f"{flops / seconds / 1e9:.1f}" if flops and seconds else "",
        )
        for step, flops, seconds in shown
    ]
    return table(["Layer", "Kernel"], ["Time", "Share", "GFLOP/s"], rows)

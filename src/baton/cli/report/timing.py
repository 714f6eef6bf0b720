"""How long a model takes, and where the time goes."""

import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from rich.console import Group, RenderableType

from baton.base import dims
from baton.base.dtypes import Array
from baton.cli.report.terminal import count, duration, table
from baton.runtime import CompiledModel
from baton.runtime.artifact import Step
from baton.runtime.model import program_of, time_steps

_FEWEST_RUNS, _MOST_RUNS = 5, 10_000
_SCREEN, _SLOWEST = 30, 15  # Rows.


def measure(model: CompiledModel, inputs: Mapping[str, Array], runs: int | None = None) -> list[float]:
    """The seconds that each run took. Without `runs`, there are as many as fill about a second."""
    program = program_of(model)
    kept = {state.input for state in program.state}
    may_grow = any(spec.name in kept and not dims.is_fixed(spec.shape) for spec in program.inputs)
    model = model.session()
    return repeat(partial(model.run, inputs), runs, 1, prepare=model.reset if may_grow else None)


def repeat(
    call: Callable[[], object],
    runs: int | None,
    seconds: float,
    fewest: int = _FEWEST_RUNS,
    prepare: Callable[[], object] | None = None,
) -> list[float]:
    """The time of each call. Without `runs`, there are as many as fill the `seconds`."""
    call()  # The first one faults the pages in, and wakes the threads.
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(times) < (runs or fewest) or (not runs and len(times) < _MOST_RUNS and time.perf_counter() < deadline):
        if prepare:
            prepare()
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return times


def latency(times: Sequence[float], threads: int) -> str:
    median, best = duration(statistics.median(times)), duration(min(times))
    return f"{median} median, {best} best, over {count(len(times), 'run')} on {count(threads, 'thread')}"


def profile(model: CompiledModel, inputs: Mapping[str, Array], runs: int, top: int | None) -> RenderableType:
    """The `top` slowest kernels, or with 0 all of them in the order of execution; then the totals for each kind.

    With None, all of them if they fit on a screen.
    """
    steps = time_steps(model.session(), inputs, runs)
    total = sum(seconds for *_, seconds in steps) or 1

    def figures(flops: float, seconds: float) -> tuple[str, str, str]:
        return duration(seconds), f"{seconds / total:.1%}", f"{flops / seconds / 1e9:.1f}" if flops and seconds else ""

    if top is None:
        top = _SLOWEST if len(steps) > _SCREEN else 0
    shown = sorted(steps, key=lambda step: -step[2])[:top] if top else steps
    layers = [(_layers(step), _kind(step), *figures(flops, seconds)) for step, flops, seconds in shown]
    kinds = defaultdict[str, list[tuple[int, float]]](list)
    for step, flops, seconds in steps:
        kinds[_kind(step)].append((flops, seconds))
    sums = {kind: (sum(flops for flops, _ in costs), sum(time for _, time in costs)) for kind, costs in kinds.items()}
    totals = [(kind, len(kinds[kind]), *figures(*sums[kind])) for kind in sorted(sums, key=lambda kind: -sums[kind][1])]
    cut = f"These are the slowest {len(shown)} of {len(steps)} kernels; --top 0 shows them all, in order."
    return Group(
        table(["Layer", "Kernel"], ["Time", "Share", "GFLOP/s"], layers),
        *[cut] * (len(shown) < len(steps)),
        "",
        table(["Kind of kernel"], ["Count", "Time", "Share", "GFLOP/s"], totals),
    )


def _layers(step: Step) -> str:
    return " +".join([*step.layers[:1], *[str(len(step.layers) - 1)] * (len(step.layers) > 1)])


def _kind(step: Step) -> str:
    return step.operators[0].rpartition(".")[2]

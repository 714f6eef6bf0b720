"""Timing the steps of compiled code."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from baton.base import dims
from baton.base.dtypes import Array
from baton.runtime.artifact import Step
from baton.runtime.machine import AnyRegion, Caller
from baton.runtime.offloaded import OffloadedRegion
from baton.runtime.region import Region


def profile(region: Any, arrays: Sequence[Array]) -> tuple[list[Array], Array, Array]:
    """The outputs of a region or a subgraph, and for each step its nanoseconds and the number of times that it ran."""
    steps, branches = len(region.artifact.steps), isinstance(region, Region) and region.artifact.branches
    outputs = region(arrays, times := np.zeros(steps * (2 if branches else 1) + 1, np.int64))
    if branches:
        return outputs, times[1 : steps + 1], times[steps + 1 :]
    return outputs, np.diff(times), np.ones(steps, np.int64)


def time_regions(
    call: Callable[[Sequence[Caller]], object], regions: Sequence[AnyRegion], runs: int
) -> list[tuple[Step, int, float]]:
    """As `model.time_steps`. `call` runs the model once, on what it is given in place of the `regions`."""
    nanoseconds: dict[Region | OffloadedRegion, Array] = {}
    flops: dict[Region | OffloadedRegion, Array] = {}
    ran: set[tuple[Region | OffloadedRegion, int]] = set()

    def timed(run: int, caller: AnyRegion, arrays: Sequence[Array]) -> list[Array]:
        region = caller.fitted(arrays)
        steps = region.artifact.steps
        if region not in flops:
            nanoseconds[region], flops[region] = np.zeros((runs, len(steps))), np.zeros(len(steps), np.int64)
        outputs, times, counts = profile(region, arrays)
        nanoseconds[region][run] += times
        ran.update((region, number) for number in np.flatnonzero(counts).tolist())
        if run == 0:
            flops[region] += counts * np.array([dims.evaluate(s.flops, region.sizes(arrays)) for s in steps], np.int64)
        return outputs

    for run in range(runs):
        call([partial(timed, run, region) for region in regions])
    return [
        (region.artifact.steps[number], int(flops[region][number]), float(time) / 1e9)
        for region, times in nanoseconds.items()
        for number, time in enumerate(np.median(times, axis=0))
        if (region, number) in ran
    ]

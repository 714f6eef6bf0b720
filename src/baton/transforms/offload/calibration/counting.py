"""Running a model on one sample after another, and keeping histograms of some of its tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from baton import ir
from baton.base import dims
from baton.base.dtypes import Array
from baton.base.progress import Progress, quiet
from baton.ir import Call, Expr, Function, IRModule, Var
from baton.ops import histogram
from baton.ops.histogram import Histogram
from baton.ops.shape import Rearrangement
from baton.runtime.machine import Caller
from baton.transforms.offload.calibration import probing
from baton.transforms.offload.calibration.statistics import Statistics
from baton.transforms.offload.calibration.survey import Site


@dataclass(frozen=True)
class Watch:
    site: Site
    bins: int
    masks: bool
    axis: int | None  # Of the channels, if they are wanted.

    def histograms(self) -> list[tuple[Histogram, tuple[int, int]]]:
        """For the tensor and for its channels: the operator, and the numbers of rows and of bins."""
        whole = Histogram(None, self.masks), (1, self.bins)
        if self.axis is None:
            return [whole]
        channels = dims.evaluate(self.site.type.shape[self.axis], {})
        return [whole, (Histogram(self.axis, self.masks), (channels, max(self.bins // 16, histogram.BIN_COUNTS[0])))]


class Counter:
    """Each watch has slots in one list of histograms: for its tensor, and perhaps for its channels."""

    def __init__(self, watches: Sequence[Watch]) -> None:
        self._watches = watches
        self._histograms: list[Array] = []
        self._slots: list[list[list[int]]] = [[[] for _ in watch.histograms()] for watch in watches]

    def add(self, inputs: Sequence[Array]) -> None:
        raise NotImplementedError

    def first_non_finite(self) -> tuple[Watch, int] | None:
        """The earliest tensor that has held NaN or infinity, and how many such values."""
        raise NotImplementedError

    def clear(self) -> None:
        """Forget the samples so far."""
        self._histograms = [histogram.blank(len(each), each.shape[1] - histogram.FIELDS) for each in self._histograms]

    def statistics(self) -> list[Statistics]:
        result = []
        for watch, slots in zip(self._watches, self._slots, strict=True):
            whole, *channels = (reduce(histogram.merged, (self._histograms[slot] for slot in each)) for each in slots)
            result.append(Statistics(whole[0], watch.axis, *channels))
        return result

    def _new_slot(self, rows: int, bins: int) -> int:
        self._histograms.append(histogram.blank(rows, bins))
        return len(self._histograms) - 1


def counter(
    module: IRModule,
    watches: Sequence[Watch],
    threads: int,
    progress: Progress,
    listener: Callable[[Site, Array], None] | None = None,
) -> Counter:
    graph = None if listener else probing.flattened(module, [watch.site for watch in watches])
    return _Inside(watches, *graph, threads, progress) if graph else _Beside(watches, module, threads, listener)


class _Inside(Counter):
    """A sample is one call of a graph that takes the histograms and returns them, each updated after its tensor."""

    def __init__(
        self,
        watches: Sequence[Watch],
        params: Sequence[Var],
        values: Sequence[tuple[int, Expr]],
        threads: int,
        progress: Progress,
    ) -> None:
        super().__init__(watches)
        slots: dict[tuple[Expr, Histogram], int] = {}
        self._owners: list[Watch] = []
        for number, value in values:
            for own, (attrs, shape) in zip(self._slots[number], watches[number].histograms(), strict=True):
                key = _unmoved(value) if attrs.axis is None else value, attrs
                if key not in slots:
                    slots[key] = self._new_slot(*shape)
                    self._owners.append(watches[number])
                own.append(slots[key])
        prefix = max((param.name_hint for param in params), key=len, default="")  # So that no name is taken.
        olds = [ir.var(f"{prefix}#{i}", shape=old.shape, dtype="float64") for i, old in enumerate(self._histograms)]
        news = ir.Tuple(attrs(value, old) for (value, attrs), old in zip(slots, olds, strict=True))
        self._run = probing.native(Function([*params, *olds], news), threads, progress)

    def add(self, inputs: Sequence[Array]) -> None:
        self._histograms = self._run([*inputs, *self._histograms])

    def first_non_finite(self) -> tuple[Watch, int] | None:
        for watch, histograms in zip(self._owners, self._histograms, strict=True):
            if count := histograms.item(0, histogram.NON_FINITE):
                return watch, int(count)
        return None


class _Beside(Counter):
    """The virtual machine hands over each tensor as it is computed, and a kernel of its own counts it."""

    def __init__(
        self, watches: Sequence[Watch], module: IRModule, threads: int, listener: Callable[[Site, Array], None] | None
    ) -> None:
        super().__init__(watches)
        self._threads, self._listener = threads, listener
        self._kernels: dict[tuple[object, ...], Caller] = {}
        self._culprit: int | None = None
        self._operators = [[attrs for attrs, _ in watch.histograms()] for watch in watches]
        self._slots = [[[self._new_slot(*shape)] for _, shape in watch.histograms()] for watch in watches]
        self._run = probing.tapped(module, [watch.site for watch in watches], self._receive, threads)

    def add(self, inputs: Sequence[Array]) -> None:
        self._run(inputs)

    def first_non_finite(self) -> tuple[Watch, int] | None:
        return None if self._culprit is None else (self._watches[self._culprit], self._non_finite(self._culprit))

    def clear(self) -> None:
        super().clear()
        self._culprit = None

    def _non_finite(self, number: int) -> int:
        return int(self._histograms[self._slots[number][0][0]][0, histogram.NON_FINITE])

    def _receive(self, number: int, value: Array) -> None:
        for attrs, [slot] in zip(self._operators[number], self._slots[number], strict=True):
            [self._histograms[slot]] = self._count(attrs, value, self._histograms[slot])
        if self._culprit is None and self._non_finite(number):
            self._culprit = number
        if self._listener:
            self._listener(self._watches[number].site, value)

    def _count(self, attrs: Histogram, value: Array, histograms: Array) -> list[Array]:
        """One kernel serves all shapes."""
        before, rows, after = (dims.evaluate(size, {}) for size in attrs.extents(value.shape))
        shape = (after,) if attrs.axis is None else (before, rows) if after == 1 else (before, rows, after)
        key = value.dtype, len(shape), attrs.masks, histograms.shape[1]
        if key not in self._kernels:
            sizes = [dims.Symbol(f"size{axis}") for axis in range(len(shape))]
            data = ir.var("data", shape=sizes, dtype=value.dtype)
            old = ir.var(
                "histograms", shape=[1 if attrs.axis is None else sizes[1], histograms.shape[1]], dtype="float64"
            )
            new = attrs.replace(axis=None if attrs.axis is None else 1)(data, old)
            self._kernels[key] = probing.native(Function([data, old], new), self._threads, quiet)
        return self._kernels[key]([np.ascontiguousarray(value).reshape(shape), histograms])


def _unmoved(value: Expr) -> Expr:
    """The earliest tensor that has the same elements."""
    while isinstance(value, Call) and isinstance(value.attrs, Rearrangement):
        value = value.args[0]
    return value

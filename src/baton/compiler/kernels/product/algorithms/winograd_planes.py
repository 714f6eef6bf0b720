"""Winograd's transformed patches, as the left operands of its products: in float32, or rounded to int16.

Each kind also tells the guard what mass the outputs of a patch need, for its noise not to drown them.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce
from operator import or_

import numpy as np

from baton.base import dims
from baton.base.dims import Shape, Size
from baton.base.dtypes import Array
from baton.compiler.kernels.product.algorithms import bound
from baton.compiler.kernels.product.algorithms.rounded import RowSums, step_size, to_int16
from baton.compiler.kernels.product.algorithms.rounded_weights import DATA_LENGTH, NOISE, WEIGHT_LENGTH, Rounded
from baton.compiler.kernels.product.algorithms.winograd_transforms import Profile, Tiling
from baton.compiler.kernels.product.blocking import spaced_matrices
from baton.compiler.kernels.product.microkernels.int16 import INT16
from baton.ir import loops, te
from baton.ir.te.kernel import KernelBuilder

_UNDERFLOW = 1e-37  # Stands for squares that were too small to count.
_PEAK_NOISE = 5  # In standard deviations.


class FloatPlanes:
    """Memory for `count` patches. One at a time is given to `start`, `observe`, `write` and `finish`."""

    def __init__(self, k: KernelBuilder, tiling: Tiling, count: Size, inputs: Size, profile: te.Tensor) -> None:
        self._k, self._profile = k, profile
        self._planes = spaced_matrices(k, "float32", tiling.patch, count, inputs)

    def start(self, row: Size) -> None:
        k, self._row = self._k, row
        self._squares, self._bits = (k.variable(loops.const(0, t), k.target.lanes(t)) for t in ("float32", "int32"))

    def observe(self, values: Sequence[loops.Expr], channel: Size) -> None:
        """Sums the weighted squares of the patch. A NaN or an overflow leaves a sum that nothing exceeds."""
        squares = reduce(lambda total, value: loops.fma(value, value, total), values[1:], values[0] * values[0])
        is_real = loops.less(channel, self._profile.shape[1])  # The others only fill a cell's last vector.
        weight = te.if_then_else(is_real, self._profile[Profile.NOISE.value, channel], 0)
        self._k.assign(self._squares, loops.fma(squares, weight, self._squares))
        self._k.assign(self._bits, self._bits | reduce(or_, (value.bitcast("int32") for value in values)))

    def write(self, plane: Shape, channel: Size, value: loops.Expr) -> None:
        self._k.write(self._planes, (*plane, self._row, channel), value)

    def finish(self) -> loops.Expr:
        squares = self._squares + loops.select((self._bits << 1).equal(0), loops.const(0, "float32"), _UNDERFLOW)
        return loops.apply("sqrt", loops.apply("reduce_add", squares))

    def left(self, plane: Shape, row: Size, step: Size) -> loops.Expr:
        return self._planes[*plane, row, step]

    def result(self, total: loops.Expr, plane: Shape, row: Size, column: Size) -> loops.Expr:
        return total


class RoundedPlanes:
    """Each plane of each patch has a step size of its own. `scales` is what `rounded_operands` gave."""

    def __init__(
        self, k: KernelBuilder, tiling: Tiling, count: Size, inputs: Size, scales: Sequence[te.Tensor]
    ) -> None:
        self._k, self._patch, self._count = k, tiling.patch, math.prod(tiling.patch)
        self._depth_scales, self._column_scales, self._gains = scales
        self._planes = spaced_matrices(k, "int16", tiling.patch, count, inputs + inputs % 2)
        self._step_sizes, self._inputs = k.scratch((count, self._count), "float32"), inputs

    def start(self, row: Size) -> None:
        self._row, self._values = row, spaced_matrices(self._k, "float32", (self._count,), 1, self._inputs)

    def observe(self, values: Sequence[loops.Expr], channel: Size) -> None:
        """The step sizes say it all."""

    def write(self, plane: Shape, channel: Size, value: loops.Expr) -> None:
        scale = te.if_then_else(loops.less(channel, self._depth_scales.shape[0]), self._depth_scales[channel], 0)
        self._k.write(self._values, (dims.flatten(plane, self._patch), 0, channel), value * scale)

    def finish(self) -> loops.Expr:
        k, row, lanes = self._k, self._row, self._k.target.lanes("float32")
        sizes, noise = k.scratch([self._count + lanes], "float32"), k.variable(loops.const(0, "float32"), lanes)
        totals = RowSums(k, min(self._count, lanes))
        for group in k.loop(-(-self._count // lanes)):
            for slot in k.loop(k.piece(self._count, lanes, group)):
                squares = k.variable(loops.const(0, "float32"), lanes)
                for channel in k.vectors(self._inputs, lanes, 4):
                    value = k.variable(self._values[group * lanes + slot, 0, channel])
                    k.assign(squares, loops.fma(value, value, squares))
                totals.put(slot, squares)
            sums = totals.sums()
            for lane in k.vector(lanes):
                sizes[group * lanes + lane] = sums
        for plane in k.vectors(self._count, lanes, 4):
            self._step_sizes[row, plane] = unit = k.variable(step_size(sizes[plane]))
            sizes[plane] = 1 / unit
            k.assign(noise, loops.fma(unit * self._gains[plane], unit * self._gains[plane], noise))
        for plane in k.loop(self._count):
            inverse = k.variable(sizes[plane])
            for channel in k.vectors(self._inputs, lanes, 4):
                steps = to_int16(self._values[plane, 0, channel], inverse)
                k.write(self._planes, (*dims.unflatten(plane, self._patch), row, channel), steps)
        return loops.apply("sqrt", loops.apply("reduce_add", noise))

    def left(self, plane: Shape, row: Size, step: Size) -> loops.Expr:
        return INT16.left(self._k, self._planes, (*plane, row, 2 * step))

    def result(self, total: loops.Expr, plane: Shape, row: Size, column: Size) -> loops.Expr:
        number = dims.flatten(plane, self._patch)
        return total.astype("float32") * self._column_scales[number, column] * self._step_sizes[row, number]


def rounded_operands(tiling: Tiling, filters: Array, nr: int) -> tuple[Array, list[Array]]:
    """The words of all planes as one matrix to pack, and the scales of `RoundedPlanes`."""
    outputs = filters.shape[-1]
    rounded = Rounded.of(tiling.transformed(filters).reshape(math.prod(tiling.patch), -1, outputs))
    lengths = np.sqrt(np.einsum("yxcn,yxcn->n", filters, filters, dtype=np.float64))
    # What a step of a plane is worth in the noisiest output, if its filter were the longest.
    spread = np.kron(*(np.abs(axis.result).max(0) for axis in tiling.transforms))
    worth = (rounded.column_scales / np.maximum(lengths, np.finfo(np.float32).tiny)).max(1)
    gains = spread * worth * (NOISE * DATA_LENGTH * WEIGHT_LENGTH * _PEAK_NOISE / bound.FAST_BOUND)
    scales = rounded.depth_scales, np.pad(rounded.column_scales, [(0, 0), (0, -outputs % nr)]), gains
    return rounded.words.reshape(-1, outputs), [each.astype(np.float32) for each in scales]


Planes = FloatPlanes | RoundedPlanes

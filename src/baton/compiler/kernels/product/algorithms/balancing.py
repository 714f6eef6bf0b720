"""Reading the rows of the data for the paired product, and scaling each to length 1."""

from dataclasses import dataclass

from baton.base import dims
from baton.base.dims import Size
from baton.compiler.kernels.estimates import estimate
from baton.compiler.kernels.product.algorithms.guard import Patches
from baton.compiler.kernels.product.operator import Product
from baton.ir import loops, te
from baton.ir.te.autoschedule import in_memory, with_plain_rows
from baton.ir.te.kernel import KernelBuilder, Sink

_EXPONENT = 0x7F800000  # The bits of a float32.
_LARGEST_SCALE = 2.0**80  # Times the largest weight, it does not overflow.


@dataclass(frozen=True)
class Row:
    """`values * inverse` has a length of about 1. `scale` undoes that, and is NaN if the row is out of range."""

    values: te.Tensor
    scale: loops.Expr
    inverse: loops.Expr


class Rows:
    """The left operand as a matrix: a row for each output pixel, which holds its window."""

    def __init__(self, k: KernelBuilder, attrs: Product, sink: Sink, data: te.Tensor, scales: te.Tensor) -> None:
        self._k, self.sink, self.patches = k, sink, Patches(k, attrs, with_plain_rows(k, data))
        self.scales, self._lanes = in_memory(k, scales), k.target.lanes(data.dtype)
        self.count, self.depth = self.patches.count, estimate(self.patches.depth)

    def read(self, row: Size, length: int) -> Row:
        """The row, times the depth's scales, with zeros to fill `length`."""
        k, lanes, zero = self._k, self._lanes, loops.const(0, "float32")
        values = k.scratch([length], "float32")
        for step in k.vectors(length - self.depth // lanes * lanes, lanes):
            values[self.depth // lanes * lanes + step] = zero
        totals, tops = k.variable(zero, lanes), k.variable(zero, lanes)
        for step, _, element in self.patches.elements(row):
            values[step] = value = k.variable(element * self.scales[step])
            size = k.variable(loops.apply("abs", value))
            k.assign(totals, totals + size)
            k.assign(tops, loops.select(size > tops, size, tops))
        # The geometric mean of the sum and the largest is near the length, and unlike squares it stays in range.
        total, top = k.variable(loops.apply("reduce_add", totals)), loops.apply("reduce_max", tops.bitcast("int32"))
        bits = k.variable(((total.bitcast("int32") >> 1) + (top >> 1)) & _EXPONENT)
        in_range = (total < _LARGEST_SCALE) & ((total > 1 / _LARGEST_SCALE) | total.equal(0))
        scale = loops.select(in_range, bits.bitcast("float32"), float("nan"))
        return Row(values, k.variable(scale), k.variable((0x7F000000 - bits).bitcast("float32")))

    def finish(self, row: Size, column: Size, total: loops.Expr, scale: loops.Expr) -> None:
        self.sink((*dims.unflatten(row, self.patches.pixels), column), total * self.scales[self.depth + column] * scale)

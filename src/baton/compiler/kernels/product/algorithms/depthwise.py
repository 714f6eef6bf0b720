"""A convolution with one input channel in each group. There is no K to speak of, so `slide` takes vectors of channels.
So it does for float groups with as many outputs as inputs, where several of them fill a vector.

8-bit sums stay below 2**24, where float32 is exact. They are taken over `data - fill`, to which padding adds nothing,
and the second tensor of the weights gives back `fill * sum(weights)`.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from baton.base import dtypes
from baton.base.dims import Shape, Size
from baton.base.dtypes import Array
from baton.compiler.kernels.estimates import estimate
from baton.compiler.kernels.product.layer import Candidate, Knobs, Layer
from baton.compiler.kernels.product.operator import Product
from baton.compiler.kernels.product.parts import Algorithm
from baton.compiler.kernels.registry import Rowwise
from baton.compiler.kernels.sliding import WIDEST_WINDOW, by_lines, slide
from baton.compiler.kernels.work import Halo, Work
from baton.ir import Call, Expr, loops, te
from baton.ir.te.autoschedule import with_plain_rows
from baton.ir.te.kernel import KernelBuilder, Sink
from baton.ops.reduction import Sum
from baton.ops.shape import Repeat

_MOST_BYTE_TAPS = 2**24 // 255**2


class Depthwise(Algorithm):
    name, knobs = "depthwise", ()

    def candidates(self, layer: Layer) -> Iterator[Candidate]:
        if layer.window is None or layer.groups == 1:
            return
        *_, inputs, outputs = layer.weight.tensor_type.shape
        lanes = layer.target.lanes(layer.result.dtype)
        is_float = layer.data.tensor_type.dtype == layer.result.dtype == "float32"
        is_narrow = is_float and inputs == layer.columns and inputs in range(2, lanes) and lanes % inputs == 0
        if (
            (inputs == 1 or is_narrow)
            and isinstance(outputs, int)
            and layer.window.size[-1] * estimate(inputs) <= WIDEST_WINDOW
        ):
            vectors = layer.rows * -(-outputs // lanes)
            yield Candidate(
                self.name, vectors * (estimate(layer.depth) + 2) * layer.target.fma_cycles, partial(self._build, layer)
            )

    def _build(self, layer: Layer, knobs: Knobs) -> Expr | None:
        if layer.columns != layer.weight.tensor_type.shape[-2]:
            copies = Repeat(estimate(layer.columns), -1)(layer.data)
            layer = replace(layer, data=copies, groups=estimate(layer.result.shape[-1]))
        weights = [layer.weight]
        if layer.data.tensor_type.dtype in dtypes.BYTES:
            weight, values = layer.weight.tensor_type, layer.values
            is_small = weight.dtype in dtypes.BYTES or (
                values is not None and np.abs(values.astype(float)).max() <= 255
            )
            if weight.dtype not in dtypes.INTEGERS or not is_small or estimate(layer.depth) > _MOST_BYTE_TAPS:
                return None
            if layer.result.dtype != "int32":
                return None
            weights.append(
                Sum(tuple(range(weight.rank - 1)))(layer.weight.astype("int32")) * layer.fill.astype("int32")
            )
        return layer.call(layer.attrs(self.name), weights)

    def plain_weights(self, attrs: Product, depth: int, arrays: Sequence[Array]) -> Array:
        return arrays[0].reshape(depth, attrs.groups, -1).swapaxes(0, 1)

    def rowwise(self, call: Call) -> Rowwise:
        data, result = call.args[0].tensor_type.shape, call.tensor_type.shape
        is_plain = len(data) == 4 and not call.attrs.window.may_see_nothing
        return replace(by_lines(call), halo=Halo(call.attrs.window, data[0], data[1], result[1]) if is_plain else None)

    def emit(
        self,
        k: KernelBuilder,
        attrs: Product,
        sink: Sink,
        data: te.Tensor,
        fill: te.Tensor,
        weights: Sequence[te.Tensor],
    ) -> Iterator[Work]:
        filters, *offsets = weights
        zero = loops.const(0, "float32" if offsets else dtypes.accumulator(attrs.out_dtype))
        filters = with_plain_rows(k, filters)

        def combiner(tap: Shape, member: int, channel: Size) -> Callable[[loops.Expr, loops.Expr, int], loops.Expr]:
            row = [
                k.variable(filters[(*tap, x, member, channel)].astype(zero.dtype)) for x in range(attrs.kernel_size[-1])
            ]
            padding = k.variable(fill[()].astype(zero.dtype))
            return lambda total, seen, x: loops.fma(seen - padding if offsets else seen, row[x], total)

        def finish(indices: Shape, total: loops.Expr) -> None:
            sink(indices, total.astype("int32") + offsets[0][indices[-1]] if offsets else total)

        yield slide(
            k, attrs.window, data, attrs.result_shape(data.shape), zero, combiner, finish, estimate(filters.shape[-2])
        )

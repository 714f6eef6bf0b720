"""Running totals along an axis."""

from collections.abc import Iterator
from typing import Any, ClassVar, Self

import numpy as np

from baton.base import dims, dtypes
from baton.base.dims import Shape
from baton.base.dtypes import Array
from baton.ir import Expr, Fusion, TensorType, const, loops, operator, te
from baton.ir.te.lines import WIDE_VECTORS
from baton.ir.te.spaces import is_below
from baton.ops.base import Gradients, Operator, axis_of, cast_to, common_dtype, replaced
from baton.ops.binary import Equal, Where, count_zeros, is_zero, masked, zeros_to_ones
from baton.ops.relayout import Relayout
from baton.ops.shape import reshape
from baton.ops.slicing import Reverse
from baton.ops.unary import Exp, Log


class Scan(Operator):
    """Along `axis`, or without it over all elements in row-major order. With `exclusive`, an element leaves itself out.

    The elements are first converted to `dtype`, if it is given.
    """

    fusion = Fusion.OPAQUE
    identity: ClassVar[float]
    lowers_to: ClassVar[tuple[str, str]]  # On numbers, and on bool.
    numpy: ClassVar[np.ufunc]
    axis: int | None = None
    dtype: str = ""
    exclusive: bool = False

    def normalize(self) -> dict[str, Any]:
        return {"dtype": dtypes.name_of(self.dtype) if self.dtype else "", "exclusive": bool(self.exclusive)}

    def infer(self, data: TensorType) -> TensorType:
        if self.axis is not None:
            axis_of(self.axis, data.rank)
        return TensorType([data.size] if self.axis is None else data.shape, self.dtype or data.dtype)

    def expand(self, data: Expr) -> Expr | None:
        return self.replace(axis=0)(reshape(data, [data.tensor_type.size])) if self.axis is None else None

    def join(self, total: loops.Expr, value: loops.Expr) -> loops.Expr:
        return loops.apply(self.lowers_to[1 if total.dtype == "bool" else 0], total, value)

    def compute(self, x: te.Tensor) -> te.Tensor:
        axis, dtype = axis_of(self.axis or 0, x.ndim), self.dtype or x.dtype
        wide = "float64" if dtype in dtypes.FLOATS else dtype  # In float32, a long total drifts, and then stalls.

        def fill(b: te.KernelBuilder, out: te.Memory) -> None:
            lanes = 1 if axis == x.ndim - 1 or x.shape[-1] == 1 else b.target.lanes(x.dtype)
            lanes *= WIDE_VECTORS if lanes > 1 and not is_below(x.shape[-1], 2 * WIDE_VECTORS * lanes) else 1
            for start in _lines(b, x.shape, axis, lanes):
                total = b.variable(loops.const(self.identity, wide), lanes)
                for step in b.loop(x.shape[axis]):
                    i = replaced(start, axis, step)
                    new = b.variable(self.join(total, x[i].astype(dtype).astype(wide)))
                    out[i] = total if self.exclusive else new
                    b.assign(total, new)

        return te.extern(x.shape, [x], fill, dtype=dtype)

    def reference(self, x: Array) -> Array:
        x = np.moveaxis(dtypes.widen(x.astype(dtypes.to_numpy(self.dtype or x.dtype.name))), self.axis or 0, 0)
        if self.exclusive:
            x = np.concatenate([np.full_like(x[:1], self.identity), x[:-1]])
        return np.moveaxis(self.numpy.accumulate(x, 0, x.dtype), 0, self.axis or 0)

    def with_layout(self, move: Relayout) -> Self | None:
        return None if self.axis is None else self.replace(axis=move.axis(self.axis))

    def backwards(self, kind: type["Scan"], terms: Expr) -> Expr:
        """For each element, the total of `terms` over the results that it enters."""
        reverse = Reverse(self.axis or 0)
        return reverse(kind(self.axis, exclusive=self.exclusive)(reverse(terms)))


def _lines(b: te.KernelBuilder, shape: Shape, axis: int, lanes: int) -> Iterator[Shape]:
    """The start of each line along `axis`. Lines that lie side by side run `lanes` at a time."""
    starts = replaced(shape, axis, 1)
    if lanes == 1:
        yield from b.parallel(starts, work=shape[axis])
        return
    for *outer, chunk in b.parallel((*starts[:-1], dims.ceildiv(shape[-1], lanes)), work=shape[axis] * lanes):
        for lane in b.vector(lanes, b.piece(shape[-1], lanes, chunk)):
            yield (*outer, chunk * lanes + lane)


@operator("cumsum")
class CumSum(Scan):
    identity, lowers_to, numpy = 0, ("add", "or"), np.add

    def gradient(self, x: Expr, *, out: Expr, grad: Expr) -> Gradients:
        return [self.backwards(CumSum, grad)]


@operator("cumprod")
class CumProd(Scan):
    identity, lowers_to, numpy = 1, ("mul", "and"), np.multiply

    def gradient(self, x: Expr, *, out: Expr, grad: Expr) -> Gradients:
        """A zero moves just those products in which it is the only one."""
        factors = cast_to(zeros_to_ones(x), out)
        terms, zeros = grad * self(factors), CumSum(self.axis, exclusive=self.exclusive)(count_zeros(x))
        none, one = (self.backwards(CumSum, masked(Equal()(zeros, const(count)), terms)) for count in (0, 1))
        return [Where()(is_zero(x), one, none / factors)]


@operator("baton.log_cumsum_exp")
class LogCumSumExp(Scan):
    identity, numpy = -np.inf, np.logaddexp

    def infer(self, data: TensorType) -> TensorType:
        common_dtype(result := super().infer(data), accepted=dtypes.FLOATS)
        return result

    def join(self, total: loops.Expr, value: loops.Expr) -> loops.Expr:
        gap = loops.select(total.equal(value), 0, loops.apply("abs", total - value))  # Equal infinities have none.
        return loops.maximum(total, value) + loops.apply("log1p", loops.apply("exp", -gap))

    def gradient(self, x: Expr, *, out: Expr, grad: Expr) -> Gradients:
        """Summed as logarithms so that nothing overflows, and so each sign by itself."""

        def part(weights: Expr) -> Expr:
            terms = Where()(weights > 0, Log()(weights) - out, const(-np.inf, out.tensor_type.dtype))
            return Exp()(cast_to(x, out) + self.backwards(LogCumSumExp, terms))

        return [part(grad) - part(-grad)]

"""The operators that make or reshape a tensor, for a shape that is itself a tensor."""

import math
from typing import Any, ClassVar

import numpy as np

from baton.base import dtypes
from baton.base.dims import ANY
from baton.base.errors import OpError
from baton.ir import Constant, Expr, Fusion, TensorType, const, operator
from baton.ops.base import NUMBERS, common_dtype, require_shape
from baton.ops.binary import Equal, FloorDivide, LogicalAnd, LogicalOr, Maximum, NotEqual, Where
from baton.ops.creation import Full, Iota, NdarraySize, Ones, Zeros
from baton.ops.dynamic import (
    Dynamic,
    broadcast_like,
    entry,
    known,
    length_of,
    positions,
    required,
    reshape_like,
    shaped,
    size_of,
    sizes_of,
)
from baton.ops.indexing import Take
from baton.ops.reduction import All, Prod, Sum
from baton.ops.shape import BroadcastTo, ExpandDims, Reshape, Squeeze, Tile
from baton.ops.slicing import concatenate
from baton.ops.unary import Ceil, LogicalNot


def _integers(values: Any) -> Expr:
    return const(values, "int64")


def _known_integers(vector: Expr) -> tuple[int, ...] | None:
    values = known(vector)
    return None if values is None else tuple(map(int, np.ravel(values)))


def _count_before(flags: Expr) -> Expr:
    """For each position of a short bool vector, how many of the earlier ones are set."""
    [length] = flags.tensor_type.concrete_shape
    return Sum((1,))(_integers(np.tri(length, k=-1)) * flags.astype("int64"))


@operator("dyn.full", Fusion.ELEMWISE)
class DynFull(Dynamic):
    dtype: str = ""

    def infer(self, fill_value: TensorType, shape: TensorType) -> TensorType:
        return Full((ANY,) * length_of("shape", shape), self.dtype).infer(fill_value)

    def expand(self, fill_value: Expr, shape: Expr) -> Expr:
        return broadcast_like(fill_value.astype(self.dtype or fill_value.tensor_type.dtype), shaped(shape))

    def fixed(self, fill_value: Expr, shape: Expr) -> Expr | None:
        return None if (sizes := _known_integers(shape)) is None else Full(sizes, self.dtype)(fill_value)


class DynFilled(Dynamic):
    fusion = Fusion.ELEMWISE
    static: ClassVar[type[Zeros | Ones]]
    dtype: str

    def infer(self, shape: TensorType) -> TensorType:
        return TensorType([ANY] * length_of("shape", shape), self.dtype)

    def expand(self, shape: Expr) -> Expr:
        return broadcast_like(const(self.static.value, self.dtype), shaped(shape))

    def fixed(self, shape: Expr) -> Expr | None:
        return None if (sizes := _known_integers(shape)) is None else self.static(sizes, self.dtype)()


@operator("dyn.zeros")
class DynZeros(DynFilled):
    static = Zeros


@operator("dyn.ones")
class DynOnes(DynFilled):
    static = Ones


@operator("dyn.broadcast_to", Fusion.BROADCAST)
class DynBroadcastTo(Dynamic):
    def infer(self, data: TensorType, shape: TensorType) -> TensorType:
        return BroadcastTo((ANY,) * length_of("shape", shape)).infer(data)

    def expand(self, data: Expr, shape: Expr) -> Expr:
        return broadcast_like(data, shaped(shape))

    def fixed(self, data: Expr, shape: Expr) -> Expr | None:
        return None if (sizes := _known_integers(shape)) is None else BroadcastTo(sizes)(data)


@operator("dyn.reshape", Fusion.INJECTIVE)
class DynReshape(Dynamic):
    """`reshape`, with an axis for each entry of `newshape`. So -2 may copy only one size, and -4 has no meaning."""

    allowzero: bool = False

    def infer(self, data: TensorType, newshape: TensorType) -> TensorType:
        return TensorType([ANY] * (length_of("newshape", newshape) if newshape.rank else 0), data.dtype)

    def expand(self, data: Expr, newshape: Expr) -> Expr:
        if not (rank := self.infer(data.tensor_type, newshape.tensor_type).rank):
            return Reshape(())(data)
        codes, one = newshape.astype("int64"), _integers(1)
        codes = required(codes, codes >= -3, "newshape holds {}, which is not a size")
        joins, copies = (Equal()(codes, _integers(code)) for code in (-3, -2))
        copies = copies if self.allowzero else LogicalOr()(copies, Equal()(codes, _integers(0)))
        old, source = concatenate([sizes_of(data), _integers([1])], 0), Iota(rank)() + _count_before(joins)
        first, second = Take(0)(old, source), Take(0)(old, source + 1)
        sizes = Where()(copies, first, Where()(joins, first * second, codes))
        is_open = Equal()(sizes, _integers(-1))
        rest = NdarraySize("int64")(data) / Maximum()(Prod()(Where()(is_open, one, sizes)), one)
        return reshape_like(data, shaped(Where()(is_open, rest, sizes)))

    def fixed(self, data: Expr, newshape: Expr) -> Expr | None:
        if (codes := _known_integers(newshape)) is None:
            return None
        return Reshape(codes if newshape.tensor_type.rank else (), self.allowzero)(data)


@operator("dyn.squeeze", Fusion.INJECTIVE)
class DynSqueeze(Dynamic):
    def infer(self, data: TensorType, axes: TensorType) -> TensorType:
        if (count := length_of("axes", axes) if axes.rank else 1) > data.rank:
            raise OpError(f"axes names {count} axes, and data has only {data.rank}")
        return TensorType([ANY] * (data.rank - count), data.dtype)

    def expand(self, data: Expr, axes: Expr) -> Expr:
        old, new = data.tensor_type.rank, self.infer(data.tensor_type, axes.tensor_type).rank
        if new in (0, old):
            return data if new else Reshape(())(data)
        named = Reshape((-1, 1))(axes.astype("int64"))
        kept = All((0,))(NotEqual()(Iota(old)(), Where()(named < 0, named + old, named)))
        lands = LogicalAnd()(kept, Equal()(_count_before(kept), Reshape((-1, 1))(Iota(new)())))
        sizes = Sum((1,))(lands.astype("int64") * sizes_of(data))
        dropped = LogicalAnd()(LogicalNot()(kept), Equal()(sizes_of(data), _integers(1)))
        valid = Equal()(Sum()(dropped.astype("int64")), _integers(old - new))
        return reshape_like(
            data, shaped(required(sizes, valid, "squeeze needs distinct axes of data that have size 1"))
        )

    def fixed(self, data: Expr, axes: Expr) -> Expr | None:
        return None if (axis := _known_integers(axes)) is None else Squeeze(axis)(data)


@operator("dyn.expand_dims", Fusion.INJECTIVE)
class DynExpandDims(Dynamic):
    num_newaxis: int = 1

    def infer(self, data: TensorType, axis: TensorType) -> TensorType:
        require_shape("axis", axis, (1,) * min(axis.rank, 1))
        return TensorType([ANY] * ExpandDims(0, self.num_newaxis).infer(data).rank, data.dtype)

    def expand(self, data: Expr, axis: Expr) -> Expr:
        rank, ones = data.tensor_type.rank, _integers([1] * self.num_newaxis)
        axis, place = axis.astype("int64"), Iota(rank + self.num_newaxis)()
        axis = required(
            axis, LogicalAnd()(axis >= -rank - 1, axis <= rank), f"axis {{}} is out of range for rank {rank + 1}"
        )
        axis = Where()(axis < 0, axis + (rank + 1), axis)
        before, after = concatenate([sizes_of(data), ones], 0), concatenate([ones, sizes_of(data)], 0)
        sizes = Where()(place < axis, before, Where()(place < axis + self.num_newaxis, _integers(1), after))
        return reshape_like(data, shaped(sizes))

    def fixed(self, data: Expr, axis: Expr) -> Expr | None:
        return None if (value := _known_integers(axis)) is None else ExpandDims(value[0], self.num_newaxis)(data)


@operator("dyn.tile", Fusion.INJECTIVE)
class DynTile(Dynamic):
    def infer(self, data: TensorType, reps: TensorType) -> TensorType:
        return TensorType([ANY] * max(data.rank, length_of("reps", reps)), data.dtype)

    def expand(self, data: Expr, reps: Expr) -> Expr:
        count = length_of("reps", reps.tensor_type)
        rank = max(data.tensor_type.rank, count)
        data = ExpandDims(0, rank - data.tensor_type.rank)(data)
        counts = [*[1] * (rank - count), *(entry(reps, i) for i in range(count))]
        sizes = [size_of(data, axis) if size is ANY else size for axis, size in enumerate(data.tensor_type.shape)]
        pairs: list[Any] = [size for pair in zip(counts, sizes, strict=True) for size in pair]
        return Reshape((-3,) * rank)(broadcast_like(Reshape((-4, 1, -1) * rank)(data), shaped(pairs)))

    def fixed(self, data: Expr, reps: Expr) -> Expr | None:
        return None if (counts := _known_integers(reps)) is None else Tile(counts)(data)


@operator("arange", Fusion.OPAQUE)
class Arange(Dynamic):
    """From `start` towards `stop`, in steps. The attributes repeat the inputs that are constants, for the type rule."""

    start: float | None = None
    stop: float | None = None
    step: float | None = None
    dtype: str = "float32"

    def normalize(self) -> dict[str, Any]:
        bounds = {name: self[name] for name in ("start", "stop", "step") if isinstance(self[name], Expr)}
        single = {name for name, value in bounds.items() if isinstance(value, Constant) and value.value.size == 1}
        return {name: np.ravel(known(value))[0] if name in single else None for name, value in bounds.items()}

    def _length(self) -> int | None:
        if self.step == 0:
            raise OpError("step must not be zero")
        if self.start is None or self.stop is None or self.step is None:
            return None
        span = self.stop - self.start
        if not math.isfinite(span / self.step):
            raise OpError(f"there is no range from {self.start} to {self.stop} in steps of {self.step}")
        whole = isinstance(span, int) and isinstance(self.step, int)
        return max(int(-(-span // self.step)) if whole else math.ceil(span / self.step), 0)

    def infer(self, first: TensorType, limit: TensorType, delta: TensorType) -> TensorType:
        for name, bound in (("start", first), ("stop", limit), ("step", delta)):
            common_dtype(bound, accepted=NUMBERS)
            require_shape(name, bound, (1,) * min(bound.rank, 1))
        return TensorType([ANY if (length := self._length()) is None else length], self.dtype)

    def expand(self, *bounds: Expr) -> Expr:
        wide = "float64" if any(bound.tensor_type.dtype in dtypes.FLOATS for bound in bounds) else "int64"
        start, stop, step = (Reshape(())(bound.astype(wide)) for bound in bounds)
        if (length := self._length()) is not None:
            return (start + Iota(length)().astype(wide) * step).astype(self.dtype)
        moves = NotEqual()(step, const(0, wide))
        stride = Where()(moves, step, const(1, wide))
        steps = -FloorDivide()(start - stop, stride) if wide == "int64" else Ceil()((stop - start) / stride)
        ends = LogicalAnd()(moves, steps < 2**62)
        count = Where()(LogicalAnd()(ends, steps > 0), steps, const(0, wide)).astype("int64")
        count = required(count, ends, "the range has no end: its step is zero, or a bound is not finite")
        return (start + positions(shaped([count]), 0).astype(wide) * step).astype(self.dtype)

    def fixed(self, *bounds: Any) -> Expr | None:
        if self._length() is not None or not all(isinstance(bound, Constant) for bound in bounds):
            return None
        return Arange(bounds[0], bounds[1], bounds[2], self.dtype)(*bounds)

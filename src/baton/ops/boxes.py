"""What the operators of object detection share. A box is two corners, as four numbers along the last axis."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from baton.base import dims, dtypes
from baton.base.dtypes import Array
from baton.base.errors import InputError, OpError
from baton.ir import Expr, Fusion, TensorType, loops, operator, te
from baton.ops.base import Operator, common_dtype, require_rank, require_shape
from baton.ops.binary import Maximum, Minimum
from baton.ops.shape import BroadcastTo, reshape
from baton.ops.slicing import Crop, concatenate

_NO_SUCH_BOX = "there is no box number {}"


def columns(table: Expr, start: dims.Size, count: int) -> Expr:
    return Crop((start,), (start + count,), axes=(-1,))(table)


def column(table: Expr, number: int) -> Expr:
    return reshape(columns(table, number, 1), table.tensor_type.shape[:-1])


def side_by_side(shape: dims.Shape, *fields: Expr) -> Expr:
    """The `fields`, each broadcast to `shape`, along a new last axis."""
    return concatenate([reshape(BroadcastTo(shape)(values), (*shape, 1)) for values in fields], -1)


def corners(boxes: Expr, start: int = 0) -> tuple[Expr, Expr]:
    return columns(boxes, start, 2), columns(boxes, start + 2, 2)


def upright(boxes: Expr, start: int = 0) -> Expr:
    """The boxes with the lower corner first, whichever two opposite corners gave them."""
    first, second = corners(boxes, start)
    return concatenate([Minimum()(first, second), Maximum()(first, second)], -1)


@operator("baton.suppress", Fusion.OPAQUE)
class Suppress(Operator):
    """Greedy suppression: `order`, with -1 for each box that overlaps an earlier one which was kept.

    `boxes` is `[batch, box, 4]`, lower corner first. A fifth column holds a class: a box then suppresses only those of
    its own, and none if its class is negative. Each row of `order`, `[batch, row, candidate]`, lists box numbers from
    best to worst, and negative ones are passed over. A row keeps at most `limit` boxes, unless that is negative.
    Two boxes overlap if they intersect, and intersection over union exceeds `threshold` or, if `inclusive`, equals it.
    """

    inclusive: bool = False

    def infer(self, boxes: TensorType, order: TensorType, limit: TensorType, threshold: TensorType) -> TensorType:
        require_rank("boxes", boxes, 3, exactly=True)
        require_rank("order", order, 3, exactly=True)
        if boxes.shape[2] not in (4, 5):
            raise OpError(f"a box is 4 or 5 numbers, not {boxes.shape[2]}")
        require_shape("order", order, (boxes.shape[0], *order.shape[1:]))
        require_shape("limit", limit, ())
        require_shape("threshold", threshold, ())
        common_dtype(boxes, accepted=dtypes.FLOATS)
        common_dtype(order, limit, accepted=["int32"])
        return order

    def _overlaps(self, xp: Any, a: Sequence[Any] | Array, b: Sequence[Any] | Array, threshold: Any) -> Any:
        """Whether box `a` suppresses box `b`, in the arithmetic of `xp`: NumPy, or the loop language."""
        width, height = (xp.minimum(a[i + 2], b[i + 2]) - xp.maximum(a[i], b[i]) for i in range(2))
        shared = width * height
        ratio = shared / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared)
        overlap = (width > 0) & (height > 0) & (ratio >= threshold if self.inclusive else ratio > threshold)
        return overlap if len(a) == 4 else overlap & (a[4] >= 0) & (a[4] <= b[4]) & (a[4] >= b[4])

    def compute(self, boxes: te.Tensor, order: te.Tensor, limit: te.Tensor, threshold: te.Tensor) -> te.Tensor:
        *rows, length = order.shape
        fields, dtype = range(dims.evaluate(boxes.shape[2], {})), dtypes.accumulator(boxes.dtype)

        def fill(b: te.KernelBuilder, out: te.Memory) -> None:
            lanes = b.target.lanes(dtype)
            for image, row in b.parallel(rows, 64 * length):
                kept, count = b.scratch([len(fields), length], dtype), b.counter()
                for i in b.loop(length):
                    number, out[image, row, i] = b.variable(order[image, row, i]), -1
                    for _ in b.when((number >= 0) & count.not_equal(limit[()].astype("int64"))):
                        b.check(number, number < boxes.shape[1], _NO_SUCH_BOX)
                        box = [b.variable(boxes[image, number, field].astype(dtype)) for field in fields]
                        hit = b.variable(loops.const(False, "bool"), lanes)
                        for j in b.vectors(b.position(count), lanes):
                            earlier = [kept[field, j] for field in fields]
                            b.assign(hit, hit | self._overlaps(loops, earlier, box, threshold[()].astype(dtype)))
                        for _ in b.when(~loops.apply("reduce_or", hit)):
                            for field in fields:
                                kept[field, count] = box[field]
                            out[image, row, i] = number
                            b.assign(count, count + 1)

        return te.extern(order.shape, [order, boxes, limit, threshold], fill)

    def reference(self, boxes: Array, order: Array, limit: Array, threshold: Array) -> Array:
        dtype = dtypes.accumulator(boxes.dtype.name)  # No wider, so that a ratio at the threshold falls the same way.
        boxes, threshold, result = boxes.astype(dtype), threshold.astype(dtype), np.full_like(order, -1)
        if (order >= boxes.shape[1]).any():
            raise InputError(_NO_SUCH_BOX.format(order.max()))
        for image, row in np.ndindex(order.shape[:2]):
            numbers, count = order[image, row], 0
            waiting = np.flatnonzero(numbers >= 0)
            while waiting.size and count != limit:
                best, rest, count = waiting[0], waiting[1:], count + 1
                result[image, row, best] = numbers[best]
                box, others = boxes[image, numbers[best]], boxes[image, numbers[rest]].T
                waiting = rest[~self._overlaps(np, box, others, threshold)]
        return result

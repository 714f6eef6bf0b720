"""Converters for the ONNX operators that choose elements by their values."""

from baton.base import dims
from baton.base.errors import OpenSizeError, OpError
from baton.frontends.onnx.registry import Node, converts
from baton.ir import Expr, const
from baton.ops.base import axis_of, require_rank, require_scalars, require_shape
from baton.ops.binary import Maximum, Minimum, Where
from baton.ops.boxes import Suppress, corners, upright
from baton.ops.creation import Zeros, size_value
from baton.ops.dynamic import broadcast_like, crop_like, shaped
from baton.ops.indexing import Gather, GatherND, Take
from baton.ops.ordering import ArgSort, BestFirst, Distinct, TopK
from baton.ops.selection import ArgWhere, count_true
from baton.ops.shape import ExpandDims, Reshape, Squeeze, reshape, transpose
from baton.ops.slicing import concatenate, crop, slice_axis


def _flat(x: Expr) -> Expr:
    return Reshape((-1,))(x)


@converts("NonZero", since=9)
def non_zero(node: Node, x: Expr) -> Expr:
    """A scalar counts as a vector, as in onnxruntime."""
    return transpose(ArgWhere("int64")(x if x.tensor_type.rank else _flat(x)), (1, 0))


@converts("Compress", since=9)
def compress(node: Node, x: Expr, condition: Expr, *, axis: int | None = None) -> Expr:
    require_rank("condition", condition.tensor_type, 1, exactly=True)
    return Take(axis, mode="fast")(x, Squeeze((1,))(ArgWhere("int64")(condition)))


@converts("TopK")
def top_k_by_attribute(node: Node, x: Expr, *, k: int, axis: int = -1) -> list[Expr]:
    return top_k(node, x, const([k], "int64"), axis=axis)


@converts("TopK", since=10)
def top_k(node: Node, x: Expr, k: Expr, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> list[Expr]:
    """The results are in order even where they need not be."""
    require_scalars(K=k.tensor_type)
    if (known := node.known_sizes(k, "K")) and not dims.at_least(known[0], 0):
        raise OpError(f"K is {known[0]}, and cannot be negative")
    if known and known[0] != 0:
        count = known[0]
        if not dims.nonnegative(count - 1):  # Should its symbols be given values, TopK would take 0 for "all".
            count = dims.minimum(dims.maximum(count, 1), x.tensor_type.shape[axis_of(axis, x.tensor_type.rank)])
        order = crop(TopK(count, axis, "indices", not largest, "int64")(x), axis, 0, known[0])
    else:
        order = Take(axis, mode="fast")(ArgSort(axis, not largest, "int64")(x), node.counting(k, "K"))
    return [Gather(axis)(x, order), order]


def _row(table: Expr, number: int) -> Expr:
    return Squeeze((0,))(slice_axis(table, 0, number, number + 1)).astype("int64")


def _sort_keys(x: Expr, axis: int) -> Expr:
    """For each slice along `axis`, one number that compares as the slice does. Each round halves the columns."""
    shape = x.tensor_type.shape
    count, others = shape[axis], [i for i in range(len(shape)) if i != axis]
    if not isinstance(size := dims.product([shape[i] for i in others]), int):
        raise OpenSizeError("the size of its slices is symbolic")
    table, width = transpose(x, (*others, axis)), size
    while width > 1:
        ranks = _row(Distinct()(reshape(table, [width * count])), 1)
        ranks = concatenate([ranks, Zeros((width % 2 * count,), "int64")()], 0)
        width = (width + 1) // 2
        first, second = (slice_axis(reshape(ranks, (width, 2, count)), 1, i, i + 1) for i in range(2))
        table = first * size_value(2 * width * count) + second
    return reshape(table, [count]) if width else Zeros((count,), "int64")()


@converts("Unique", since=11)
def unique(node: Node, x: Expr, *, axis: int | None = None, sorted: int = 1) -> list[Expr]:
    table = Distinct(bool(sorted))(_flat(x) if axis is None else _sort_keys(x, axis_of(axis, x.tensor_type.rank)))
    first, which, counts = (_row(table, number) for number in range(3))
    distinct = shaped([count_true(first >= 0, dtype="int64")])
    first = crop_like(first, distinct)
    return [Take(axis, mode="fast")(x, first), first, which, crop_like(counts, distinct)]


@converts("NonMaxSuppression", since=10)
def non_max_suppression(
    node: Node,
    boxes: Expr,
    scores: Expr,
    most: Expr | None = None,
    iou_threshold: Expr | None = None,
    score_threshold: Expr | None = None,
    *,
    center_point_box: int = 0,
) -> Expr:
    require_rank("scores", scores.tensor_type, 3, exactly=True)
    require_shape("boxes", boxes.tensor_type, (*scores.tensor_type.shape[::2], 4))
    if center_point_box:
        middle, size = corners(boxes)
        boxes = concatenate([middle - size / 2, middle + size / 2], -1)
    most = const(0, "int64") if most is None else reshape(most, ())
    limit = Minimum()(Maximum()(most, const(0, "int64")), const(2**31 - 1, "int64")).astype("int32")
    eligible = broadcast_like(const(True), scores) if score_threshold is None else scores > reshape(score_threshold, ())
    overlap = const(0.0) if iou_threshold is None else reshape(iou_threshold, ())
    kept = Suppress()(upright(boxes), BestFirst()(scores, eligible), limit, overlap)
    places = ArgWhere()(kept >= 0)
    numbers = ExpandDims(1)(GatherND()(kept, transpose(places, (1, 0))))
    return Where()(const([False, False, True]), numbers, places).astype("int64")

"""Converters for the ATen operators that read and write at indices that tensors hold."""

from collections.abc import Sequence

from baton.base import dims, dtypes
from baton.base.dims import ANY, broadcast_shapes
from baton.base.errors import UnsupportedError
from baton.frontends.torch.guards import asserting
from baton.frontends.torch.registry import Node, Value, converts, is_one, like, tensor
from baton.frontends.torch.tensors import counting, select, spread
from baton.ir import Expr, Tuple
from baton.ops import binary, dynamic
from baton.ops.annotation import Detach
from baton.ops.base import inverse
from baton.ops.creation import Iota
from baton.ops.indexing import AdvIndex, Gather, Take
from baton.ops.ordering import SearchSorted
from baton.ops.reduction import Sum
from baton.ops.scan import CumSum
from baton.ops.scatter import ScatterElements, ScatterND
from baton.ops.selection import ArgWhere
from baton.ops.shape import ExpandDims, reshape, transpose
from baton.ops.slicing import slice_axis, stack

Indices = Sequence[Expr | None]
_REDUCTIONS = {"sum": "add", "add": "add", "mean": "add", "prod": "mul", "multiply": "mul", "amax": "max"}
_REDUCTIONS["amin"] = "min"


def at_least_vector(x: Expr) -> Expr:
    """PyTorch lets an operator that works along an axis take a tensor that has none."""
    return x if x.tensor_type.rank else reshape(x, (1,))


def restored(node: Node, result: Expr) -> Expr:
    """Undoes `at_least_vector`."""
    return result if node.shape else reshape(result, ())


def _countable(x: Expr) -> Expr:
    return x.astype("int64") if x.tensor_type.dtype == "bool" else x


def from_front(indices: Expr) -> Expr:
    """For the operators in which a negative index is an error, and does not count from the end."""
    wide = tensor(indices, "int64")
    return dynamic.required(wide, wide >= 0, "the index {} is negative")


@converts("embedding")
def embedding(
    node: Node, weight: Expr, indices: Expr, padding_idx: int, scale_grad_by_freq: bool, sparse: bool
) -> Expr:
    return Take(0, mode="fast")(_table(weight, padding_idx, scale_grad_by_freq), from_front(indices))


def _table(weight: Expr, padding_idx: int, scale_grad_by_freq: bool) -> Expr:
    """Both options concern only gradients, of which the row `padding_idx` gets none."""
    if scale_grad_by_freq:
        return Detach(obstacle="`scale_grad_by_freq` is not imported")(weight)
    return weight if padding_idx < 0 else Detach(padding_idx)(weight)


@converts("index_select")
def index_select(node: Node, x: Expr, dim: int, index: Expr) -> Expr:
    taken = Take(dim, mode="fast")(at_least_vector(x), at_least_vector(from_front(index)))
    return restored(node, taken)


@converts("gather")
def gather(node: Node, x: Expr, dim: int, index: Expr, sparse_grad: bool) -> Expr:
    gathered = Gather(dim)(at_least_vector(x), at_least_vector(from_front(index)))
    return restored(node, gathered)


@converts("repeat_interleave.Tensor")
def repeated_positions(node: Node, repeats: Expr, output_size: Value | None) -> Expr:
    """Each position in `repeats`, as many times as it says."""
    counts = tensor(repeats, "int64")
    counts = dynamic.required(counts, counts >= 0, "the count {} is negative")
    positions = SearchSorted(True, "int64")(
        CumSum(0)(counts), counting(Sum()(counts) if ANY in node.shape else node.shape[0])
    )
    if output_size is None:
        return positions
    fits = binary.Equal()(Sum()(counts), tensor(output_size, "int64"))
    return asserting(fits, "the counts of repeat_interleave do not add up to its output_size")(positions)


@converts("nonzero")
def nonzero(node: Node, x: Expr) -> Expr:
    return ArgWhere("int64")(x)


@converts("masked_select")
def masked_select(node: Node, x: Expr, mask: Expr) -> Expr:
    shape = broadcast_shapes(x.tensor_type.shape, mask.tensor_type.shape, (1,))
    return index(node, spread(x, shape), [spread(mask, shape)])


def _is_mask(index: Expr) -> bool:
    return index.tensor_type.dtype in ("bool", "uint8")


def _arranged(node: Node, x: Expr, indices: Indices) -> tuple[list[Expr], list[int], int]:
    """Integer indices, the order of axes that brings theirs to the front, and where their shape goes in the result."""
    by_axis: list[Expr | None] = []
    for index in indices:
        if index is not None and _is_mask(index):
            found = ArgWhere("int64")(index)
            by_axis += [select(node, found, 1, axis) for axis in range(index.tensor_type.rank)]
        else:
            by_axis.append(index)
    axes = [axis for axis, index in enumerate(by_axis) if index is not None]
    order = [*axes, *(axis for axis in range(x.tensor_type.rank) if axis not in axes)]
    are_adjacent = axes[-1] - axes[0] == len(axes) - 1
    return [tensor(index, "int64") for index in by_axis if index is not None], order, axes[0] if are_adjacent else 0


def _result_order(rank: int, count: int, place: int) -> list[int]:
    """Moves the first `count` axes to `place`."""
    return [*range(count, count + place), *range(count), *range(count + place, rank)]


@converts("index _unsafe_index")
def index(node: Node, x: Expr, indices: Indices) -> Expr:
    given, order, place = _arranged(node, x, indices)
    if len(given) == 1:
        return Take(order[0], mode="fast")(x, given[0])
    picked = AdvIndex()(Tuple([transpose(x, order), *given]))
    return transpose(picked, _result_order(len(node.shape), max(i.tensor_type.rank for i in given), place))


@converts("index_put _unsafe_index_put")
def index_put(node: Node, x: Expr, indices: Indices, values: Expr, accumulate: bool) -> Expr:
    x = _countable(x) if accumulate else x
    values, rank = like(values, x), x.tensor_type.rank
    present = [(axis, index) for axis, index in enumerate(indices) if index is not None]
    if len(present) == 1 and _is_mask(mask := present[0][1]) and values.tensor_type.size == 1:
        trailing = rank - present[0][0] - mask.tensor_type.rank
        wanted, value = ExpandDims(-1, trailing)(tensor(mask, "bool")), reshape(values, ())
        return binary.Where()(wanted, x + value if accumulate else value, x)
    given, order, place = _arranged(node, x, indices)
    front, count = transpose(x, order), max(index.tensor_type.rank for index in given)
    total = rank - len(given) + count
    if (extra := values.tensor_type.rank - total) > 0:
        values = reshape(values, values.tensor_type.shape[extra:])
    values = transpose(ExpandDims(0, max(-extra, 0))(values), inverse(_result_order(total, count, place)))
    common = sum(given[1:], given[0])  # For its shape.
    coordinates = stack([dynamic.broadcast_like(index, common) for index in given])
    updates = dynamic.broadcast_like(values, AdvIndex()(Tuple([front, *given])))
    return transpose(ScatterND("add" if accumulate else "update")(front, coordinates, updates), inverse(order))


def _along(x: Expr, dim: int, index: Expr) -> Indices:
    return [*[None] * (dim % max(x.tensor_type.rank, 1)), at_least_vector(index)]


@converts("index_add index_copy")
def index_update(node: Node, x: Expr, dim: int, index: Expr, source: Expr, alpha: Value = 1) -> Expr:
    source = source if is_one(alpha) else source * like(alpha, source)
    indices = _along(x, dim, from_front(index))
    return restored(node, index_put(node, at_least_vector(x), indices, source, node.name == "index_add"))


@converts("index_fill")
def index_fill(node: Node, x: Expr, dim: int, index: Expr, value: Value) -> Expr:
    return restored(node, index_put(node, at_least_vector(x), _along(x, dim, index), like(value, x), False))


@converts("scatter scatter_add scatter_reduce")
def scatter(
    node: Node,
    x: Expr,
    dim: int,
    index: Expr,
    src: Expr | None = None,
    value: Value = 0,
    reduce: str | None = None,
    include_self: bool = True,
) -> Expr:
    x, index = at_least_vector(x), at_least_vector(from_front(index))
    kind = "add" if node.name == "scatter_add" else _REDUCTIONS[reduce] if reduce else "update"
    x = x if kind == "update" else _countable(x)

    def scattered(data: Expr, updates: Value, kind: str) -> Expr:
        each = updates if isinstance(updates, Expr) else dynamic.broadcast_like(like(updates, data), index)
        return ScatterElements(dim, kind)(data, index, like(each, data))

    if not include_self:
        neutral = {"add": 0, "mul": 1, "max": dtypes.lowest(node.dtype), "min": dtypes.highest(node.dtype)}
        x = scattered(x, neutral[kind], "update")
    result = scattered(x, value if src is None else at_least_vector(src), kind)
    if reduce == "mean":
        counts = scattered(dynamic.broadcast_like(like(int(include_self), x), x), 1, "add")
        divide = binary.Divide if node.dtype in dtypes.FLOATS else binary.FloorDivide
        result = divide()(result, binary.Maximum()(counts, like(1, x)))
    return restored(node, result)


@converts("max_unpool2d max_unpool3d")
def unpool(node: Node, x: Expr, indices: Expr, output_size: Sequence[Value], **window: Sequence[int]) -> Expr:
    """An index counts through the pixels of its own image, and may not reach into the next."""
    rank = len(output_size)

    def flat(images: Expr) -> Expr:
        shape = images.tensor_type.shape
        return reshape(images, (*shape[:-rank], dims.product(shape[-rank:])))

    blank = spread(like(0, x), node.shape)
    return reshape(ScatterElements(-1, "update")(flat(blank), flat(from_front(indices)), flat(x)), node.shape)


@converts("masked_scatter")
def masked_scatter(node: Node, x: Expr, mask: Expr, source: Expr) -> Expr:
    mask = spread(mask, node.shape)
    if source.tensor_type.size == 0:
        return asserting(Sum()(mask.astype("int64")) <= 0, "masked_scatter has no source")(spread(x, node.shape))
    before = reshape(CumSum(exclusive=True)(mask.astype("int64")), node.shape)
    return binary.Where()(mask, Take(mode="fast")(source, before * mask.astype("int64")), x)


@converts("_embedding_bag _embedding_bag_forward_only")
def embedding_bag(
    node: Node,
    weight: Expr,
    indices: Expr,
    offsets: Expr,
    scale_grad_by_freq: bool,
    mode: int,
    sparse: bool,
    per_sample_weights: Expr | None,
    include_last_offset: bool,
    padding_idx: int,
) -> Expr:
    """`mode` counts through sum, mean and maximum. The entries that no bag takes go to one more, which is dropped."""
    (bags, width), count = node.shape, indices.tensor_type.size
    if ANY in (bags, count):
        raise UnsupportedError("its sizes depend on the values of the inputs")
    weight = _table(weight, -1, scale_grad_by_freq)
    rows, starts = node.wide(Take(0, mode="fast")(weight, from_front(indices))), from_front(offsets)
    is_first = binary.Equal()(counting(starts.tensor_type.shape[0]), like(0, starts))
    starts = dynamic.required(
        starts, binary.Where()(is_first, starts, like(0, starts)) <= 0, "the first offset is {}, and must be 0"
    )
    rows = rows if per_sample_weights is None else rows * ExpandDims(1)(node.wide(per_sample_weights))

    def bincount(length: dims.Size, places: Expr) -> Expr:
        zeros, ones = spread(like(0, places), (length,)), spread(like(1, places), places.tensor_type.shape)
        return ScatterElements(0, "add")(zeros, places, ones)

    bag = Take(0)(CumSum(0)(bincount(count + 1, starts)), Iota(count)()) - 1
    bag = binary.Where()(binary.Equal()(indices, like(padding_idx, indices)), like(bags, bag), bag)
    empty = spread(like(dtypes.lowest(node.dtype) if mode == 2 else 0, rows), (bags + 1, width))
    totals = ScatterND("max" if mode == 2 else "add")(empty, ExpandDims(0)(bag), rows)
    entries = ExpandDims(1)(like(bincount(bags + 1, bag), rows))
    filled = binary.Where()(entries > 0, totals / entries if mode == 1 else totals, like(0, rows))
    return slice_axis(filled, 0, 0, bags)

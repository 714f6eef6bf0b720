"""Converters for the ONNX operators that read or write at computed places."""

from collections.abc import Callable

from baton.base import dims, dtypes
from baton.base.errors import OpenSizeError, OpError
from baton.frontends.onnx.reader import element_type
from baton.frontends.onnx.registry import Node, converts, like
from baton.ir import Expr, const
from baton.ops import binary, masking, scatter
from baton.ops.base import as_type, axis_of, replaced, require_choice, require_rank, require_shape
from baton.ops.creation import Iota, size_value
from baton.ops.dynamic import broadcast_like, entry, positions, required
from baton.ops.indexing import GatherND, Take
from baton.ops.padding import Pad
from baton.ops.shape import ExpandDims, reshape, transpose


def _coordinates_first(indices: Expr) -> Expr:
    """ONNX keeps the coordinates of a place along the last axis, and Relay along the first."""
    require_rank("indices", indices.tensor_type, 1)
    last = indices.tensor_type.rank - 1
    return transpose(indices, (last, *range(last)))


@converts("GatherND", since=11)
def gather_nd(node: Node, x: Expr, indices: Expr, *, batch_dims: int = 0) -> Expr:
    places = _coordinates_first(indices)
    if not isinstance(places.tensor_type.shape[0], int):
        raise OpenSizeError("the last axis of its indices, which decides the result's rank, has a symbolic size")
    return GatherND(batch_dims)(x, places)


def _scattered(write: Callable[[str, Expr, Expr], Expr], x: Expr, updates: Expr, reduction: str) -> Expr:
    """`write` takes one of Relay's kinds of update, the data and the updates."""
    require_choice("reduction", reduction, ["none", "add", "mul", "max", "min", "mean"])
    dtype = x.tensor_type.dtype
    if reduction == "none":
        return write("update", x, updates)
    if reduction == "mean":
        wide, one = "float64" if dtype in dtypes.FLOATS else "uint64" if dtype == "uint64" else "int64", const(1)
        counts = write("add", broadcast_like(one, x), broadcast_like(one, updates)).astype(wide)
        totals = write("add", x.astype(wide), updates.astype(wide))
        return as_type(totals / counts if dtype in dtypes.FLOATS else binary.FloorDivide()(totals, counts), dtype)
    if dtype == "bool":
        logical = {"add": "max", "mul": "min"}.get(reduction, reduction)
        return write(logical, x.astype("uint8"), updates.astype("uint8")).astype(dtype)
    return write(reduction, x, updates)


@converts("ScatterND", since=11)
def scatter_nd(node: Node, x: Expr, indices: Expr, updates: Expr, *, reduction: str = "none") -> Expr:
    places = _coordinates_first(indices)
    return _scattered(lambda how, old, new: scatter.ScatterND(how)(old, places, new), x, updates, reduction)


@converts("Scatter", since=9)
@converts("ScatterElements", since=11)
def scatter_elements(
    node: Node, x: Expr, indices: Expr, updates: Expr, *, axis: int = 0, reduction: str = "none"
) -> Expr:
    require_shape("updates", updates.tensor_type, indices.tensor_type.shape)
    return _scattered(
        lambda how, old, new: scatter.ScatterElements(axis, how)(old, indices, new), x, updates, reduction
    )


@converts("TensorScatter", since=24)
def tensor_scatter(
    node: Node, cache: Expr, update: Expr, starts: Expr | None = None, *, axis: int = -2, mode: str = "linear"
) -> Expr:
    """Each place in the cache looks up its update, so that the whole is one pass."""
    require_choice("mode", mode, ["linear", "circular"])
    shape = cache.tensor_type.shape
    if (axis := axis_of(axis, len(shape))) == 0:
        raise OpError("axis cannot be that of the batch")
    room, length = shape[axis], update.tensor_type.shape[axis]
    require_shape("update", update.tensor_type, replaced(shape, axis, length))
    if not dims.at_least(room, length):
        raise OpError(f"the update has {length} steps, and the cache has room for {room}")
    if length == 0:
        return cache
    first = reshape(Iota(shape[0])() * 0 if starts is None else starts, (shape[0], 1))
    if mode == "linear":
        fits = binary.LogicalAnd()(first >= 0, first <= size_value(room - length))
        steps = Iota(room)() - required(first, fits, "an update that starts at {} does not fit into the cache")
    else:
        steps = binary.FloorMod()(Iota(room)() - first, size_value(room))
    written = binary.LogicalAnd()(steps >= 0, steps < size_value(length))
    mask = reshape(written, [size if i in (0, axis) else 1 for i, size in enumerate(shape)])
    if not isinstance(length, int):  # Both sides of the choice are read, so there must be something to read.
        update = Pad(replaced([(0, 0)] * len(shape), axis, (0, dims.maximum(1 - length, 0))))(update, like(0, update))
    return binary.Where()(mask, Take(axis, batch_dims=1)(update, steps), cache)


@converts("OneHot", since=9)
def one_hot(node: Node, indices: Expr, depth: Expr, values: Expr, *, axis: int = -1) -> Expr:
    require_shape("values", values.tensor_type, [2])
    rank, classes = indices.tensor_type.rank, node.counting(depth, "depth")
    axis, wanted = axis_of(axis, rank + 1), as_type(indices, "int64")
    wanted = binary.Where()(wanted < 0, wanted + reshape(depth, ()).astype("int64"), wanted)
    hot = binary.Equal()(ExpandDims(axis)(wanted), ExpandDims(1, rank - axis)(classes))
    return binary.Where()(hot, entry(values, 1), entry(values, 0))


@converts("EyeLike", since=9)
def eye_like(node: Node, x: Expr, *, dtype: int = 0, k: int = 0) -> Expr:
    require_rank("input", x.tensor_type, 2, exactly=True)
    diagonal = positions(x, 1) - positions(x, 0)
    return binary.Equal()(diagonal, like(k, diagonal)).astype(element_type(dtype) if dtype else x.tensor_type.dtype)


@converts("ReverseSequence", since=10)
def reverse_sequence(node: Node, x: Expr, lengths: Expr, *, batch_axis: int = 1, time_axis: int = 0) -> Expr:
    longest = size_value(x.tensor_type.shape[axis_of(time_axis, x.tensor_type.rank)])
    fits = binary.LogicalAnd()(lengths >= 0, lengths <= longest)
    lengths = required(lengths, fits, "a sequence's length is given as {}, which its axis does not have")
    return masking.ReverseSequence(time_axis, batch_axis)(x, lengths)

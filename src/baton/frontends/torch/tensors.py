"""Converters for the ATen operators that make, reshape and cut tensors."""

import math
from collections.abc import Sequence
from typing import Any

from baton.base import dims, dtypes
from baton.base.dims import ANY, Size
from baton.base.errors import UnsupportedError
from baton.frontends.torch.guards import asserting
from baton.frontends.torch.registry import Node, Value, converts, like, number, size, tensor
from baton.ir import Expr
from baton.ops import binary, dynamic, slicing, unary
from baton.ops.annotation import Detach
from baton.ops.assumption import Assume
from baton.ops.base import inverse, replaced
from baton.ops.creation import Iota
from baton.ops.indexing import Take
from baton.ops.padding import Pad
from baton.ops.resampling import ramp
from baton.ops.shape import BroadcastTo, ExpandDims, Squeeze, Tile, reshape, transpose

Extent = Size | Expr
_TO_THE_END = 2**63 - 1
_PAD_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


@converts("alias clone contiguous lift_fresh lift_fresh_copy _to_copy to prims::convert_element_type")
def converted(node: Node, x: Expr) -> Expr:
    return tensor(x, node.dtype)


@converts("detach")
def detach(node: Node, x: Expr) -> Expr:
    return Detach()(x) if x.tensor_type.dtype in dtypes.FLOATS else x


@converts("type_as")
def type_as(node: Node, x: Expr, other: Expr) -> Expr:
    return like(x, other)


@converts("view.dtype")
def reinterpret(node: Node, x: Expr) -> Expr:
    return unary.Reinterpret(node.dtype)(x)


@converts("view _unsafe_view reshape view_as reshape_as flatten unflatten")
def view(node: Node, x: Expr, **described: Any) -> Expr:
    """The arguments say no more than the result's shape does, unless that depends on data."""
    if node.shape.count(ANY) < 2:
        return reshape(x, node.shape)
    if other := described.get("other"):
        return dynamic.reshape_like(x, other)
    if not (sizes := described.get("size") or described.get("shape")):
        raise UnsupportedError("several sizes of its result depend on the values of the inputs")
    if -1 in sizes:
        own = (dynamic.size_of(x, axis) for axis in range(x.tensor_type.rank))
        others = math.prod((tensor(n, "int64") for n in sizes if n != -1), start=tensor(1, "int64"))
        rest = math.prod(own, start=tensor(1, "int64")) / others
        sizes = [rest if n == -1 else n for n in sizes]
    return dynamic.reshape_like(x, dynamic.shaped(sizes))


@converts("unsqueeze")
def unsqueeze(node: Node, x: Expr, dim: int) -> Expr:
    return ExpandDims(dim)(x)


@converts("squeeze")
def squeeze(node: Node, x: Expr, dim: int | Sequence[int] | None = None) -> Expr:
    shape = x.tensor_type.shape
    axes = range(len(shape)) if dim is None or not shape else [dim] if isinstance(dim, int) else dim
    for axis in axes:
        x = _not_one(x, axis) if isinstance(shape[axis], dims.Dim) else x
    return Squeeze(ones)(x) if (ones := tuple(axis for axis in axes if shape[axis] == 1)) else x


def _not_one(x: Expr, axis: int) -> Expr:
    """The rank of a squeezed tensor is settled by tracing, which takes no symbolic size for 1."""
    if (length := x.tensor_type.shape[axis]) is not ANY:
        return at_least(x, dims.maximum(length - 1, 1 - length), 1)
    ok = binary.NotEqual()(dynamic.size_of(x, axis), tensor(1, "int64"))
    return asserting(ok, "squeeze met an axis of size 1, which the program was traced to keep")(x)


@converts("permute")
def permute(node: Node, x: Expr, dims: Sequence[int]) -> Expr:
    return transpose(x, [axis % len(dims) for axis in dims])


@converts("transpose t")
def swap(node: Node, x: Expr, dim0: int = 0, dim1: int = -1) -> Expr:
    if not (axes := list(range(x.tensor_type.rank))):
        return x
    axes[dim0], axes[dim1] = axes[dim1], axes[dim0]
    return transpose(x, axes)


def spread(x: Expr, shape: Sequence[Size]) -> Expr:
    return x if x.tensor_type.shape == tuple(shape) else BroadcastTo(tuple(shape))(x)


@converts("expand")
def expand(node: Node, x: Expr, size: Sequence[Extent], implicit: bool = False) -> Expr:
    if ANY not in node.shape:
        return spread(x, node.shape)
    wanted = [dynamic.size_of(x, axis) if n == -1 else n for axis, n in enumerate(size, -len(size))]
    return dynamic.broadcast_like(x, dynamic.shaped(wanted))


@converts("expand_as")
def expand_as(node: Node, x: Expr, other: Expr) -> Expr:
    return dynamic.broadcast_like(x, other) if ANY in node.shape else spread(x, node.shape)


@converts("copy fill")
def copy(node: Node, x: Expr, src: Expr | None = None, value: Value = 0) -> Expr:
    return expand_as(node, tensor(value if src is None else src, node.dtype), x)


@converts("repeat")
def repeat(node: Node, x: Expr, repeats: Sequence[Extent]) -> Expr:
    return Tile(tuple(size(count, "count") for count in repeats))(x)


@converts("full zeros ones empty empty_strided empty_permuted")
def full(
    node: Node, shape: Sequence[Extent], fill_value: Value = 0, stride: Any = (), physical_layout: Any = ()
) -> Expr:
    return expand(node, tensor(1 if node.name.endswith("ones") else fill_value, node.dtype), shape)


@converts("new_full new_zeros new_ones new_empty new_empty_strided")
def new_full(node: Node, x: Expr, size: Sequence[Extent], fill_value: Value = 0, stride: Any = ()) -> Expr:
    return full(node, size, fill_value)


@converts("full_like zeros_like ones_like empty_like")
def full_like(node: Node, x: Expr, fill_value: Value = 0) -> Expr:
    return copy(node, x, value=1 if node.name == "ones_like" else fill_value)


@converts("scalar_tensor")
def scalar_tensor(node: Node, value: Value) -> Expr:
    return tensor(value, node.dtype)


def counting(length: Extent) -> Expr:
    """0, 1, 2, ... as int64."""
    return dynamic.positions(dynamic.shaped([length]), 0) if isinstance(length, Expr) else Iota(length)()


def extent(x: Expr, axis: int) -> Extent:
    return dynamic.size_of(x, axis) if x.tensor_type.shape[axis] is ANY else x.tensor_type.shape[axis]


@converts("arange")
def arange(node: Node, first: Value, end: Value | None = None, step: Value = 1) -> Expr:
    start, end = (0, first) if end is None else (first, end)
    dtype = "float64" if node.dtype in dtypes.FLOATS else "int64"
    start, stride = tensor(start, dtype), tensor(step, dtype)
    length: Extent = node.shape[0]
    if length is ANY:
        length = unary.Ceil()(tensor(tensor(end, dtype) - start, "float64") / tensor(step, "float64"))
    steps = counting(length)
    return tensor(steps, dtype) if first is end and step == 1 else start + tensor(steps, dtype) * stride


@converts("prims::iota")
def iota(node: Node, length: Extent, start: Value, step: Value, requires_grad: bool) -> Expr:
    return tensor(start, "int64") + counting(length) * tensor(step, "int64")


@converts("sym_size")
def size_of(node: Node, x: Expr, dim: int) -> Expr:
    return dynamic.size_of(x, dim)


@converts("cat")
def cat(node: Node, tensors: Sequence[Expr], dim: int) -> Expr:
    """An empty vector may stand among tensors of any rank."""
    parts = [tensor(part, node.dtype) for part in tensors if part.tensor_type.shape != (0,)] or tensors[:1]
    return parts[0] if len(parts) == 1 else slicing.concatenate(parts, dim)


@converts("stack")
def stack(node: Node, tensors: Sequence[Expr], dim: int) -> Expr:
    return slicing.stack([tensor(part, node.dtype) for part in tensors], dim)


def _range(x: Expr, axis: int, start: Size | None, end: Size | None, step: int, length: Size) -> tuple[Expr, Size]:
    """`x`, provided that the slice has the `length` that tracing found, and where that slice begins."""
    whole = x.tensor_type.shape[axis]
    cut = slicing.StridedSlice((start or 0,), (_TO_THE_END if end is None else end,), (step,))
    [(first, _, actual)] = cut.ranges((whole,))
    if isinstance(start, int) and start >= 0 and length != 0:  # Simpler, and no other unless it is past the end.
        first = start
    return at_least(at_least(x, actual, length), length, actual), first


def at_least(x: Expr, size: Size, least: Size) -> Expr:
    """`x`, for an operator that PyTorch checks only as it runs."""
    return x if ANY in (size, least) or dims.nonnegative(size - least) else Assume((size,), (least,))(x)


def narrow(x: Expr, axis: int, start: Size, length: Size) -> Expr:
    whole = x.tensor_type.shape[axis]
    if start == 0 and length == whole:
        return x
    if isinstance(whole, int) and isinstance(start + length, int):
        return slicing.slice_axis(x, axis, start, start + length)
    return slicing.Crop((start,), (start + length,), axes=(axis,))(x)


def _position(index: Extent, x: Expr, axis: int) -> Expr:
    """One end of a slice, by Python's rules."""
    given, length = tensor(index, "int64"), dynamic.size_of(x, axis)
    return binary.Where()(given < 0, binary.Maximum()(given + length, like(0, given)), binary.Minimum()(given, length))


@converts("slice")
def slice_(node: Node, x: Expr, dim: int, start: Extent | None, end: Extent | None, step: Extent) -> Expr:
    start, end, step = start or 0, _TO_THE_END if end is None else end, number(step, "step")
    if isinstance(start, Expr) or isinstance(end, Expr):
        first, last = _position(start, x, dim), _position(end, x, dim)
        count = binary.Maximum()(last - first + (step - 1), like(0, first)) / step
        return Take(dim, mode="fast")(x, first + counting(count) * step)
    whole, length = x.tensor_type.shape[dim], node.shape[dim]
    if step == 1 and ANY not in (whole, length) and length != 0:
        x, begin = _range(x, dim, start, end, 1, length)
        return narrow(x, dim, begin, length)
    return slicing.StridedSlice((start,), (end,), (step,), (dim,))(x)


@converts("select")
def select(node: Node, x: Expr, dim: int, index: Extent) -> Expr:
    whole = x.tensor_type.shape[dim]
    if not isinstance(index, int) or whole is ANY:
        return Take(dim, mode="fast")(x, tensor(index, "int64"))
    return Squeeze((dim,))(narrow(x, dim, index + whole if index < 0 else index, 1))


@converts("split split_with_sizes chunk")
def split(node: Node, x: Expr, dim: int, split_size: Any = 0, split_sizes: Any = (), chunks: int = 0) -> list[Expr]:
    parts, start = [], dims.product([0])
    for result in filter(None, node.results):
        if (length := result.shape[dim]) is ANY:
            raise UnsupportedError("the sizes of its parts depend on the values of the inputs")
        parts.append(narrow(x, dim, start, length))
        start += length
    return parts


@converts("unbind")
def unbind(node: Node, x: Expr, dim: int) -> list[Expr]:
    return [select(node, x, dim, position) for position in range(len(node.results))]


@converts("slice_scatter")
def slice_scatter(node: Node, x: Expr, src: Expr, dim: int, start: Extent | None, end: Any, step: Extent) -> Expr:
    axis, src = dim % x.tensor_type.rank, like(src, x)
    whole, count = x.tensor_type.shape[axis], src.tensor_type.shape[axis]
    if ANY in (whole, count):
        raise UnsupportedError("its sizes depend on the values of the inputs")
    if count == 0:
        return x
    x, first = _range(x, axis, size(start or 0, "start"), size(end, "end"), number(step, "step"), count)
    if step == 1:
        rest = first + count
        parts = [narrow(x, axis, 0, first), src, narrow(x, axis, rest, whole - rest)]
        return slicing.concatenate([part for part in parts if part.tensor_type.shape[axis] != 0], axis)
    offsets, stride = Iota(whole)() - tensor(first, "int64"), tensor(step, "int64")
    inside = binary.LogicalAnd()(offsets >= 0, offsets < tensor(count, "int64") * stride)
    hit = binary.LogicalAnd()(inside, binary.Equal()(offsets % stride, like(0, offsets)))
    along = replaced([1] * x.tensor_type.rank, axis, whole)
    return binary.Where()(reshape(hit, along), Take(axis)(src, offsets / stride), x)


@converts("flip")
def flip(node: Node, x: Expr, dims: Sequence[int]) -> Expr:
    for axis in dims if x.tensor_type.rank else ():
        x = slicing.Reverse(axis)(x)
    return x


@converts("constant_pad_nd pad")
def pad(node: Node, x: Expr, pad: Sequence[Extent], value: Value | None = 0, mode: str = "constant") -> Expr:
    amounts = [size(amount, "padding") for amount in pad]
    pairs = [*zip(amounts[::2], amounts[1::2], strict=True), *[(0, 0)] * (x.tensor_type.rank - len(pad) // 2)]
    for length, (before, after) in zip(x.tensor_type.shape[::-1], pairs, strict=True):
        x = at_least(x, length + dims.minimum(before, 0) + dims.minimum(after, 0), 0)
        if mode in ("reflect", "circular") and (before, after) != (0, 0):
            x = at_least(x, length, dims.maximum(before, after) + (mode == "reflect"))
    fill = like(0 if value is None else value, x)
    if mode == "circular" and any(isinstance(amount, int) and amount < 0 for amount in amounts):
        x = Pad(tuple((dims.minimum(a, 0), dims.minimum(b, 0)) for a, b in pairs[::-1]))(x, fill)
        pairs = [(dims.maximum(a, 0), dims.maximum(b, 0)) for a, b in pairs]
    return Pad(tuple(pairs[::-1]), _PAD_MODES[mode])(x, fill)


@converts(*(f"{kind}_pad{rank}d" for kind in ("reflection", "replication") for rank in (1, 2, 3)))
def pad_with_copies(node: Node, x: Expr, padding: Sequence[Extent]) -> Expr:
    return pad(node, x, padding, mode="reflect" if node.name.startswith("reflection") else "replicate")


def diagonals(rows: Extent, columns: Extent) -> Expr:
    """For each element of a matrix, how far it lies above the main diagonal."""
    return ExpandDims(0)(counting(columns)) - ExpandDims(1)(counting(rows))


@converts("tril triu")
def triangle(node: Node, x: Expr, diagonal: Value) -> Expr:
    distance, offset = diagonals(extent(x, -2), extent(x, -1)), tensor(diagonal, "int64")
    return binary.Where()(distance >= offset if node.name == "triu" else distance <= offset, x, like(0, x))


@converts("diagonal")
def diagonal(node: Node, x: Expr, offset: int, dim1: int, dim2: int) -> Expr:
    shape = x.tensor_type.shape
    a, b = dim1 % len(shape), dim2 % len(shape)
    last = transpose(x, [*(axis for axis in range(len(shape)) if axis not in (a, b)), a, b])
    first = tensor(offset if offset >= 0 else -offset * shape[b], "int64")
    positions = first + Iota(node.shape[-1])() * tensor(shape[b] + 1, "int64")
    return Take(-1, mode="fast")(reshape(last, (*node.shape[:-1], shape[a] * shape[b])), positions)


@converts("diagonal_scatter")
def diagonal_scatter(node: Node, x: Expr, src: Expr, offset: int, dim1: int, dim2: int) -> Expr:
    shape = x.tensor_type.shape
    if src.tensor_type.size == 0:
        return x
    a, b = dim1 % len(shape), dim2 % len(shape)
    rows, columns = ramp(shape[a], 0, 2, "int64"), ramp(shape[b], 1, 2, "int64")
    order = [*(axis for axis in range(len(shape)) if axis not in (a, b)), a, b]
    values = Take(-1)(like(src, x), rows if offset >= 0 else columns)
    return transpose(
        binary.Where()(binary.Equal()(rows + offset, columns), values, transpose(x, order)), inverse(order)
    )


@converts("unfold")
def unfold(node: Node, x: Expr, dimension: int, size: int, step: int) -> Expr:
    if not (rank := x.tensor_type.rank):
        return spread(x, node.shape)
    axis = dimension % rank
    x = at_least(x, x.tensor_type.shape[axis], size)
    windows = Take(axis)(x, ramp(node.shape[axis], 0, 2, "int64") * step + Iota(size)())
    return transpose(windows, [*range(axis + 1), *range(axis + 2, rank + 1), axis + 1])


@converts("as_strided")
def as_strided(node: Node, x: Expr, size: Any, stride: Sequence[Extent], storage_offset: Extent | None) -> Expr:
    """It reads memory, so the input must be all of its memory, in some order of the axes."""
    example = node.examples[0]
    order = example.dim_order() if example.ndim else ()
    if not example.permute(order).is_contiguous() or example.storage_offset() != 0:
        raise UnsupportedError("its input is a part of another tensor; call .clone() on it first")
    positions = tensor(storage_offset or 0, "int64")
    for axis, (length, step) in enumerate(zip(node.shape, stride, strict=True)):
        positions = positions + ramp(length, axis, len(stride), "int64") * tensor(step, "int64")
    return Take(mode="fast")(transpose(x, order), positions)

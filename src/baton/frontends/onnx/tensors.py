"""Converters for the ONNX operators that make, reshape and index tensors."""

import math
import operator
from collections.abc import Sequence
from functools import reduce
from itertools import accumulate, pairwise, zip_longest

import numpy as np

from baton.base import dims, dtypes
from baton.base.dims import Shape, Size, broadcast_shapes
from baton.base.dtypes import Array
from baton.base.errors import OpError
from baton.frontends.onnx.counting import whole
from baton.frontends.onnx.presuming import Presumed, positive_unless_empty
from baton.frontends.onnx.registry import Ints, Node, as_scalar, converts, like
from baton.frontends.onnx.values import Value
from baton.ir import Constant, Expr, TupleGetItem, const
from baton.ops import indexing, padding, slicing
from baton.ops.base import as_type, axes_of, axis_of, replaced
from baton.ops.binary import Equal, LogicalAnd, LogicalOr, Maximum, Where
from baton.ops.creation import Iota, from_sizes, size_value
from baton.ops.dynamic_shape import Arange
from baton.ops.dynamic_slicing import DynStridedSlice
from baton.ops.shape import BroadcastTo, ExpandDims, Reshape, Squeeze, Tile, Transpose, reshape


def _int64(sizes: Shape) -> Expr:
    return from_sizes(np.fromiter(sizes, object, len(sizes)), "int64")


@converts("Constant")
def constant(
    node: Node,
    *,
    value: Array | None = None,
    value_float: float | None = None,
    value_floats: tuple[float, ...] | None = None,
    value_int: int | None = None,
    value_ints: Ints | None = None,
    value_string: str | None = None,
    value_strings: tuple[bytes, ...] | None = None,
    sparse_value: Array | None = None,
) -> Value:
    options = (
        (value, None),
        (sparse_value, None),
        (value_float, "float32"),
        (value_floats, "float32"),
        (value_int, "int64"),
        (value_ints, "int64"),
        (value_string, "object"),
        (value_strings, "object"),
    )
    given = [np.asarray(data, dtype) for data, dtype in options if data is not None]
    if len(given) != 1:
        raise OpError("it must have exactly one value")
    return node.vocabulary.constant(given[0]) if given[0].dtype == object else Constant(given[0])


@converts("ConstantOfShape", since=9)
def constant_of_shape(node: Node, shape: Expr, *, value: Array | None = None) -> Expr:
    return BroadcastTo(node.extents(shape, "shape"))(const(0.0) if value is None else Constant(value.reshape(())))


@converts("Range", since=11)
def range_(node: Node, start: Expr, limit: Expr, delta: Expr) -> Expr:
    dtype, operands = start.tensor_type.dtype, (start, limit, delta)
    values, (first, last, step) = [node.static(x) for x in operands], (whole(node, x) for x in operands)
    if step == 0:
        raise OpError("delta is 0")
    if dtype in dtypes.FLOATS and all(value is not None for value in values):
        low, high, spacing = (value.item() for value in values)
        length: Size = max(math.ceil((high - low) / spacing), 0)
    elif first is not None and last is not None and isinstance(step, int):
        length = dims.maximum(dims.ceildiv(last - first if step > 0 else first - last, abs(step)), 0)
    else:
        return Arange(dtype=dtype)(start, limit, delta)
    return reshape(start, ()) + as_type(Iota(length)(), dtype) * reshape(delta, ())


@converts("Identity", containers=True)
def identity(node: Node, x: Value) -> Value:
    return x


@converts("Shape")
def shape_of(node: Node, x: Expr, *, start: int = 0, end: int | None = None) -> Expr:
    return _int64(x.tensor_type.shape[start:end])


@converts("Size")
def element_count(node: Node, x: Expr) -> Expr:
    return reshape(_int64((x.tensor_type.size,)), ())


@converts("Reshape")
def reshape_to(node: Node, x: Expr, shape: Expr, *, allowzero: int = 0) -> Expr:
    entries = node.entries(shape, "shape")
    if any(isinstance(size, Expr) for size in entries):
        entries = _resolved(x.tensor_type.shape, entries, allowzero=bool(allowzero))
    sizes = node.measured(entries)
    if any(isinstance(size, int) and size < -1 for size in sizes):  # Relay gives these meanings of its own.
        raise OpError(f"{dims.format_shape(sizes)} is not a shape")
    olds = zip_longest(entries, () if allowzero else x.tensor_type.shape[: len(sizes)], fillvalue=0)
    for axis, (size, old) in enumerate(olds):
        if isinstance(size, dims.Dim):
            sizes = replaced(sizes, axis, _symbolic_entry(node, x, size, old, beside_rest=-1 in sizes))
    return Reshape(sizes, bool(allowzero))(x)


def _symbolic_entry(node: Node, x: Expr, size: dims.Dim, old: Size, *, beside_rest: bool) -> Size:
    """At some sizes an entry of a new shape may be 0, which stands for the `old` size, or -1."""
    if size in x.tensor_type.shape or dims.nonnegative(size):
        if old // size * size == old:  # Then that is 0 too.
            return size
        if beside_rest and not node.naming.follows_from_inputs(size):
            return size + old * dims.is_negative(size - 1)
    node.naming.presume(x, size, dims.minimum(old, 1), Presumed.NOT_EMPTY)
    return size


def _resolved(old: Shape, entries: list[Size | Expr], *, allowzero: bool) -> list[Size | Expr]:
    """A new shape in which no entry that depends on data is -1, or a 0 that stands for the old size."""
    sizes = [as_scalar(size) for size in entries]
    for axis, size in enumerate(() if allowzero else old[: len(sizes)]):
        sizes[axis] = Where()(Equal()(sizes[axis], as_scalar(0)), size_value(size), sizes[axis])
    rest = size_value(dims.product(old)) / Maximum()(-reduce(operator.mul, sizes), as_scalar(1))
    return [
        Where()(Equal()(size, as_scalar(-1)), rest, size) if isinstance(entry, Expr) else entry
        for entry, size in zip(entries, sizes, strict=True)
    ]


@converts("Flatten")
def flatten(node: Node, x: Expr, *, axis: int = 1) -> Expr:
    shape = x.tensor_type.shape
    axis = axis if axis == len(shape) else axis_of(axis, len(shape))
    return reshape(x, (dims.product(shape[:axis]), dims.product(shape[axis:])))


@converts("Squeeze")
def squeeze(node: Node, x: Expr, listed: Expr | None = None, *, axes: Ints | None = None) -> Expr:
    """The axes are an attribute before opset 13, and an input since."""
    if not (axes := axes if listed is None else node.integers(listed, "axes")):
        axes = tuple(axis for axis, size in enumerate(x.tensor_type.shape) if size == 1)
        for size in x.tensor_type.shape:
            if not isinstance(size, int) and not dims.nonnegative(size - 2):
                node.naming.presume(x, size * (size - 2), 0, Presumed.NOT_ONE)
    return Squeeze(axes)(x)


@converts("Unsqueeze")
def unsqueeze(node: Node, x: Expr, listed: Expr | None = None, *, axes: Ints = ()) -> Expr:
    axes = axes if listed is None else node.integers(listed, "axes")
    for axis in sorted(axes_of(axes, x.tensor_type.rank + len(axes))):
        x = ExpandDims(axis)(x)
    return x


@converts("Transpose")
def transpose(node: Node, x: Expr, *, perm: Ints | None = None) -> Expr:
    return Transpose(perm)(x)


@converts("Expand", since=8)
def expand(node: Node, x: Expr, shape: Expr) -> Expr:
    return BroadcastTo(broadcast_shapes(x.tensor_type.shape, node.extents(shape, "shape")))(x)


@converts("Tile")
def tile(node: Node, x: Expr, repeats: Expr) -> Expr:
    counts = node.extents(repeats, "repeats")
    if len(counts) != x.tensor_type.rank:
        raise OpError(f"repeats has {len(counts)} values, and needs one count for each of {x.tensor_type.rank} axes")
    return Tile(counts)(x)


@converts("Concat")
def concat(node: Node, *parts: Expr, axis: int) -> Expr:
    return slicing.concatenate(parts, axis)


@converts("Split")
def split(
    node: Node, x: Expr, listed: Expr | None = None, *, axis: int = 0, split: Shape = (), num_outputs: int = 0
) -> list[Expr]:
    size, count = x.tensor_type.shape[axis_of(axis, x.tensor_type.rank)], len(node.outputs)
    lengths = split if listed is None else node.extents(listed, "split")
    if lengths and (len(lengths) != count or not dims.same(sum(lengths), size)):
        raise OpError(f"the parts {dims.format_shape(lengths)} are not {count} that add up to {size}")
    if num_outputs not in (0, count):
        raise OpError(f"num_outputs is {num_outputs}, and the node has {count} outputs")
    if any(isinstance(length, int) and length < 0 for length in lengths):
        raise OpError(f"one of the parts {dims.format_shape(lengths)} is negative")
    if lengths and sum(lengths) != size:  # A symbolic size: the reshape has the model check it on each run.
        x = reshape(x, replaced(x.tensor_type.shape, axis % x.tensor_type.rank, sum(lengths)))
    if not all(map(dims.nonnegative, lengths)):  # A cut that turned out negative would count from the end.
        return [slicing.Crop((a,), (b,), axes=(axis,))(x) for a, b in pairwise((0, *accumulate(lengths)))]
    cuts = tuple(accumulate((lengths or (dims.ceildiv(size, count),) * count)[:-1]))
    parts = slicing.Split(cuts if lengths or num_outputs else count, axis)(x)
    return [TupleGetItem(parts, number) for number in range(count)]


@converts("Slice")
def slice_by_attributes(node: Node, x: Expr, *, starts: Ints, ends: Ints, axes: Ints = ()) -> Expr:
    return slicing.StridedSlice(starts, ends, None, axes or tuple(range(len(starts))))(x)


@converts("Slice", since=10)
def slice_(node: Node, x: Expr, starts: Expr, ends: Expr, axes: Expr | None = None, steps: Expr | None = None) -> Expr:
    begin, end = node.entries(starts, "start"), node.entries(ends, "end")
    strides: Sequence[Size | Expr] = [1] * len(begin) if steps is None else node.entries(steps, "step")
    along = tuple(range(len(begin))) if axes is None else node.integers(axes, "axes")
    if not len(begin) == len(end) == len(strides) == len(along):
        raise OpError("starts, ends, axes and steps must have the same length")
    known, computed = [], []
    for axis, start, stop, step in zip(axes_of(along, x.tensor_type.rank), begin, end, strides, strict=True):
        if isinstance(start, Expr) or isinstance(stop, Expr) or not isinstance(step, int):
            computed.append((axis, as_scalar(start), as_scalar(stop), as_scalar(step)))
        elif step == 1 and any(_presumed_sign(node, index, x.tensor_type.shape[axis]) for index in (start, stop)):
            first, last = (_place(node, x, index, axis) for index in (start, stop))
            x = slicing.Crop((first,), (first + dims.maximum(last - first, 0),), axes=(axis,))(x)
        else:
            known.append((axis, start, stop, step))
    x = _known_slice(x, *zip(*known, strict=True)) if known else x
    return _computed_slice(x, *zip(*computed, strict=True)) if computed else x


def _presumed_sign(node: Node, index: Size, size: Size) -> int:
    """1 or -1 for an index, such as `n - 1` or `-n`, whose sign is in doubt only if an input is empty; otherwise 0.

    The exact length of such a slice would no longer be seen to equal `n`, which costs fusion and attention.
    """
    is_plain = index == size or slicing.from_start(index, size) in (index, index + size)
    if is_plain or not node.naming.follows_from_inputs(index):
        return 0
    return 1 if positive_unless_empty(index + 1) else -1 if positive_unless_empty(-index) else 0


def _place(node: Node, x: Expr, index: Size, axis: int) -> Size:
    """Where a forward slice begins or ends."""
    size = x.tensor_type.shape[axis]
    if not (sign := _presumed_sign(node, index, size)):
        return slicing.position(index, size, 1)
    node.naming.presume(x, sign * index, int(sign < 0), Presumed.NOT_EMPTY)
    return dims.minimum(index, size) if sign > 0 else dims.maximum(index + size, 0)


def _computed_slice(x: Expr, along: Ints, starts: Sequence[Expr], ends: Sequence[Expr], steps: Sequence[Expr]) -> Expr:
    """With the same two departures from Python's rules as `_known_slice`."""
    begin, end, strides = (slicing.stack(scalars) for scalars in (starts, ends, steps))
    first = _int64(tuple(-x.tensor_type.shape[axis] for axis in along))
    endless = LogicalOr()(Equal()(end, like(2**31 - 1, end)), Equal()(end, like(2**63 - 1, end)))
    end = Where()(LogicalAnd()(endless, strides < 0), first - 1, end)
    return DynStridedSlice(axes=along)(x, Maximum()(begin, first), end, strides)


def _known_slice(x: Expr, along: Ints, begin: Shape, end: Shape, strides: Ints) -> Expr:
    sizes = [x.tensor_type.shape[axis] for axis in along]
    begin = tuple(
        _backward_start(start, size) if step < 0 else start
        for start, step, size in zip(begin, strides, sizes, strict=True)
    )
    # Exporters write "to the end" as the largest integer in either direction, and onnxruntime reads it so.
    end = tuple(
        -(2**63) if step < 0 and stop in (2**31 - 1, 2**63 - 1) else stop
        for stop, step in zip(end, strides, strict=True)
    )
    return slicing.StridedSlice(begin, end, strides, along)(x)


def _backward_start(start: Size, size: Size) -> Size:
    """Going backwards, ONNX moves a start that lies before the axis to its first element, where Python leaves none."""
    if dims.nonnegative(start + 1):
        return start
    if isinstance(start, int) and slicing.is_endless(start):
        return 0
    return dims.maximum(slicing.from_start(start, size), 0)


@converts("Gather")
def gather(node: Node, x: Expr, indices: Expr, *, axis: int = 0) -> Expr:
    return indexing.Take(axis, mode="fast")(x, indices)


@converts("GatherElements", since=11)
def gather_elements(node: Node, x: Expr, indices: Expr, *, axis: int = 0) -> Expr:
    return indexing.Gather(axis)(x, indices)


@converts("Pad")
def pad_by_attributes(node: Node, x: Expr, *, pads: Ints, mode: str = "constant", value: float = 0) -> Expr:
    return pad(node, x, const(pads, "int64"), like(value, x), mode=mode)


@converts("Pad", since=11)
def pad(
    node: Node, x: Expr, pads: Expr, value: Expr | None = None, axes: Expr | None = None, *, mode: str = "constant"
) -> Expr:
    rank, entries = x.tensor_type.rank, node.entries(pads, "padding")
    along = range(rank) if axes is None else axes_of(node.integers(axes, "axes"), rank)
    if len(entries) != 2 * len(along):
        raise OpError(f"pads has {len(entries)} values, and needs two for each of {len(along)} axes")

    def paired(amounts: Shape) -> tuple[tuple[Size, Size], ...]:
        widths = dict(zip(along, zip(amounts, amounts[len(along) :], strict=False), strict=True))
        return tuple(widths.get(axis, (0, 0)) for axis in range(rank))

    def positive(amount: Size | Expr) -> Size | Expr:
        return Maximum()(amount, like(0, amount)) if isinstance(amount, Expr) else dims.maximum(amount, 0)

    fill = like(0, x) if value is None else reshape(value, ())
    if any(isinstance(amount, Expr) for amount in entries):  # A symbol has no sign, so each amount gets two.
        both = node.measured([*(positive(-amount) for amount in entries), *map(positive, entries)])
        cuts, widen = paired(both[: len(entries)]), padding.Pad(paired(both[len(entries) :]), mode)
        return _trimmed(widen(x, fill), cuts) if mode == "constant" else widen(_trimmed(x, cuts), fill)
    amounts = node.measured(entries)
    pairs = paired(amounts)
    if mode != "constant" and not all(map(dims.nonnegative, amounts)):
        # ONNX removes elements first, so that they are not repeated on the other side.
        x = padding.Pad(tuple((dims.minimum(a, 0), dims.minimum(b, 0)) for a, b in pairs))(x, fill)
        pairs = tuple((dims.maximum(a, 0), dims.maximum(b, 0)) for a, b in pairs)
    return padding.Pad(pairs, mode)(x, fill)


def _trimmed(x: Expr, cuts: Sequence[tuple[Size, Size]]) -> Expr:
    ends = tuple(size - after for size, (_, after) in zip(x.tensor_type.shape, cuts, strict=True))
    return slicing.Crop(tuple(before for before, _ in cuts), ends, axes=tuple(range(len(cuts))))(x)


@converts("Trilu", since=14)
def trilu(node: Node, x: Expr, k: Expr | None = None, *, upper: int = 1) -> Expr:
    *_, rows, columns = x.tensor_type.shape
    diagonal = Iota(columns)() - ExpandDims(1)(Iota(rows)())
    offset = like(0, diagonal) if k is None else reshape(k, ())
    return Where()(diagonal >= offset if upper else diagonal <= offset, x, like(0, x))

"""Converters for the ONNX operators on sequences and optionals."""

from collections.abc import Sequence
from itertools import accumulate

import onnx

from baton.base import dims
from baton.base.dims import ANY, Shape, Size
from baton.base.errors import OpenSizeError, OpError, UnsupportedError
from baton.frontends.onnx.reader import element_type
from baton.frontends.onnx.registry import Node, as_scalar, converts
from baton.frontends.onnx.values import (
    MOST_AXES,
    Absent,
    Listed,
    Maybe,
    Packed,
    Value,
    kind_of,
    mapped,
    merged_shapes,
    packed,
    tensor,
)
from baton.ir import Expr, const
from baton.ops.base import axis_of, replaced
from baton.ops.binary import Equal, LogicalAnd, Where
from baton.ops.creation import Iota, Zeros, size_value
from baton.ops.dynamic import entry, required
from baton.ops.indexing import Take
from baton.ops.ordering import SearchSorted
from baton.ops.reduction import All, Prod, Sum
from baton.ops.scan import CumSum
from baton.ops.shape import BroadcastTo, ExpandDims, Transpose, reshape
from baton.ops.slicing import Crop, concatenate, slice_axis, stack
from baton.ops.unary import Abs


def _sequence(value: Value) -> Listed | Packed:
    if not isinstance(value, Listed | Packed):
        raise OpError(f"its input must be a sequence, not {kind_of(value)}")
    return value


def _length(sequence: Listed | Packed) -> Size:
    return len(sequence.items) if isinstance(sequence, Listed) else sequence.table.tensor_type.shape[0]


def _position(node: Node, position: Value | None, length: Size, *, may_be_end: bool = False) -> int | Expr:
    """Counted from the start, and checked. By default, the last that there is."""
    last = length if may_be_end else length - 1
    index = last if position is None else node.entries(reshape(tensor(position, "position"), ()), "position")[0]
    if isinstance(index, int) and isinstance(length, int):
        if not -length <= index < length + may_be_end:
            raise OpError(f"position {index} is out of range for a sequence of {length}")
        return index + length * (index < 0)
    given = as_scalar(index)
    valid = LogicalAnd()(given >= size_value(-length), given <= size_value(last))
    given = required(given, valid, "position {} is out of range for its sequence")
    return Where()(given < 0, given + size_value(length), given)


def _counts(sequence: Packed) -> Expr:
    """How many elements each item has."""
    return Prod((1,))(Abs()(sequence.table))


def _offset(sequence: Packed, index: Expr) -> Expr:
    return Sum()(_counts(sequence) * (Iota(_length(sequence))() < index).astype("int64"))


def _item_shape(sequence: Packed) -> Shape:
    if len(sequence.shapes) != 1:
        raise UnsupportedError("the tensors of a sequence whose length depends on data must have one rank to be read")
    return next(iter(sequence.shapes))


def _shape_at(node: Node, sequence: Packed, index: Expr) -> Shape:
    row = Take(0, mode="fast")(sequence.table, index)
    return node.measured([entry(row, axis) if n is ANY else n for axis, n in enumerate(_item_shape(sequence))])


def _inserted(x: Expr, start: Expr, part: Expr) -> Expr:
    """`x` with `part` put in at `start` of the first axis."""
    old, added = x.tensor_type.shape[0], part.tensor_type.shape[0]
    place = Iota(old + added)()
    moved = Where()(place < start + size_value(added), place - start + size_value(old), place - size_value(added))
    return Take(0)(concatenate([x, part], 0), Where()(place < start, place, moved))


def _removed(x: Expr, start: Expr, count: Size) -> Expr:
    place = Iota(dims.maximum(x.tensor_type.shape[0] - count, 0))()
    return Take(0)(x, Where()(place < start, place, place + size_value(count)))


def _listed(items: Sequence[Expr], dtype: str) -> Listed:
    if other := next((item.tensor_type.dtype for item in items if item.tensor_type.dtype != dtype), None):
        raise OpError(f"a sequence of {dtype} cannot hold a tensor of {other}")
    return Listed(tuple(items), dtype)


@converts("SequenceEmpty", since=11)
def sequence_empty(node: Node, *, dtype: int = onnx.TensorProto.FLOAT) -> Value:
    return Listed((), element_type(dtype))


@converts("SequenceConstruct", since=11)
def sequence_construct(node: Node, *items: Expr) -> Value:
    return _listed(items, items[0].tensor_type.dtype)


@converts("SequenceLength", since=11, containers=True)
def sequence_length(node: Node, sequence: Value) -> Expr:
    return size_value(_length(_sequence(sequence)))


@converts("SequenceAt", since=11, containers=True)
def sequence_at(node: Node, value: Value, position: Value) -> Expr:
    sequence = _sequence(value)
    index = _position(node, position, _length(sequence))
    if isinstance(sequence, Listed) and isinstance(index, int):
        return sequence.items[index]
    sequence, index = packed(sequence), as_scalar(index)
    shape = _shape_at(node, sequence, index)
    size = dims.product(shape)
    start = _offset(sequence, index) if ANY in _item_shape(sequence) else index * size_value(size)
    return reshape(Take(0, mode="fast")(sequence.data, start + Iota(size)()), shape)


@converts("SequenceInsert", since=11, containers=True)
def sequence_insert(node: Node, value: Value, item: Value, position: Value | None = None) -> Value:
    sequence = _sequence(value)
    single = _listed([tensor(item, "item")], sequence.dtype)
    index = _position(node, position, _length(sequence), may_be_end=True)
    if isinstance(sequence, Listed) and isinstance(index, int):
        return Listed((*sequence.items[:index], *single.items, *sequence.items[index:]), sequence.dtype)
    old, new, index = packed(sequence), packed(single), as_scalar(index)
    shapes = merged_shapes([*old.shapes, *new.shapes])
    if position is None:
        return Packed(concatenate([old.data, new.data], 0), concatenate([old.table, new.table], 0), shapes)
    return Packed(_inserted(old.data, _offset(old, index), new.data), _inserted(old.table, index, new.table), shapes)


@converts("SequenceErase", since=11, containers=True)
def sequence_erase(node: Node, value: Value, position: Value | None = None) -> Value:
    sequence = _sequence(value)
    index = _position(node, position, _length(sequence))
    if isinstance(sequence, Listed) and isinstance(index, int):
        return Listed((*sequence.items[:index], *sequence.items[index + 1 :]), sequence.dtype)
    old, index = packed(sequence), as_scalar(index)
    [count] = node.measured([Take(0, mode="fast")(_counts(old), index)])
    return Packed(_removed(old.data, _offset(old, index), count), _removed(old.table, index, 1), old.shapes)


@converts("SplitToSequence", since=11)
def split_to_sequence(node: Node, x: Expr, split: Expr | None = None, *, axis: int = 0, keepdims: int = 1) -> Value:
    shape, dtype = x.tensor_type.shape, x.tensor_type.dtype
    size = shape[axis := axis_of(axis, len(shape))]
    if split is not None and split.tensor_type.rank:
        lengths = node.extents(split, "split")
        if not dims.same(sum(lengths), size) or not all(map(dims.nonnegative, lengths)):
            raise OpError(f"the parts {dims.format_shape(lengths)} do not add up to {size}")
        x = reshape(x, replaced(shape, axis, sum(lengths)))
    else:
        [each] = (1,) if split is None else node.integers(split, "split")
        if each <= 0:
            raise OpError(f"split is {each}, and must be positive")
        if not isinstance(size, int):
            return _unbound(x, axis, each, keeps_axis=split is not None or bool(keepdims))
        lengths = tuple(min(each, size - start) for start in range(0, size, each))
    ends = accumulate(lengths)
    parts = [Crop((end - length,), (end,), axes=(axis,))(x) for length, end in zip(lengths, ends, strict=True)]
    if split is None and not keepdims:
        return Listed(tuple(reshape(part, (*shape[:axis], *shape[axis + 1 :])) for part in parts), dtype)
    return Listed(tuple(parts), dtype)


def _unbound(x: Expr, axis: int, each: int, *, keeps_axis: bool) -> Packed:
    """The slices of `x` along an axis whose size is symbolic."""
    shape = x.tensor_type.shape
    if each != 1:
        raise OpenSizeError(f"it cuts an axis of size {shape[axis]} into parts of {each}")
    item = replaced(shape, axis, 1) if keeps_axis else (*shape[:axis], *shape[axis + 1 :])
    model = packed(Listed((Zeros(item, x.tensor_type.dtype)(),), x.tensor_type.dtype))
    data = reshape(Transpose((axis, *range(axis), *range(axis + 1, len(shape))))(x), [x.tensor_type.size])
    return Packed(data, BroadcastTo((shape[axis], MOST_AXES))(model.table), model.shapes)


@converts("ConcatFromSequence", since=11, containers=True)
def concat_from_sequence(node: Node, value: Value, *, axis: int, new_axis: int = 0) -> Expr:
    sequence = _sequence(value)
    if isinstance(sequence, Listed):
        if not sequence.items:
            raise OpError("its sequence is empty")
        return stack(sequence.items, axis) if new_axis else concatenate(sequence.items, axis)
    known, count = _item_shape(sequence), _length(sequence)
    axis = axis_of(axis, len(known) + bool(new_axis))
    ragged = not new_axis and known[axis] is ANY
    free = const([ragged and each == axis for each in range(MOST_AXES)])
    table = Where()(free, const(0, "int64"), sequence.table)
    fits = LogicalAnd()(All()(Equal()(table, slice_axis(table, 0, 0, 1))), size_value(count) > 0)
    first = required(const(0, "int64"), fits, "a sequence that is joined is empty, or its tensors' shapes do not fit")
    shape = _shape_at(node, sequence, first)
    before = dims.product(shape[:axis])
    if ragged:
        return _joined(node, sequence, shape, axis)
    size = dims.product(shape[axis:])
    places = reshape(Iota(count * before * size)() + first, (count, before, size))
    joined = Transpose((1, 0, 2))(Take(0)(sequence.data, places))
    return reshape(
        joined, (*shape[:axis], count, *shape[axis:]) if new_axis else replaced(shape, axis, count * shape[axis])
    )


def _joined(node: Node, sequence: Packed, shape: Shape, axis: int) -> Expr:
    """The items, which have `shape` but for their sizes on `axis`, joined along it."""
    lengths = Take(1)(sequence.table, const(axis, "int64"))
    [total] = node.measured([Sum()(lengths)])
    before, after = dims.product(shape[:axis]), dims.product(shape[axis + 1 :])
    ends, place = CumSum(0)(lengths), Iota(total)()
    owner = SearchSorted(right=True, dtype="int64")(ends, place)
    length = Take(0)(lengths, owner)
    start = Take(0)(ends, owner) - length
    line = start * size_value(before) + ExpandDims(1)(Iota(before)()) * length + (place - start)
    places = ExpandDims(2)(line) * size_value(after) + Iota(after)()
    return reshape(Take(0)(sequence.data, places), replaced(shape, axis, total))


@converts("Optional", since=15, containers=True)
def optional(node: Node, value: Value | None = None, *, type: onnx.TypeProto | None = None) -> Value:
    return Absent() if value is None else value


@converts("OptionalHasElement", since=15, containers=True)
def optional_has_element(node: Node, value: Value | None = None) -> Expr:
    return value.present if isinstance(value, Maybe) else const(value is not None and not isinstance(value, Absent))


@converts("OptionalGetElement", since=15, containers=True)
def optional_get_element(node: Node, value: Value) -> Value:
    if isinstance(value, Absent):
        raise OpError("its input is empty")
    if not isinstance(value, Maybe):
        return value
    # A check is made only if its result is used, so every element is chosen by it.
    checked = required(const(1, "int64"), value.present, "an optional is read while it is empty") > 0
    return mapped(value.content, lambda x: Where()(checked, x, const(0, x.tensor_type.dtype)))

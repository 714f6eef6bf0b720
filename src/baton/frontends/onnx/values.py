"""ONNX's values: tensors, sequences, optionals, strings and maps. All but the first exist only while importing."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from baton import ir
from baton.base.dims import ANY, Shape
from baton.base.dtypes import Array
from baton.base.errors import FormatError, OpenSizeError, OpError, UnsupportedError
from baton.ir import Expr
from baton.ops.creation import Zeros, from_sizes
from baton.ops.shape import Reshape, reshape
from baton.ops.slicing import concatenate

MOST_AXES = 8  # Of a tensor in a `Packed` sequence.


@dataclass(frozen=True)
class Listed:
    """A sequence whose length is known."""

    items: tuple[Expr, ...]
    dtype: str


@dataclass(frozen=True)
class Packed:
    """A sequence whose length depends on data."""

    data: Expr  # The elements of all the items, end to end.
    table: Expr  # A row for each item: its shape, filled up with -1.
    shapes: frozenset[Shape]  # What is known of the items' shapes: one for each rank that occurs.

    @property
    def dtype(self) -> str:
        return self.data.tensor_type.dtype


@dataclass(frozen=True)
class Absent:
    """An optional that is known to be empty. One that is known to be full is simply its content."""


@dataclass(frozen=True)
class Maybe:
    """An optional that may be either. If it is empty, `content` is a stand-in."""

    present: Expr
    content: Value


@dataclass(frozen=True)
class Text:
    """A tensor of strings."""

    codes: Expr  # Their places in the model's vocabulary.


@dataclass(frozen=True)
class Maps:
    """A sequence of maps that have the same keys."""

    rows: Expr
    keys: tuple[str | int, ...]


Value: TypeAlias = Expr | Listed | Packed | Absent | Maybe | Text | Maps


class RanksDifferError(OpenSizeError):
    """Where branches or iterations meet, a tensor has no one rank."""


class MisfitError(FormatError):
    """A node is well formed, and does not suit the values that it is given."""


def kind_of(value: Value) -> str:
    if isinstance(value, Text | Maps):
        return "strings" if isinstance(value, Text) else "a sequence of maps"
    return "a tensor" if isinstance(value, Expr) else "a sequence" if is_sequence(value) else "an optional"


def is_sequence(value: Value) -> bool:
    return isinstance(value, Listed | Packed)


def tensor(value: Value, role: str) -> Expr:
    if not isinstance(value, Expr):
        raise OpError(f"its {role} must be a tensor, not {kind_of(value)}")
    return value


def leaves(values: Iterable[Value]) -> Iterator[Expr]:
    for value in values:
        match value:
            case Expr():
                yield value
            case Listed():
                yield from value.items
            case Packed():
                yield from (value.data, value.table)
            case Maybe():
                yield from leaves((value.present, value.content))
            case Text(numbers) | Maps(numbers):
                yield numbers


def mapped(value: Value, leaf: Callable[[Expr], Expr], shape: Callable[[Shape], Shape] = tuple) -> Value:
    """`value` with other tensors, which are visited in the order of `leaves`."""
    match value:
        case Expr():
            return leaf(value)
        case Listed():
            return Listed(tuple(map(leaf, value.items)), value.dtype)
        case Packed():
            return Packed(leaf(value.data), leaf(value.table), frozenset(map(shape, value.shapes)))
        case Maybe():
            return Maybe(leaf(value.present), mapped(value.content, leaf, shape))
        case Text():
            return Text(leaf(value.codes))
        case Maps():
            return Maps(leaf(value.rows), value.keys)
    return value


def rebuilt(values: Iterable[Value], tensors: Iterable[Expr]) -> list[Value]:
    """The inverse of `leaves`: `values`, made of other tensors."""
    supply = iter(tensors)
    return [mapped(value, lambda _: next(supply)) for value in values]


def form(value: Value) -> Any:
    """All that is known of `value` when compiling, for comparing."""
    match value:
        case Listed():
            return Listed, *map(form, value.items)
        case Packed():
            return form(value.data), form(value.table), value.shapes
        case Maybe():
            return Maybe, form(value.content)
        case Text():
            return Text, form(value.codes)
        case Maps():
            return form(value.rows), value.keys
    return value.checked_type if isinstance(value, Expr) else value


def either_shape(a: Shape, b: Shape) -> Shape:
    return tuple(x if x == y else ANY for x, y in zip(a, b, strict=True))


def merged_shapes(shapes: Iterable[Shape]) -> frozenset[Shape]:
    by_rank: dict[int, Shape] = {}
    for shape in shapes:
        by_rank[len(shape)] = either_shape(shape, by_rank.get(len(shape), shape))
    return frozenset(by_rank.values())


def packed(sequence: Listed | Packed) -> Packed:
    if isinstance(sequence, Packed):
        return sequence
    shapes = [item.tensor_type.shape for item in sequence.items]
    table = np.full((len(shapes), MOST_AXES), -1, object)
    for row, shape in zip(table, shapes, strict=True):
        if len(shape) > MOST_AXES:
            raise UnsupportedError(f"a sequence of unknown length may hold tensors of at most {MOST_AXES} axes")
        for axis, size in enumerate(shape):
            row[axis] = size
    flat = [
        Reshape((-1,))(item) if ANY in item.tensor_type.shape else reshape(item, [item.tensor_type.size])
        for item in sequence.items
    ]
    data = concatenate(flat, 0) if flat else Zeros((0,), sequence.dtype)()
    return Packed(data, from_sizes(table, "int64"), merged_shapes(shapes))


def aligned(a: Value, b: Value) -> tuple[Value, Value]:
    """The same two values, made of equally many tensors, which differ in nothing but their sizes."""
    if isinstance(a, Expr) and isinstance(b, Expr):
        if a.tensor_type.dtype != b.tensor_type.dtype:
            raise OpError(f"a value is either {a.tensor_type} or {b.tensor_type}")
        if a.tensor_type.rank != b.tensor_type.rank:
            raise RanksDifferError(f"a value is either {a.tensor_type} or {b.tensor_type}, and needs one rank")
        return a, b
    if isinstance(a, Listed | Packed) and isinstance(b, Listed | Packed):
        if a.dtype != b.dtype:
            raise OpError(f"a sequence holds either {a.dtype} or {b.dtype}")
        if isinstance(a, Listed) and isinstance(b, Listed) and _ranks(a.items) == _ranks(b.items):
            return a, b
        a, b = packed(a), packed(b)
        shapes = merged_shapes([*a.shapes, *b.shapes])
        return replace(a, shapes=shapes), replace(b, shapes=shapes)
    if isinstance(a, Text) and isinstance(b, Text):
        aligned(a.codes, b.codes)
        return a, b
    if isinstance(a, Maps) or isinstance(b, Maps):
        raise UnsupportedError("a sequence of maps cannot come out of a branch or a loop")
    if isinstance(a, Absent) and isinstance(b, Absent):
        return a, b
    if not isinstance(a, Absent | Maybe) and not isinstance(b, Absent | Maybe):
        raise OpError(f"a value is either {kind_of(a)} or {kind_of(b)}")
    first, second = _as_maybe(a, b), _as_maybe(b, a)
    contents = aligned(first.content, second.content)
    return Maybe(first.present, contents[0]), Maybe(second.present, contents[1])


def _ranks(items: Sequence[Expr]) -> list[int]:
    return [item.tensor_type.rank for item in items]


def _as_maybe(value: Value, other: Value) -> Maybe:
    if not isinstance(value, Absent):
        return value if isinstance(value, Maybe) else Maybe(ir.const(True), value)

    def blank(like: Expr) -> Expr:
        return Zeros(tuple(n if isinstance(n, int) else 0 for n in like.tensor_type.shape), like.tensor_type.dtype)()

    return Maybe(ir.const(False), mapped(other.content if isinstance(other, Maybe) else other, blank))


def to_python(value: Value, arrays: Iterator[Array]) -> Any:
    """An array, a list of them or None, given the arrays that the `leaves` of `value` turned out to be."""
    match value:
        case Expr() | Text() | Maps():
            return next(arrays)
        case Listed():
            return [next(arrays) for _ in value.items]
        case Packed():
            data, table = next(arrays), next(arrays)
            parts = np.split(data, np.cumsum(np.abs(table).prod(axis=1)))
            return [part.reshape(row[row >= 0]) for part, row in zip(parts, table, strict=False)]
        case Maybe():
            present, content = next(arrays), to_python(value.content, arrays)
            return content if present else None
    return None

"""The values of Relay programs, inside an executor and outside.

Inside, a tensor is a NumPy array and a tuple is a Python tuple; the rest are `Constructed`, `Cell` and each executor's
own closures. Outside, they are the objects that Relay's users know.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from baton.base import dtypes
from baton.base.errors import InputError
from baton.runtime.artifact import TensorSpec
from baton.runtime.inputs import gather
from baton.runtime.ndarray import NDArray

Layout: TypeAlias = "str | tuple[Layout, ...] | None"  # The element types of a tensor or tuple; None for anything.


@dataclass(eq=False, slots=True)
class Cell:
    value: Any


@dataclass(eq=False, slots=True, repr=False)
class Constructed:
    tag: int
    fields: tuple[Any, ...]


class ADT:
    """A tuple, whose tag is 0, or what a constructor made."""

    def __init__(self, tag: int, fields: Iterable[Any]) -> None:
        self.tag, self.fields = tag, list(fields)

    def __getitem__(self, index: int | slice) -> Any:
        return self.fields[index]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.fields)

    def __len__(self) -> int:
        return len(self.fields)

    def __repr__(self) -> str:
        return f"<ADT with tag {self.tag} and {len(self.fields)} fields>"


class ConstructorValue:
    """What a constructor made, as the interpreter returns it."""

    def __init__(self, tag: int, fields: Iterable[Any], constructor: Any = None) -> None:
        self.tag, self.fields, self.constructor = tag, list(fields), constructor


class RefValue:
    """A reference. A program that is given one writes to it in place."""

    def __init__(self, value: Any) -> None:
        self._cell = value if isinstance(value, Cell) else Cell(from_public(value))

    @property
    def value(self) -> Any:
        return to_public(self._cell.value)


def tuple_object(fields: Iterable[Any] | None = None) -> ADT:
    return ADT(0, fields or ())


def to_public(
    value: Any, construct: Callable[[int, list[Any]], Any] = ADT, other: Callable[[Any], Any] | None = None
) -> Any:
    """`construct` makes a data type's value from its tag and fields, and `other` converts a closure."""

    def convert(item: Any, fields: list[Any]) -> Any:
        match item:
            case np.ndarray():
                return NDArray(item)
            case tuple():
                return ADT(0, fields)
            case Constructed():
                return construct(item.tag, fields)
            case Cell():
                return RefValue(item)
        return other(item) if other else item

    return _fold(value, _parts, convert)


def map_tensors(value: Any, change: Callable[[Any], Any]) -> Any:
    """An internal value, with `change` applied to the tensors in its tuples and data types."""

    def convert(item: Any, fields: list[Any]) -> Any:
        if isinstance(item, Constructed):
            return Constructed(item.tag, tuple(fields))
        return change(item) if isinstance(item, np.ndarray) else tuple(fields) if isinstance(item, tuple) else item

    return _fold(value, _parts, convert)


def leaves(value: Any) -> list[Any]:
    """What nested tuples hold, from left to right."""
    return [leaf for field in value for leaf in leaves(field)] if isinstance(value, tuple) else [value]


def _parts(item: Any) -> Sequence[Any]:
    return item if isinstance(item, tuple) else item.fields if isinstance(item, Constructed) else ()


def from_public(value: Any, layout: Layout = None, name: str = "value") -> Any:
    """Tensors are converted to the element types of `layout`. Their shapes are left for their users to check."""
    if isinstance(layout, str):
        tensor = value.data if isinstance(getattr(value, "data", None), NDArray) else value  # A constant will do.
        return gather([TensorSpec(name, (), layout)], {name: tensor})[0]
    if layout is None:
        return _fold(value, _public_parts, _internal)
    if not isinstance(value, tuple | list | ADT) or len(value) != len(layout):
        found = f"has {len(value)}" if isinstance(value, tuple | list | ADT) else f"is a {type(value).__name__}"
        raise InputError(f"input {name!r} should be a tuple of {len(layout)} fields, and {found}")
    return tuple(
        from_public(field, part, f"{name}.{i}") for i, (field, part) in enumerate(zip(value, layout, strict=True))
    )


def _public_parts(item: Any) -> Sequence[Any]:
    return item.fields if isinstance(item, ADT | ConstructorValue) else item if isinstance(item, tuple | list) else ()


def _internal(item: Any, fields: list[Any]) -> Any:
    match item:
        case ADT() | ConstructorValue() if item.tag:
            return Constructed(item.tag, tuple(fields))
        case ADT() | tuple() | list():
            return tuple(fields)
        case RefValue():
            return item._cell
        case NDArray() | np.ndarray() | np.generic():
            return from_public(item, dtypes.name_of(item.dtype))
        case bool() | int() | float():
            dtype = "bool" if isinstance(item, bool) else "int32" if isinstance(item, int) else "float32"
            return from_public(item, dtype)
    constant = getattr(item, "data", None)
    return np.asarray(constant) if isinstance(constant, NDArray) else getattr(item, "_closure", item)


def _fold(root: Any, parts: Callable[[Any], Sequence[Any]], convert: Callable[[Any, list[Any]], Any]) -> Any:
    """Convert from the leaves up, without recursion: a list is as deep as it is long."""
    done: dict[int, Any] = {}
    stack = [root]
    while stack:
        item = stack[-1]
        if waiting := [part for part in parts(item) if id(part) not in done]:
            stack += waiting
        elif id(stack.pop()) not in done:
            done[id(item)] = convert(item, [done[id(part)] for part in parts(item)])
    return done[id(root)]

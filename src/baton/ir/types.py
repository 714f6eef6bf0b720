"""Types. They compare by structure, except for variables, which are only ever equal to themselves."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

from numpy.typing import DTypeLike

from baton.base import dims, dtypes, limits
from baton.base.dims import Dim, Shape, Size
from baton.base.errors import OpenSizeError, TypeCheckError
from baton.ir.node import Serializable


class TypeKind(IntEnum):
    Type = 0
    ShapeVar = 1
    BaseType = 2
    Constraint = 4
    AdtHandle = 5
    TypeData = 6


class Type(Serializable):
    _extent = 0, 1  # How deeply it nests, and how many parts it has when written out.

    @property
    def children(self) -> Sequence[Type]:
        return ()

    def with_children(self, children: Sequence[Type]) -> Type:
        return self

    def map(self, change: Callable[[Type], Type]) -> Type:
        """The same kind of type, with `change` applied to each child."""
        children = [change(child) for child in self.children]
        return self if all(map(operator.is_, children, self.children)) else self.with_children(children)

    def substitute(self, replacements: Mapping[Type, Type]) -> Type:
        return replacements.get(self, self) if not self.children else self.map(lambda t: t.substitute(replacements))

    @property
    def is_complete(self) -> bool:
        return all(child.is_complete for child in self.children)

    def __repr__(self) -> str:
        return str(self)


def _set(target: Type, **fields: Any) -> None:
    """Give a type its parts. Every walk over a type recurses, and relies on these limits."""
    vars(target).update(fields)
    if extents := [getattr(child, "_extent", Type._extent) for child in target.children]:
        depths, counts = zip(*extents, strict=True)
        depth, parts = vars(target)["_extent"] = max(depths) + 1, sum(counts) + 1
        limits.check_nesting(depth, "a type")
        limits.check_parts(parts)


@dataclass(frozen=True, init=False, repr=False)
class TensorType(Type):
    shape: Shape
    dtype: str

    def __init__(self, shape: Iterable[Size], dtype: DTypeLike = "float32") -> None:
        try:
            sizes = tuple(size if isinstance(size, Dim) else dims.immediate(operator.index(size)) for size in shape)
            name = dtypes.name_of(dtype)
        except TypeError as error:
            raise TypeCheckError(f"no tensor has shape {shape!r} and element type {dtype!r}: {error}") from error
        dtypes.to_numpy(name)
        if any(isinstance(size, int) and size < 0 for size in sizes):
            raise TypeCheckError(f"a tensor cannot have the shape {dims.format_shape(sizes)}: a size is negative")
        limits.check_rank(len(sizes))
        vars(self).update(shape=sizes, dtype=name)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Size:
        return dims.product(self.shape)

    @property
    def bytes(self) -> Size:
        return self.size * dtypes.itemsize(self.dtype)

    @property
    def concrete_shape(self) -> tuple[int, ...]:
        if any(isinstance(size, Dim) for size in self.shape):
            raise OpenSizeError(f"the shape {dims.format_shape(self.shape)} is not known until the model runs")
        return tuple(int(dims.evaluate(size, {})) for size in self.shape)

    def __str__(self) -> str:
        return f"Tensor[({', '.join(map(str, self.shape))}), {self.dtype}]" if self.shape else self.dtype


@dataclass(frozen=True, init=False, repr=False)
class TupleType(Type):
    fields: tuple[Type, ...]

    def __init__(self, fields: Iterable[Type]) -> None:
        _set(self, fields=tuple(fields))

    @property
    def children(self) -> Sequence[Type]:
        return self.fields

    def with_children(self, children: Sequence[Type]) -> Type:
        return TupleType(children)

    def __str__(self) -> str:
        return f"({', '.join(map(str, self.fields))}{',' if len(self.fields) == 1 else ''})"


@dataclass(frozen=True, eq=False, repr=False)
class TypeVar(Type):
    """A type parameter of a function or a data type."""

    name_hint: str
    kind: TypeKind = TypeKind.Type

    def __str__(self) -> str:
        return self.name_hint


@dataclass(frozen=True, eq=False, repr=False)
class GlobalTypeVar(Type):
    """The name of a data type. Calling it supplies the type's arguments."""

    name_hint: str
    kind: TypeKind = TypeKind.AdtHandle

    def __call__(self, *args: Type) -> TypeCall:
        return TypeCall(self, args)

    def __str__(self) -> str:
        return self.name_hint


@dataclass(frozen=True, eq=False, repr=False)
class IncompleteType(Type):
    """A hole for inference to fill."""

    kind: TypeKind = TypeKind.Type

    @property
    def is_complete(self) -> bool:
        return False

    def __str__(self) -> str:
        return "_"


@dataclass(frozen=True, init=False, eq=False, repr=False)
class FuncType(Type):
    arg_types: tuple[Type, ...]
    ret_type: Type
    type_params: tuple[TypeVar, ...]
    type_constraints: tuple[Type, ...]  # Carried for Relay's sake; inference does not read them.

    def __init__(
        self,
        arg_types: Iterable[Type],
        ret_type: Type,
        type_params: Iterable[TypeVar] | None = None,
        type_constraints: Iterable[Type] | None = None,
    ) -> None:
        _set(self, arg_types=tuple(arg_types), ret_type=ret_type, type_params=tuple(type_params or ()))
        vars(self).update(type_constraints=tuple(type_constraints or ()))

    @property
    def children(self) -> Sequence[Type]:
        return (*self.arg_types, self.ret_type)

    def with_children(self, children: Sequence[Type]) -> Type:
        return FuncType(children[:-1], children[-1], self.type_params, self.type_constraints)

    def instantiate(self, type_args: Sequence[Type]) -> FuncType:
        replacements: dict[Type, Type] = dict(zip(self.type_params, type_args, strict=True))
        return FuncType([t.substitute(replacements) for t in self.arg_types], self.ret_type.substitute(replacements))

    def __eq__(self, other: object) -> bool:
        """The names of type parameters do not matter."""
        if not isinstance(other, FuncType) or [p.kind for p in self.type_params] != [p.kind for p in other.type_params]:
            return False
        names: dict[Type, Type] = dict(zip(other.type_params, self.type_params, strict=True))
        return self.children == other.instantiate(self.type_params).children and self.type_constraints == tuple(
            constraint.substitute(names) for constraint in other.type_constraints
        )

    def __hash__(self) -> int:
        return hash((len(self.arg_types), len(self.type_params)))

    def __str__(self) -> str:
        params = f"[{', '.join(map(str, self.type_params))}]" if self.type_params else ""
        return f"fn {params}({', '.join(map(str, self.arg_types))}) -> {self.ret_type}"


@dataclass(frozen=True, repr=False)
class RefType(Type):
    value: Type

    def __post_init__(self) -> None:
        _set(self)

    @property
    def children(self) -> Sequence[Type]:
        return (self.value,)

    def with_children(self, children: Sequence[Type]) -> Type:
        return RefType(*children)

    def __str__(self) -> str:
        return f"ref({self.value})"


@dataclass(frozen=True, init=False, repr=False)
class TypeCall(Type):
    """A data type with its arguments, such as `List[int32]`."""

    func: Type
    args: tuple[Type, ...]

    def __init__(self, func: Type, args: Iterable[Type]) -> None:
        _set(self, func=func, args=tuple(args))

    @property
    def children(self) -> Sequence[Type]:
        return (self.func, *self.args)

    def with_children(self, children: Sequence[Type]) -> Type:
        return TypeCall(children[0], children[1:])

    def __str__(self) -> str:
        return f"{self.func}[{', '.join(map(str, self.args))}]"


def is_data(type_: Type) -> bool:
    """Whether it is a tensor, or a tuple that holds nothing else at any depth."""
    return isinstance(type_, TensorType) or (isinstance(type_, TupleType) and all(map(is_data, type_.fields)))


def describe(type_: Type) -> str:
    """A type as error messages show it."""
    if isinstance(type_, TupleType):
        return f"({', '.join(map(describe, type_.fields))})"
    return f"{type_.dtype}{dims.format_shape(type_.shape)}" if isinstance(type_, TensorType) else str(type_)

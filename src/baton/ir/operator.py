"""Defining an operator: one class, whose fields are its attributes and whose methods are its rules."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from enum import IntEnum
from typing import Any, ClassVar, Self, TypeVar, dataclass_transform

import numpy as np

from baton.base import dims
from baton.base.dims import Dim, Size, Symbol
from baton.base.errors import BatonError, OpError, TypeCheckError
from baton.ir.expr import Call, Expr, Op, Tuple
from baton.ir.node import Node
from baton.ir.types import TensorType, TupleType, Type, describe


class Fusion(IntEnum):
    """How an operator's result depends on its inputs, which decides what it can share a kernel with."""

    ELEMWISE = 0  # Each element comes from the same position of the input.
    BROADCAST = 1  # Likewise, after broadcasting.
    INJECTIVE = 2  # Each element comes from some position.
    COMM_REDUCE = 3
    OUT_ELEMWISE_FUSABLE = 4  # Heavy work, such as a convolution, that elementwise operators may follow.
    TUPLE = 7
    OPAQUE = 8


@dataclass_transform(frozen_default=True)
class Attrs(Node):
    """An operator with its attributes; calling it builds a `Call`, whose `attrs` it becomes."""

    op: ClassVar[Op]
    is_built_in: ClassVar[bool] = True  # If not, a Relay program declared it, and its rules are the user's own.
    __dataclass_fields__: ClassVar[dict[str, Any]]
    inputs: ClassVar[dict[str, type[Type]]]  # Their names and kinds, read from the signature of `infer`.

    def __init_subclass__(cls) -> None:
        # The methods that a dataclass generates would be most of what an operator costs to import.
        if cls.__annotations__ or len(cls.__bases__) > 1 or not dataclasses.is_dataclass(cls):
            dataclasses.dataclass(eq=False, repr=False)(cls)

    def __setattr__(self, name: str, value: object) -> None:
        if name in vars(self) or name not in self.__dataclass_fields__:
            raise dataclasses.FrozenInstanceError(f"cannot assign to field {name!r}")
        vars(self)[name] = value

    def __eq__(self, other: object) -> bool:
        return vars(self) == vars(other) if type(other) is type(self) else NotImplemented

    def __hash__(self) -> int:
        return hash(tuple(vars(self).values()))

    def __repr__(self) -> str:
        return f"{type(self).__qualname__}({', '.join(f'{name}={value!r}' for name, value in vars(self).items())})"

    def __post_init__(self) -> None:
        fields = vars(self)
        fields.update({name: _freeze(value) for name, value in fields.items()})
        fields.update({name: _freeze(value) for name, value in self.normalize().items()})

    @classmethod
    def adopt(cls, attrs: Any) -> Self:
        """An instance with the fields that it finds in `attrs`, a mapping or another operator's attributes."""
        given = {} if attrs is None else dict(attrs)
        fields = dataclasses.fields(cls)
        if missing := [f.name for f in fields if f.default is dataclasses.MISSING and f.name not in given]:
            raise TypeCheckError(f"{cls.op.name} needs the attribute {missing[0]}")
        return cls(**{field.name: given[field.name] for field in fields if field.name in given})

    def normalize(self) -> Mapping[str, Any]:
        """The fields that have several spellings, in the one spelling that the rules expect."""
        return {}

    def infer(self, *args: Any, **kwargs: Any) -> Any:
        """The result's type, given those of the inputs. Raises OpError if they do not suit."""
        raise NotImplementedError

    def parameter_types(self, data: TensorType) -> Sequence[Type]:
        """The types of the inputs after the first, where the first and the attributes decide them."""
        return ()

    def check(self, *types: Type) -> Type:
        if len(types) != len(self.inputs):
            raise OpError(f"it takes {len(self.inputs)} inputs ({', '.join(self.inputs)}), and was given {len(types)}")
        for (name, kind), type_ in zip(self.inputs.items(), types, strict=True):
            if not isinstance(type_, kind):
                raise OpError(f"{name} must be a {'tuple' if kind is TupleType else 'tensor'}, not {describe(type_)}")
        try:
            result: Type = self.infer(*types)
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            if isinstance(error, BatonError) or not self.is_built_in:
                raise
            raise OpError(f"an attribute has a value of the wrong kind ({error})") from error
        return result

    def __call__(self, *args: Expr) -> Call:
        return Call(self.op, args, self)

    def replace(self, **changes: Any) -> Self:
        return type(self)(**(vars(self) | changes))

    def keys(self) -> list[str]:
        return list(vars(self))

    def __getitem__(self, name: str) -> Any:
        return vars(self)[name]

    get_int = get_str = __getitem__  # As in Relay they convert nothing, and programs count on it.

    def get_int_tuple(self, key: str) -> tuple[int, ...]:
        return tuple(map(int, self[key]))

    def explicit(self) -> dict[str, Any]:
        """The fields that differ from their defaults."""
        fields = dataclasses.fields(self)
        return {field.name: self[field.name] for field in fields if self[field.name] != field.default}

    def symbols(self) -> set[Symbol]:
        return {symbol for size in _sizes(tuple(vars(self).values())) for symbol in size.symbols}

    def substitute(self, values: Mapping[Symbol, Size]) -> Self:
        if not self.symbols():
            return self
        return self.replace(**{name: _substitute(value, values) for name, value in vars(self).items()})


class _Items(tuple[Any, ...]):
    """A sequence among the attributes. It prints as a list, as Relay's do."""

    def __str__(self) -> str:
        return str(list(self))


def _freeze(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if type(value) is int:
        return dims.immediate(value)
    return _Items(map(_freeze, value)) if isinstance(value, list | tuple | range) else value


def _sizes(value: Any) -> Iterator[Dim]:
    if isinstance(value, Dim):
        yield value
    elif isinstance(value, tuple):
        for item in value:
            yield from _sizes(item)


def _substitute(value: Any, values: Mapping[Symbol, Size]) -> Any:
    if isinstance(value, tuple):
        return tuple(_substitute(item, values) for item in value)
    return dims.substitute(value, values) if isinstance(value, Dim) else value


Definition = TypeVar("Definition", bound=type[Attrs])


def operator(name: str, fusion: Fusion | None = None, order: str = "") -> Callable[[Definition], Definition]:
    """Register a class as the operator `name`. Without `fusion`, it has that of the class's `fusion` attribute.

    Its builder takes the inputs and then the attributes, unless `order` names the leading parameters.
    """

    def register(definition: Definition) -> Definition:
        if name in Op.registry:
            raise BatonError(f"there is already an operator named {name!r}")
        kinds = {"TensorType": TensorType, "TupleType": TupleType}
        parameters = list(inspect.signature(definition.infer).parameters.values())[1:]
        definition.inputs = {
            p.name: kinds.get(getattr(p.annotation, "__name__", p.annotation), Type)
            for p in parameters
            if p.kind is p.POSITIONAL_OR_KEYWORD
        }
        kind = getattr(definition, "fusion", Fusion.OPAQUE) if fusion is None else fusion
        definition.op = Op.registry[name] = Op(name, definition, kind, _builder(name, definition, order.split()))
        return definition

    return register


def _builder(name: str, definition: type[Attrs], order: list[str]) -> Callable[..., Expr]:
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    defaults = {p.name: p.default for p in inspect.signature(definition).parameters.values()}
    names = dict.fromkeys([*order, *definition.inputs, *defaults])
    signature = inspect.Signature(
        [inspect.Parameter(name, kind, default=defaults.get(name, inspect.Parameter.empty)) for name in names]
    )

    def build(*args: Any, **kwargs: Any) -> Expr:
        try:
            given = signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            raise TypeError(f"{name}: {error}") from None
        given = {key: value for key, value in given.items() if value is not None or defaults.get(key) != ""}
        inputs = [given.pop(key) for key in definition.inputs]
        return definition(**given)(*(Tuple(x) if isinstance(x, list | tuple) else x for x in inputs))

    build.__name__ = build.__qualname__ = name.rpartition(".")[2]
    build.__doc__ = definition.__doc__
    build.__signature__ = signature  # type: ignore[attr-defined]
    return build

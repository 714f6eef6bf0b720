"""Converters: one function for each ONNX operator and range of opsets.

A converter takes the `Node`, then the inputs in order (None where one is omitted), then the attributes by keyword.
So an attribute that it does not name is refused, never ignored. It never meets `Any`: a size that depends
on data is a symbol by then.
"""

import inspect
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Protocol, TypeVar

import numpy as np

from baton.base import dims, dtypes
from baton.base.dims import Shape, Size
from baton.base.dtypes import Array
from baton.base.errors import OpenSizeError, OpError
from baton.frontends import refusal
from baton.frontends.onnx.naming import Naming
from baton.frontends.onnx.text import Vocabulary
from baton.frontends.onnx.values import Value
from baton.ir import Call, Expr, TensorType, Tuple, const
from baton.ops.base import as_type, require_scalars
from baton.ops.creation import size_value
from baton.ops.dynamic import entry, positions, shaped
from baton.ops.interpreter import StaticValues, known_value
from baton.ops.shape import ExpandDims, Reshape, Squeeze, reshape
from baton.ops.slicing import Concatenate

Converter = Callable[..., Value | Sequence[Value]]
Ints = tuple[int, ...]  # An attribute that lists integers.
VaryingAxes = set[tuple[int, int]]  # Of a loop's state: the number of a tensor, and one of its axes.
Function = TypeVar("Function", bound=Converter)

OLDEST_OPSET = 7
CONVERTERS: defaultdict[str, dict[int, Converter]] = defaultdict(dict)
TAKE_CONTAINERS: set[Converter] = set()
_MORE_ATTRIBUTES: dict[Converter, Collection[str]] = {}
DEFAULT_DOMAINS = ("", "ai.onnx")


def full_name(op_type: str, domain: str) -> str:
    return op_type if domain in DEFAULT_DOMAINS else f"{domain}.{op_type}"


def converts(
    *op_types: str,
    since: int | None = None,
    domain: str = "",
    containers: bool = False,
    attributes: Collection[str] = (),
) -> Callable[[Function], Function]:
    """`since` is a version of `domain`, by default the oldest. `containers` admits sequences and optionals.

    `attributes` are those that the converter takes with `**`.
    """

    def register(function: Function) -> Function:
        for op_type in op_types:
            CONVERTERS[full_name(op_type, domain)][since or (1 if domain else OLDEST_OPSET)] = function
        _MORE_ATTRIBUTES[function] = attributes
        if containers:
            TAKE_CONTAINERS.add(function)
        return function

    return register


@cache
def attributes_of(converter: Converter) -> frozenset[str]:
    return frozenset({*inspect.getfullargspec(converter).kwonlyargs, *_MORE_ATTRIBUTES[converter]})


def converter_for(op_type: str, opset: int, domain: str = "") -> Converter | None:
    versions = CONVERTERS.get(full_name(op_type, domain), {})
    return versions.get(max((since for since in versions if since <= opset), default=0))


class Subgraph(Protocol):
    """An attribute that holds a graph. Each call converts it anew."""

    @property
    def captured(self) -> list[Value]:
        """What it reads from the graphs around it."""

    @property
    def nodes(self) -> int: ...

    @property
    def varying(self) -> VaryingAxes:
        """For `control.repeat`. It lasts from one conversion of the node to the next."""

    def declared(self, position: int) -> TensorType | None:
        """The type that it declares for that output, with 0 for each open size."""

    def passes_on(self, given: int, returned: int) -> bool:
        """Whether that output is just that input."""

    def shaped_as(self, position: int, scalar: Expr) -> Expr:
        """`scalar`, with as many axes as that input is declared to have."""

    def __call__(self, *inputs: Value) -> list[Value]: ...


@dataclass(frozen=True)
class Node:
    op_type: str
    outputs: Sequence[str]  # An omitted output's name is empty.
    known: StaticValues
    operands: StaticValues  # Knows more if the caller compiles for the values of its shape operands.
    opset: int  # The version of the node's own domain.
    naming: Naming
    vocabulary: Vocabulary

    @property
    def label(self) -> str:
        return str(next(filter(None, self.outputs), self.op_type))

    def static(self, expr: Expr) -> Any:
        """The value of `expr` if it follows from constants and shapes, or else None."""
        return known_value(expr, self.known)

    def value(self, expr: Expr, role: str) -> Array:
        """An input that must be known when compiling. If it is symbolic, it is an object array of sizes."""
        if (value := self.known(expr)) is None and (value := self.operands(expr)) is None:
            raise refusal.depends_on_data(role)
        return np.asarray(value)

    def sizes(self, expr: Expr, role: str) -> Shape:
        _require_integers(expr, role)
        return tuple(size if isinstance(size, dims.Dim) else int(size) for size in self.value(expr, role).flat)

    def known_sizes(self, expr: Expr, role: str) -> Shape | None:
        """`sizes`, or None if they depend on data. The converter then turns to a `dyn.*` operator."""
        return None if self.static(expr) is None else self.sizes(expr, role)

    def entries(self, expr: Expr, role: str) -> list[Size | Expr]:
        """The integers in `expr`: each is a size if it is known, and an int64 scalar if it depends on data."""
        _require_integers(expr, role)
        found: list[Size | Expr] = []
        waiting = [expr]
        while waiting:
            part = waiting.pop()
            if not isinstance(count := part.tensor_type.size, int):
                raise OpenSizeError(f"its {role} has {count} values, and their number must be known")
            if (sizes := self.known_sizes(part, role)) is not None:
                found += sizes
            elif pieces := _pieces(part):
                waiting += reversed(pieces)
            else:
                wide = as_type(part, "int64")
                found += [entry(reshape(wide, [count]), i) for i in range(count)] if wide.tensor_type.rank else [wide]
        return found

    def measured(self, entries: Sequence[Size | Expr]) -> Shape:
        """`entries` with a symbol for each scalar. The model finds their values as it runs; none may be negative."""
        return self.naming.measured(entries, self.label)

    def extents(self, expr: Expr, role: str) -> Shape:
        """`sizes` that cannot be negative, and may therefore depend on data."""
        return self.measured(self.entries(expr, role))

    def counting(self, count: Expr, role: str) -> Expr:
        """0, 1, 2, ... below `count`, which has one element."""
        require_scalars(**{role: count.tensor_type})
        return positions(shaped(self.entries(reshape(count, [1]).astype("int64"), role)), 0)

    def integers(self, expr: Expr, role: str) -> tuple[int, ...]:
        sizes = self.sizes(expr, role)
        if any(isinstance(size, dims.Dim) for size in sizes):
            raise OpenSizeError(f"its {role} depends on symbolic sizes")
        return tuple(dims.evaluate(size, {}) for size in sizes)


def _require_integers(expr: Expr, role: str) -> None:
    if expr.tensor_type.dtype not in dtypes.INTEGERS:
        raise OpError(f"its {role} must hold integers, not {expr.tensor_type.dtype}")


def _pieces(expr: Expr) -> Sequence[Expr]:
    """The tensors whose elements, one after another, are those of `expr`. Exporters build shapes this way."""
    match expr:
        case Call(Concatenate(), [Tuple(fields)]) if expr.tensor_type.rank == 1:
            return fields
        case Call(ExpandDims() | Reshape() | Squeeze(), args) if isinstance(args[0].tensor_type.size, int):
            return args
    return ()


def as_scalar(entry: Size | Expr) -> Expr:
    """One of a node's `entries`, as a tensor."""
    return entry if isinstance(entry, Expr) else size_value(entry)


def like(value: Any, expr: Expr) -> Expr:
    return const(value, expr.tensor_type.dtype)

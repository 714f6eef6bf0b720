"""Converters: one function for each ONNX operator and range of opsets.

A converter takes the `Node`, then the inputs in order (None where one is omitted), then the attributes by keyword.
So an attribute that it does not name is refused, never ignored.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from baton import dims, dtypes
from baton.dims import Shape
from baton.dtypes import Array
from baton.errors import OpError, UnsupportedError
from baton.interpreter import StaticValues
from baton.ir import Expr, const

Converter = Callable[..., Expr | Sequence[Expr]]
Function = TypeVar("Function", bound=Converter)

OLDEST_OPSET = 7
CONVERTERS: defaultdict[str, dict[int, Converter]] = defaultdict(dict)


DEFAULT_DOMAINS = ("", "ai.onnx")


def full_name(op_type: str, domain: str) -> str:
    return op_type if domain in DEFAULT_DOMAINS else f"{domain}.{op_type}"


def converts(*op_types: str, since: int | None = None, domain: str = "") -> Callable[[Function], Function]:
    """`since` is a version of `domain`, by default the oldest."""

    def register(function: Function) -> Function:
        for op_type in op_types:
            CONVERTERS[full_name(op_type, domain)][since or (1 if domain else OLDEST_OPSET)] = function
        return function

    return register


def converter_for(op_type: str, opset: int, domain: str = "") -> Converter | None:
    versions = CONVERTERS.get(full_name(op_type, domain), {})
    return versions.get(max((since for since in versions if since <= opset), default=0))


@dataclass(frozen=True)
class Node:
    op_type: str
    outputs: Sequence[str]  # An omitted output's name is empty.
    known: StaticValues
    operands: StaticValues  # Knows more if the caller compiles for the values of its shape operands.
    opset: int  # The version of the node's own domain.

    def value(self, expr: Expr, role: str) -> Array:
        """An input that must be known when compiling. If it is symbolic, it is an object array of sizes."""
        if (value := self.known(expr)) is None and (value := self.operands(expr)) is None:
            raise UnsupportedError(f"its {role} depends on the values of the inputs, and must follow from their shapes")
        return np.asarray(value)

    def sizes(self, expr: Expr, role: str) -> Shape:
        if expr.tensor_type.dtype not in dtypes.INTEGERS:
            raise OpError(f"its {role} must hold integers, not {expr.tensor_type.dtype}")
        return tuple(size if isinstance(size, dims.Dim) else int(size) for size in self.value(expr, role).flat)

    def known_sizes(self, expr: Expr, role: str) -> Shape | None:
        """`sizes`, or None if they depend on data. The converter then turns to a `dyn.*` operator."""
        return None if self.known(expr) is None else self.sizes(expr, role)

    def integers(self, expr: Expr, role: str) -> tuple[int, ...]:
        sizes = self.sizes(expr, role)
        if any(isinstance(size, dims.Dim) for size in sizes):
            raise UnsupportedError(f"its {role} depends on symbolic sizes; give the inputs' shapes")
        return tuple(dims.evaluate(size, {}) for size in sizes)


def like(value: Any, expr: Expr) -> Expr:
    return const(value, expr.tensor_type.dtype)


def as_type(x: Expr, dtype: str) -> Expr:
    return x if x.tensor_type.dtype == dtype else x.astype(dtype)

"""Converters: one function for each ATen operator, or for a few that are alike.

A converter takes the `Node`, the operator's first argument, and then the others under their names in PyTorch's schema.
It serves the overloads whose arguments it names, so an argument that it does not know is never ignored: such an
overload is left to PyTorch's decompositions, or refused. The importer gives the results their final element types.
"""

import inspect
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

import numpy as np
import torch

from baton.base import dims, dtypes
from baton.base.dims import Shape, Size
from baton.base.errors import UnsupportedError
from baton.frontends import refusal
from baton.frontends.torch.values import element_type
from baton.ir import Constant, Expr, TensorType
from baton.ops.creation import size_value

Value = Expr | Size | float  # A number that depends on the contents of tensors is an `Expr` of rank 0.
Converter = Callable[..., Expr | Sequence[Expr]]
Function = TypeVar("Function", bound=Converter)

_CONVERTERS: defaultdict[str, list[Converter]] = defaultdict(list)
# These say where and how a result is stored. Its element type is the node's.
_STORAGE = frozenset(["copy", "device", "dtype", "layout", "memory_format", "non_blocking", "pin_memory"])


def converts(*names: str) -> Callable[[Function], Function]:
    """A name is that of an ATen operator, of one overload (`view.dtype`), or has its namespace (`prims::iota`)."""

    def register(function: Function) -> Function:
        for name in " ".join(names).split():
            _CONVERTERS[name].append(function)
        return function

    return register


def operator_name(target: Any) -> str:
    """Python's own functions, which PyTorch applies to sizes and other numbers, are in the namespace `python`."""
    if isinstance(target, torch._ops.OpOverload):
        return str(target._schema.name).removeprefix("aten::")
    return f"{getattr(target, 'namespace', 'python')}::{getattr(target, '__name__', target)}"


@cache
def converter_for(target: Any) -> Converter | None:
    name = operator_name(target)
    if not isinstance(target, torch._ops.OpOverload):
        return next(iter(_CONVERTERS.get(name, ())), None)
    if target._schema.is_mutable:
        return None
    keywords = dict.fromkeys(argument.name for argument in target._schema.arguments[1:])
    candidates: list[Converter] = _CONVERTERS.get(f"{name}.{target._overloadname}", []) + _CONVERTERS.get(name, [])
    for converter in candidates:
        try:
            inspect.signature(converter).bind(None, None, **without_storage(keywords))
        except TypeError:
            continue
        return converter
    return None


def named_arguments(call: Any) -> dict[str, Any]:
    """All the arguments of a node that calls an ATen operator, in the schema's order."""
    schema = call.target._schema.arguments
    given = dict(zip((argument.name for argument in schema), call.args, strict=False)) | dict(call.kwargs)
    return {argument.name: given.get(argument.name, argument.default_value) for argument in schema}


def without_storage(arguments: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in arguments.items() if name not in _STORAGE}


@dataclass(frozen=True)
class Node:
    name: str  # The operator's, without a namespace.
    results: Sequence[TensorType | None]  # As PyTorch worked them out.
    examples: Sequence[Any]  # PyTorch's stand-ins for the arguments, which have types and strides but no contents.
    used: frozenset[int]  # Which of several results something reads.

    @property
    def result(self) -> TensorType:
        assert self.results[0]
        return self.results[0]

    @property
    def dtype(self) -> str:
        return self.result.dtype

    @property
    def shape(self) -> Shape:
        return self.result.shape

    def wide(self, value: Value) -> Expr:
        """`value` in the type that PyTorch computes the result in: its own, or single precision for half."""
        return tensor(value, dtypes.accumulator(self.dtype))

    def promoted(self, a: Value, b: Value) -> tuple[Expr, Expr]:
        """The first two arguments in their common type, which for a comparison is not that of the result."""
        dtype = element_type(torch.result_type(*map(_stand_in, self.examples[:2])))
        return tensor(a, dtype), tensor(b, dtype)


def _stand_in(example: Any) -> Any:
    if isinstance(example, torch.Tensor):
        return torch.empty((1,) * min(example.ndim, 1), dtype=example.dtype, device="meta")
    return {torch.SymInt: 0, torch.SymFloat: 0.0, torch.SymBool: False}.get(type(example), example)


def tensor(value: Value, dtype: str) -> Expr:
    """An operand, converted as PyTorch converts it: to half precision by rounding."""
    if isinstance(value, Expr):
        return value if value.tensor_type.dtype == dtype else value.astype(dtype)
    if isinstance(value, dims.Dim):
        return size_value(value, dtype)
    with np.errstate(all="ignore"):  # Whole numbers wrap around, as in PyTorch.
        return Constant(np.asarray(value).astype(dtypes.to_numpy(dtype)))


def like(value: Value, other: Expr) -> Expr:
    return tensor(value, other.tensor_type.dtype)


def number(value: Value, role: str) -> Any:
    if isinstance(value, Expr | dims.Dim):
        raise UnsupportedError(f"its {role} depends on the inputs, and must be a fixed number")
    return value


def size(value: Size | Expr, role: str) -> Size:
    if isinstance(value, Expr):
        raise refusal.depends_on_data(role)
    return value


def is_one(value: Value) -> bool:
    return isinstance(value, int | float) and value == 1

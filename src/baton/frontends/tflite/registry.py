"""Converters: a function for each TFLite operator. It takes the `Node`, then the inputs, None for an omitted one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from baton import ir
from baton.base.dtypes import Array
from baton.base.errors import FormatError, UnsupportedError
from baton.frontends import refusal
from baton.frontends.tflite.reader import Operation, Options, Quantization, Tensor
from baton.frontends.tflite.variables import Variables
from baton.ir import Expr
from baton.ops.interpreter import StaticValues
from baton.ops.shape import reshape

Converter = Callable[..., Expr | Sequence[Expr]]
Function = TypeVar("Function", bound=Converter)

CONVERTERS: dict[str, Converter] = {}


def converts(*operators: str) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        CONVERTERS.update(dict.fromkeys(operators, function))
        return function

    return register


@dataclass(frozen=True)
class Encoding:
    """How a tensor holds its numbers."""

    dtype: str
    quantization: Quantization | None

    @property
    def is_quantized(self) -> bool:
        return self.quantization is not None

    @property
    def channels(self) -> Quantization:
        if self.quantization is None:
            raise UnsupportedError(f"it mixes quantized tensors with {self.dtype} ones that have no scale")
        return self.quantization

    @property
    def scale(self) -> np.float32:
        """In single precision, for the kernels whose formulas round at each operation."""
        if self.channels.scales.size > 1:
            raise UnsupportedError("it has a scale for each channel where one for the whole tensor is needed")
        return np.float32(self.channels.scales[0])

    @property
    def step(self) -> float:
        """The scale in double precision, in which most kernels work out their multipliers."""
        return float(self.scale)

    @property
    def zero(self) -> int:
        return int(self.quantization.zero_points[0]) if self.quantization else 0

    @property
    def limits(self) -> tuple[int, int]:
        limits = np.iinfo(self.dtype)
        return int(limits.min), int(limits.max)

    def require_bytes(self) -> None:
        if self.dtype not in ("int8", "uint8"):
            raise UnsupportedError(f"it computes on quantized {self.dtype}, and only int8 and uint8 are covered")

    def require_narrow(self) -> None:
        if self.dtype not in ("int8", "uint8", "int16"):
            raise UnsupportedError(f"it computes on quantized {self.dtype}, and only 8 bits and int16 are covered")


@dataclass(frozen=True)
class EncodedTensor(Encoding):
    expr: Expr

    @property
    def shape(self) -> tuple[int, ...]:
        return self.expr.tensor_type.concrete_shape

    @property
    def plain(self) -> Expr:
        """For an operator that has no quantized form."""
        if self.is_quantized:
            raise UnsupportedError(f"it is not covered for quantized {self.dtype}")
        return self.expr

    @property
    def centered(self) -> Expr:
        """In int32, less the zero point."""
        self.require_narrow()
        wide = self.expr.astype("int32")
        return wide - self.zero if self.zero else wide

    def like(self, result: Encoding) -> Expr:
        """For an operator that copies the integers, which is right only on the result's scale."""
        if self.is_quantized and result.is_quantized and (self.scale, self.zero) != (result.scale, result.zero):
            raise FormatError("an input and its result differ in scale or zero point")
        return self.expr

    def holding(self, expr: Expr) -> "EncodedTensor":
        return EncodedTensor(self.dtype, self.quantization, expr)


@dataclass(frozen=True)
class Node:
    operation: Operation
    known: StaticValues
    subgraph: Callable[[int, Sequence[Expr]], list[Expr]]  # Converts the graph of that number, on these inputs.
    values: dict[Tensor, Expr]  # Those of the graph so far.
    variables: Variables
    reaches_variables: bool  # Whether its subgraphs use any.

    @property
    def operator(self) -> str:
        return self.operation.operator

    @property
    def options(self) -> Options:
        return self.operation.options

    @property
    def result(self) -> Encoding:
        first = self.operation.outputs[0]
        return Encoding(first.dtype, first.quantization)

    def assign(self, number: int, value: Expr) -> None:
        """Give a new value to the input of that number, which is a variable, for the operators that follow."""
        if (tensor := self.operation.inputs[number]) is None or not tensor.is_variable:
            raise FormatError("its state is not a variable")
        holder = self.variables.values if tensor in self.variables.values else self.values
        old = holder[tensor].tensor_type
        holder[tensor] = value if old.shape == value.tensor_type.shape else reshape(value, old.shape)

    def folded(self, expr: Expr) -> Expr:
        """A constant in place of `expr`, if it follows from constants and shapes."""
        value = None if isinstance(expr, ir.Constant) else self.known(expr)
        return expr if value is None else ir.Constant(value)

    def value(self, operand: EncodedTensor, role: str) -> Array:
        if (value := self.known(operand.expr)) is None:
            raise refusal.depends_on_data(role)
        return np.asarray(value)

    def integers(self, operand: EncodedTensor, role: str) -> list[Any]:
        """Nested as the operand is, except that a scalar is a list of one."""
        if (value := self.value(operand, role)).dtype.kind not in "iu":
            raise FormatError(f"its {role} must hold integers, not {operand.dtype}")
        return list(np.atleast_1d(value).tolist())

"""What the integers in a tensor stand for, and moving between such representations."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from baton import ir
from baton.base import dtypes
from baton.base.dims import broadcast_shapes
from baton.base.dtypes import BYTES, Array
from baton.base.errors import UnsupportedError
from baton.compiler.passes.fold_constants import fold_program
from baton.ir import Call, Constant, Expr, const
from baton.ops.binary import Maximum
from baton.ops.qnn.conversion import UNSET, Dequantize, Quantize, Requantize
from baton.ops.qnn.parameters import converted
from baton.ops.reduction import Max, Min
from baton.ops.shape import BroadcastTo, Reshape
from baton.ops.slicing import concatenate

ZERO = const(0, "int32")


class AffineType:
    """Says how to read the integers of a value as real numbers."""


@dataclass(frozen=True, eq=False)
class TensorAffineType(AffineType):
    """The integer `q`, of `dtype`, stands for `scale * (q - zero_point)`. Vectors of them run along `axis`."""

    scale: Expr
    zero_point: Expr
    dtype: str
    axis: int = -1

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, TensorAffineType) or (self.dtype, self.axis) != (other.dtype, other.axis):
            return False
        return ir.structural_equal(self.scale, other.scale) and ir.structural_equal(self.zero_point, other.zero_point)


@dataclass(frozen=True)
class TupleAffineType(AffineType):
    types: Sequence[TensorAffineType]


def is_per_tensor(type_: TensorAffineType) -> bool:
    return type_.scale.tensor_type.size == type_.zero_point.tensor_type.size == 1


def _is_close(a: Expr, b: Expr) -> bool:
    """An exporter's scale for a bias differs from the product of two others in its last bits."""
    if not (isinstance(a, Constant) and isinstance(b, Constant)):
        return a is b
    is_comparable = 1 in (a.value.size, b.value.size) or a.value.size == b.value.size
    return is_comparable and bool(np.allclose(a.value.ravel(), b.value.ravel(), rtol=1e-6, atol=0))


def finest(*types: TensorAffineType) -> TensorAffineType:
    """An int32 type with one scale that holds the values of all, and their sums, in steps finer than any of theirs."""
    if any(type_.dtype not in BYTES for type_ in types):
        raise UnsupportedError("no one scale is known to suit its operands")
    scales = concatenate([Reshape((-1,))(converted(type_.scale, "float32")) for type_ in types], 0)
    return TensorAffineType(fold_program(Maximum()(Min()(scales) / 2**8, Max()(scales) / 2**20)), ZERO, "int32")


def covering(values: Array, dtype: str) -> TensorAffineType:
    """The type with the finest steps that holds 0 and all the finite `values`."""
    finite = values[np.isfinite(values)].astype(np.float64)
    low, high = finite.min(initial=0), finite.max(initial=0)
    scale = (high - low) / (dtypes.highest(dtype) - dtypes.lowest(dtype)) or 1.0
    return TensorAffineType(const(scale, "float32"), const(dtypes.lowest(dtype) - round(low / scale), "int32"), dtype)


class QTensor(NamedTuple):
    """A quantized tensor: real numbers, held as the integers `data`."""

    data: Expr
    type: TensorAffineType

    @property
    def parameters(self) -> tuple[Expr, Expr]:
        return self.type.scale, self.type.zero_point

    @property
    def channel_axis(self) -> int | None:
        """Counted from the end, so that it holds for a broadcast too. None if there is one scale and one zero point."""
        rank = self.data.tensor_type.rank
        return None if is_per_tensor(self.type) else self.type.axis % rank - rank

    def is_like(self, other: QTensor) -> bool:
        is_aligned = None in (self.channel_axis, other.channel_axis) or self.channel_axis == other.channel_axis
        return (
            is_aligned
            and self.type.dtype == other.type.dtype
            and all(map(_is_close, self.parameters, other.parameters))
        )

    def like(self, other: QTensor, rounding: str = UNSET) -> QTensor:
        """Requantized to the type of `other`, with which it broadcasts."""
        if self.is_like(other):
            return self
        axis, own = other.channel_axis, self.channel_axis
        if None not in (axis, own) and axis != own:
            return self.per_tensor().like(other, rounding)
        requantize = Requantize(axis or own or -1, rounding, out_dtype=other.type.dtype)
        data = requantize(_with_channels(self.data, other), *self.parameters, *other.parameters)
        return QTensor(data, replace(other.type, axis=axis or -1))

    def to(self, type_: TensorAffineType, rounding: str = UNSET) -> QTensor:
        return self.like(QTensor(self.data, type_), rounding)

    def per_tensor(self) -> QTensor:
        """With one scale, losing as little as may be."""
        if self.channel_axis is None:
            return self
        if self.type.dtype in BYTES:
            return self.to(finest(self.type))
        return self.to(TensorAffineType(fold_program(Max()(self.type.scale)), ZERO, "int32"))

    def stored_as(self, dtype: str) -> QTensor:
        """The same values, exactly: as `dtype` if both are 8 bits wide, or else as int32."""
        if dtype == self.type.dtype:
            return self
        if dtype in BYTES and self.type.dtype in BYTES:
            moved = fold_program(converted(self.type.zero_point, "int32") + (128 if dtype == "uint8" else -128))
            return self.to(replace(self.type, zero_point=moved, dtype=dtype))
        return QTensor(converted(self.data, "int32"), replace(self.type, dtype="int32"))

    def constant(self, value: Expr) -> QTensor:
        """`quantized`, worked out now."""
        data, type_ = self.quantized(value)
        return QTensor(fold_program(data, fold_qnn=True), type_)

    def quantized(self, value: Expr) -> QTensor:
        """The real `value`, which broadcasts with this tensor, in its type."""
        axis = self.channel_axis or -1
        floats = value if value.tensor_type.dtype in dtypes.FLOATS else converted(value, "float32")
        data = Quantize(self.type.dtype, axis)(_with_channels(floats, self), *self.parameters)
        return QTensor(data, replace(self.type, axis=axis))

    def holds(self, value: Expr) -> bool:
        """Whether its type has the constant `value` exactly."""
        result = fold_program(self.constant(value).dequantized("float32"), fold_qnn=True)
        return self.channel_axis is None and _is_close(result, value)

    def dequantized(self, dtype: str) -> Expr:
        return Dequantize(dtype, self.type.axis)(self.data, *self.parameters)


def type_of(call: Call, dtype: str) -> TensorAffineType:
    """What a call of quantize or dequantize says of its integers."""
    scale, zero_point = (fold_program(each) if _is_small(each) else each for each in call.args[1:])
    if isinstance(scale, Constant) and not (scale.value > 0).all():
        raise UnsupportedError("a scale is not positive")
    return TensorAffineType(scale, zero_point, dtype, call.attrs.axis)


def _is_small(parameter: Expr) -> bool:
    """Whether it is arithmetic on constants, and not the end of a long computation."""
    return all(isinstance(leaf, Constant) for child in parameter.children for leaf in child.children or [child])


def qtensor_of(dequantize: Expr) -> QTensor:
    assert isinstance(dequantize, Call)
    return QTensor(dequantize.args[0], type_of(dequantize, dequantize.args[0].tensor_type.dtype))


def _with_channels(data: Expr, model: QTensor) -> Expr:
    """`data`, with room for a value for each channel of `model`."""
    if (axis := model.channel_axis) is None:
        return data
    shape = broadcast_shapes(data.tensor_type.shape, (model.data.tensor_type.shape[axis], *[1] * (-1 - axis)))
    return data if shape == data.tensor_type.shape else BroadcastTo(shape)(data)

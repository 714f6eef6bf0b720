"""Converters for ONNX's quantized operators. Sums of products are exact, and ties round to even."""

from typing import Any

from baton.base import dims, dtypes
from baton.base.errors import OpError
from baton.frontends.onnx.reader import element_type
from baton.frontends.onnx.registry import Node, attributes_of, converts, like
from baton.frontends.onnx.windows import conv
from baton.ir import Constant, Expr, const
from baton.ops.base import as_type, axis_of, common_dtype, replaced, require_shape
from baton.ops.binary import Maximum, Minimum, Where
from baton.ops.dynamic import positions
from baton.ops.indexing import Take
from baton.ops.matmul import numpy_matmul
from baton.ops.qnn.conversion import Dequantize, Quantize
from baton.ops.qnn.parameters import converted
from baton.ops.qnn.rounding import RoundToInteger
from baton.ops.quantized_blocks import from_steps
from baton.ops.reduction import Max, Min
from baton.ops.shape import ExpandDims, Reshape, along, reshape, swap_last_axes

_QUANTIZED = ("int8", "uint8", "int16", "uint16")


def _spread(parameter: Expr, x: Expr, axis: int, block_size: int = 0) -> Expr:
    """A scale or a zero point, for the whole of `x`, for each index on `axis` or for blocks, so that it broadcasts."""
    if parameter.tensor_type.size == 1:
        return reshape(parameter, ())
    shape, axis = x.tensor_type.shape, axis_of(axis, x.tensor_type.rank)
    if block_size <= 0:
        require_shape("a scale or zero point", parameter.tensor_type, [shape[axis]])
        return along(parameter, axis, x)
    blocks = replaced(shape, axis, dims.ceildiv(shape[axis], block_size))
    require_shape("a scale or zero point", parameter.tensor_type, blocks)
    return Take(axis)(parameter, Reshape((-1,))(positions(x, axis)) / block_size)


def _rounded(steps: Expr, zero_point: Expr | None, dtype: str) -> Expr:
    """`steps` away from the zero point, saturated."""
    if dtype not in _QUANTIZED:
        raise OpError(f"it cannot quantize to {dtype}")
    steps = as_type(steps, dtypes.accumulator(steps.tensor_type.dtype))
    return RoundToInteger(dtype, "TOEVEN")(steps, _as_int32(zero_point))


def _as_int32(zero_point: Expr | None) -> Expr:
    return const(0, "int32") if zero_point is None else converted(zero_point, "int32")


def _squeezed(parameter: Expr) -> Expr:
    """A scalar if it is one number, whatever its rank."""
    if isinstance(parameter, Constant) and parameter.value.size == 1:
        return Constant(parameter.value.reshape(()))
    return reshape(parameter, ()) if parameter.tensor_type.size == 1 else parameter


def _centered(x: Expr, zero_point: Expr | None) -> Expr:
    wide = "float32" if x.tensor_type.dtype in dtypes.FLOATS else "int32"  # Floats were stored in 8 bits or fewer.
    if zero_point is None:
        return as_type(x, wide)
    common_dtype(x.tensor_type, zero_point.tensor_type)
    return as_type(x, wide) - as_type(zero_point, wide)


@converts("QuantizeLinear", since=10)
def quantize_linear(
    node: Node,
    x: Expr,
    scale: Expr,
    zero_point: Expr | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,  # Concerns only 8-bit floats.
) -> Expr:
    dtype = (
        element_type(output_dtype) if output_dtype else "uint8" if zero_point is None else zero_point.tensor_type.dtype
    )
    if zero_point is not None and zero_point.tensor_type.dtype != dtype:
        raise OpError(f"output_dtype is {dtype}, and the zero point is {zero_point.tensor_type.dtype}")
    floats = element_type(precision) if precision else scale.tensor_type.dtype
    floats = floats if floats in dtypes.FLOATS else "float64"
    if floats == "float32" and block_size <= 0 and dtype in _QUANTIZED:
        parameters = map(_squeezed, (converted(scale, floats), _as_int32(zero_point)))
        return Quantize(dtype, axis, "TOEVEN")(as_type(x, floats), *parameters)
    steps = as_type(x, floats) / as_type(_spread(scale, x, axis, block_size), floats)
    return _rounded(steps, None if zero_point is None else _spread(zero_point, x, axis, block_size), dtype)


@converts("DequantizeLinear", since=10)
def dequantize_linear(
    node: Node,
    x: Expr,
    scale: Expr,
    zero_point: Expr | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Expr:
    dtype = element_type(output_dtype) if output_dtype else scale.tensor_type.dtype
    if block_size <= 0 and x.tensor_type.dtype in (*_QUANTIZED, "int32"):
        common_dtype(x.tensor_type, (zero_point or x).tensor_type)
        parameters = map(_squeezed, (converted(scale, "float32"), _as_int32(zero_point)))
        return as_type(Dequantize("float32", axis)(x, *parameters), dtype)
    steps = _centered(x, None if zero_point is None else _spread(zero_point, x, axis, block_size))
    real = steps.astype("float32") * as_type(_spread(scale, x, axis, block_size), "float32")
    is_narrow = block_size > 0 and dtype == scale.tensor_type.dtype
    return (is_narrow and _narrow_matrix(x, scale, zero_point, axis, block_size)) or as_type(real, dtype)


def _narrow_matrix(x: Expr, scale: Expr, zero_point: Expr | None, axis: int, block_size: int) -> Expr | None:
    """Weights that can stay quantized by blocks."""
    match x, scale, zero_point or const(0):
        case Constant(steps), Constant(scales), Constant(zeros) if steps.ndim == scales.ndim == 2 and steps.size:
            if steps.dtype.name in dtypes.BYTES and scales.dtype.name in dtypes.FLOATS:
                if axis_of(axis, 2) == 1:
                    return from_steps(steps, scales, zeros, block_size)
                return (matrix := from_steps(steps.T, scales.T, zeros.T, block_size)) and swap_last_axes(matrix)
    return None


@converts("DynamicQuantizeLinear", since=11)
def dynamic_quantize_linear(node: Node, x: Expr) -> list[Expr]:
    low, high = Minimum()(Min()(x), like(0, x)), Maximum()(Max()(x), like(0, x))
    scale = Where()(high > low, (high - low) / 255, like(1, x))
    zero_point = _rounded(-low / scale, None, "uint8")
    return [_rounded(x / scale, zero_point, "uint8"), scale, zero_point]


def _per_row(parameter: Expr) -> Expr:
    """A vector that belongs to the left operand of a product has an element for each row."""
    parameter = _squeezed(parameter)
    return ExpandDims(1)(parameter) if parameter.tensor_type.rank == 1 else parameter


@converts("MatMulInteger", since=10)
def mat_mul_integer(node: Node, a: Expr, b: Expr, a_zero: Expr | None = None, b_zero: Expr | None = None) -> Expr:
    return numpy_matmul(_centered(a, None if a_zero is None else _per_row(a_zero)), _centered(b, b_zero))


@converts("ConvInteger", since=10, attributes=attributes_of(conv))
def conv_integer(
    node: Node, x: Expr, weight: Expr, x_zero: Expr | None = None, weight_zero: Expr | None = None, **window: Any
) -> Expr:
    x = _centered(x, None if x_zero is None else reshape(x_zero, ()))
    weight = _centered(weight, None if weight_zero is None else _spread(weight_zero, weight, 0))
    return conv(node, x, weight, **window)


def requantized(sums: Expr, factor: Expr, zero_point: Expr) -> Expr:
    return _rounded(sums.astype("float32") * as_type(factor, "float32"), zero_point, zero_point.tensor_type.dtype)


@converts("QLinearMatMul", since=10)
def qlinear_mat_mul(node: Node, *inputs: Expr) -> Expr:
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero_point = inputs
    factor = _per_row(a_scale) * _squeezed(b_scale) / _per_row(scale)
    return requantized(mat_mul_integer(node, a, b, a_zero, b_zero), factor, _per_row(zero_point))


@converts("QLinearConv", since=10, attributes=attributes_of(conv))
def qlinear_conv(
    node: Node,
    x: Expr,
    x_scale: Expr,
    x_zero: Expr,
    weight: Expr,
    weight_scale: Expr,
    weight_zero: Expr,
    scale: Expr,
    zero_point: Expr,
    bias: Expr | None = None,
    **window: Any,
) -> Expr:
    sums = conv_integer(node, x, weight, x_zero, weight_zero, **window)
    sums = sums if bias is None else sums + _spread(bias, sums, 1)
    factor = reshape(x_scale, ()) * _spread(weight_scale, sums, 1) / reshape(scale, ())
    return requantized(sums, factor, reshape(zero_point, ()))

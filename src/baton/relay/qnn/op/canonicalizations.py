"""Turning any function of real numbers into a table for quantized ones."""

from collections.abc import Callable

import numpy as np

from baton.base.dtypes import Array
from baton.base.errors import ArgumentError
from baton.ir import Constant, Expr
from baton.ops.interpreter import evaluate
from baton.ops.qnn.conversion import Dequantize, Quantize
from baton.ops.qnn.functions import every_value, look_up

__all__ = ["create_integer_lookup_op", "create_integer_lookup_table"]


def create_integer_lookup_table(
    floating_point_func: Callable[[Array], Array],
    input_scale: Expr,
    input_zero_point: Expr,
    output_scale: Expr,
    output_zero_point: Expr,
    in_axis: int = -1,
    out_axis: int = -1,
    in_dtype: str = "uint8",
    out_dtype: str = "uint8",
) -> Constant:
    """The quantized result for each value of `in_dtype`, at the position that its bits give when read as unsigned."""
    if in_dtype not in ("int8", "uint8", "int16", "uint16"):
        raise ArgumentError(f"a table is made for integers of 8 or 16 bits, not for {in_dtype}")
    inputs = evaluate(Dequantize(axis=in_axis)(every_value(in_dtype), input_scale, input_zero_point))
    results = Constant(np.asarray(floating_point_func(inputs), np.float32))
    return Constant(evaluate(Quantize(out_dtype, out_axis)(results, output_scale, output_zero_point)))


def create_integer_lookup_op(
    input_arg: Expr,
    floating_point_func: Callable[[Array], Array],
    in_scale: Expr,
    in_zero_point: Expr,
    out_scale: Expr,
    out_zero_point: Expr,
    in_axis: int = -1,
    out_axis: int = -1,
    in_dtype: str = "uint8",
    out_dtype: str = "uint8",
) -> Expr:
    """A look-up of `input_arg` in that table."""
    parameters = in_scale, in_zero_point, out_scale, out_zero_point
    table = create_integer_lookup_table(floating_point_func, *parameters, in_axis, out_axis, in_dtype, out_dtype)
    return look_up(table, input_arg, in_dtype)

"""Products and lookups read a narrow matrix as it is. Folding its cast would take up to eight times the memory."""

import numpy as np

from baton.base import dtypes
from baton.base.target import Target
from baton.compiler.passes.matching import operands
from baton.ir import Call, Constant, Expr, Rules, rewrite, rule
from baton.ops.binary import Multiply, Subtract
from baton.ops.indexing import Take
from baton.ops.matmul import Dense, Matmul
from baton.ops.precision import ImplicitCast
from baton.ops.quantized_blocks import scaled_columns
from baton.ops.shape import Transpose
from baton.ops.unary import Cast


def _centered(weight: Expr) -> Constant | None:
    """`int32(bytes) - int32(zero_points)`, in 8 bits or 16."""
    match weight:
        case Call(Cast("int32"), [Constant(steps)]):
            zeros = np.zeros((), steps.dtype)
        case Call(Subtract(), [Call(Cast("int32"), [Constant(steps)]), Call(Cast("int32"), [Constant(zeros)])]):
            pass
        case _:
            return None
    if steps.dtype.name not in dtypes.BYTES or zeros.dtype != steps.dtype or steps.shape != weight.tensor_type.shape:
        return None
    return Constant(steps if steps.dtype == np.int8 and not zeros.any() else steps.astype(np.int16) - zeros)


def _scaled_bytes(weight: Expr, is_transposed: bool) -> Expr | None:
    """`float32(bytes) * scales`, with a scale for each output."""
    for cast, factor in operands(weight, Multiply):
        match cast, factor:
            case Call(Cast("float32"), [Constant(steps)]), Constant(scales):
                if not is_transposed:
                    return scaled_columns(steps, scales, np.zeros(()))
                columns = scaled_columns(steps.T, np.atleast_2d(scales).T, np.zeros(()))
                return columns and columns.children[0]
    return None


def skip_widening(body: Expr, target: Target) -> Expr:
    # A core without vectors is slow to widen halves, so there a model that casts them itself has them cast ahead.
    narrow_types = {ImplicitCast: dtypes.HALVES, Cast: (*dtypes.BYTES, *(() if target.scalar else dtypes.HALVES))}

    def uncast(weight: Expr) -> Expr | None:
        match weight:
            case Call(ImplicitCast("float32") | Cast("float32") as cast, [Constant(value) as narrow]):
                return narrow if value.ndim == 2 and value.dtype.name in narrow_types[type(cast)] else None
            case Call(Transpose() as attrs, [Call(ImplicitCast() | Cast()) as inner]):
                return (matrix := uncast(inner)) and attrs(matrix)
        return None

    @rule(Matmul, Dense)
    def multiply_narrow(call: Call) -> Expr | None:
        """x @ cast(w) -> x @ w"""
        data, weight = call.args
        if not data.tensor_type.dtype == weight.tensor_type.dtype == call.tensor_type.dtype:
            return None
        is_transposed = isinstance(call.attrs, Dense) or call.attrs.transpose_b
        narrow = uncast(weight) or _centered(weight) or _scaled_bytes(weight, is_transposed)
        return narrow and call.attrs.replace(out_dtype=call.tensor_type.dtype)(data, narrow)

    @rule(Take)
    def take_narrow(call: Call) -> Expr | None:
        """take(cast(table), i) -> cast(take(table, i))"""
        return (table := uncast(call.args[0])) and call.attrs(table, call.args[1]).astype("float32")

    return rewrite(body, Rules(multiply_narrow, take_narrow))

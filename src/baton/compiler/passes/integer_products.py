"""Running a graph of quantize and dequantize pairs in integers.

Dequantizing is put off for as long as elements are only moved. A product of two dequantized tensors then becomes an
exact integer product that is scaled afterwards, and the next quantization takes that scale into its own.
"""

import numpy as np

from baton import ir
from baton.base import dims, dtypes
from baton.base.dtypes import BYTES
from baton.base.target import Target
from baton.compiler.passes.common_subexpressions import eliminate_common_subexpressions
from baton.compiler.passes.expand import expand_operator, take_field
from baton.compiler.passes.fold_constants import fold_call
from baton.compiler.passes.matching import operands, scalar
from baton.compiler.passes.resolve_shapes import resolve_dynamic
from baton.compiler.passes.simplify import SHAPE_RULES
from baton.ir import Call, Constant, Expr, Rule, Rules, Sharing, Tuple, const, rewrite, rule
from baton.ops.activation import Clip, Relu
from baton.ops.base import Operator, axis_of, flops_of, replaced
from baton.ops.binary import Add, Divide
from baton.ops.convolution import Convolution
from baton.ops.indexing import Take
from baton.ops.integer import DEEPEST_SUM, ScaleSteps, SnapSteps
from baton.ops.matmul import BatchMatmul
from baton.ops.pooling import MaxPool
from baton.ops.qnn.conversion import Dequantize
from baton.ops.qnn.parameters import converted, is_zero, spread
from baton.ops.qnn.rounding import RoundToInteger
from baton.ops.quantized_blocks import scaled_columns
from baton.ops.shape import Reshape, Transpose, reshape, with_rank
from baton.ops.slicing import Concatenate, StridedSlice

_ZERO = const(0, "int32")


def _dequantized(expr: Expr) -> tuple[Expr, Expr, Expr] | None:
    """The integers, the scale and the zero point."""
    match expr:
        case Call(attrs=ScaleSteps(), args=[steps, scale, zero_point]):
            return steps, scale, zero_point
    return None


def _is_usual(scale: Expr) -> bool:
    """Whether it is a constant that keeps the order of the steps, and loses none of them to overflow or underflow."""
    return isinstance(scale, Constant) and bool(((scale.value > 1e-30) & (scale.value < 1e30)).all())


def _are_equal(a: Expr, b: Expr) -> bool:
    return a is b or (isinstance(a, Constant) and isinstance(b, Constant) and np.array_equal(a.value, b.value))


@rule(Dequantize)
def keep_dequantize_whole(call: Call) -> Expr | None:
    """qnn.dequantize(q, s, z) -> scale_steps(q, s, z), which does not expand"""
    steps, scale, zero_point = call.args
    if call.tensor_type.dtype != "float32":
        return None
    if isinstance(zero_point, Constant) and len(np.unique(zero_point.value)) == 1:
        zero_point = const(zero_point.value.flat[0], "int32")
    axis = call.attrs.axis
    return ScaleSteps()(steps, spread(scale, steps, axis, "float32"), spread(zero_point, steps, axis, "int32"))


@rule(Operator)
def fold_all_but_weights(call: Call) -> Expr | None:
    """op(constants...) -> constant, unless it dequantizes a tensor"""
    return None if isinstance(call.attrs, ScaleSteps) and call.tensor_type.rank else fold_call.function(call)


def _prefer(dtype: str) -> Rule:
    @rule(ScaleSteps)
    def change_sign(call: Call) -> Expr | None:
        """dequantize(int8(x, z), s, z) -> dequantize(uint8(x, z + 128), s, z + 128), or the reverse

        Between a pair, either sign will do, and the dot product takes only one: unsigned on x86.
        """
        match call.args:
            case [Call(attrs=RoundToInteger() as rounding, args=[x, Constant() as first]), scale, Constant() as second]:
                if {rounding.out_dtype, dtype} == {*BYTES}:
                    shift = 128 if dtype == "uint8" else -128
                    return ScaleSteps()(rounding.replace(out_dtype=dtype)(x, first + shift), scale, second + shift)
        return None

    return change_sign


def _moved_parameter(call: Call, parameter: Expr) -> Expr | None:
    """What is to the result of `call` as `parameter` is to its input."""
    if parameter.tensor_type.size == 1:
        return reshape(parameter, ())
    rank = call.args[0].tensor_type.rank
    shape = (parameter := with_rank(parameter, rank)).tensor_type.shape
    match call.attrs:
        case Transpose():
            return Transpose(call.attrs.axes)(parameter)
        case Reshape() if parameter.tensor_type.size in shape:  # It runs along one axis, which may survive.
            old, new, size = call.args[0].tensor_type.shape, call.tensor_type.shape, parameter.tensor_type.size
            for axis in range(len(new)):
                if new[axis] == size and dims.product(new[:axis]) == dims.product(old[: shape.index(size)]):
                    return reshape(parameter, replaced((1,) * len(new), axis, size))
        case Take(axis=int(axis), batch_dims=0):
            if shape[axis] != 1:
                return call.attrs(parameter, call.args[1])
            axis = axis_of(axis, rank)
            return reshape(parameter, (*shape[:axis], *[1] * call.args[1].tensor_type.rank, *shape[axis + 1 :]))
    return None


def _commutes(call: Call, scale: Expr) -> bool:
    return not isinstance(call.attrs, MaxPool) or (_is_usual(scale) and not call.attrs.window.may_see_nothing)


@rule(MaxPool, Reshape, StridedSlice, Take, Transpose)
def move_integers(call: Call) -> Expr | None:
    """op(dequantize(q)) -> dequantize(op(q)), where op only moves or picks elements"""
    if not (found := _dequantized(call.args[0])) or not _commutes(call, found[1]):
        return None
    scale, zero_point = (_moved_parameter(call, parameter) for parameter in found[1:])
    if scale is None or zero_point is None:
        return None
    return ScaleSteps()(call.attrs(found[0], *call.args[1:]), scale, zero_point)


@rule(Concatenate)
def concatenate_integers(call: Call) -> Expr | None:
    """concatenate([dequantize(a, s, z), dequantize(b, s, z)]) -> dequantize(concatenate([a, b]), s, z)"""
    parts = [found for part in call.args[0].children if (found := _dequantized(part))]
    if not isinstance(call.args[0], Tuple) or len(parts) != len(call.args[0].children):
        return None
    first, *parameters = parts[0]
    if any(parameter.tensor_type.rank for parameter in parameters) or not all(
        steps.tensor_type.dtype == first.tensor_type.dtype and all(map(_are_equal, own, parameters))
        for steps, *own in parts
    ):
        return None
    return ScaleSteps()(call.attrs(Tuple([steps for steps, _, _ in parts])), *parameters)


@rule(RoundToInteger)
def cancel_pair(call: Call) -> Expr | None:
    """quantize(dequantize(q, s, z), s, z) -> q"""
    match call.args:
        case [Call(attrs=Divide(), args=[x, scale]), zero_point] if found := _dequantized(x):
            same = _is_usual(scale) and all(map(_are_equal, found[1:], (scale, zero_point)))
            return found[0] if same and found[0].checked_type == call.checked_type and _has_bytes(x) else None
    return None


def _has_bytes(expr: Expr) -> bool:
    return (found := _dequantized(expr)) is not None and found[0].tensor_type.dtype in BYTES


def _centered(expr: Expr) -> Expr:
    steps, _, zero_point = expr.children
    return steps if is_zero(zero_point) else steps.astype("int32") - zero_point


@rule(BatchMatmul, Convolution)
def multiply_integers(call: Call) -> Expr | None:
    """dequantize(a, s, p) @ dequantize(b, t, q) -> dequantize((a - p) @ (b - q), s * t, 0)"""
    if not all(map(_has_bytes, call.args)) or call.tensor_type.dtype != "float32":
        return None
    data, weight = call.args
    left, right = (with_rank(arg.children[1], arg.tensor_type.rank) for arg in call.args)
    if isinstance(call.attrs, BatchMatmul):
        depth, is_even = data.tensor_type.shape[-1], left.tensor_type.shape[-1] == right.tensor_type.shape[-2] == 1
    else:
        outputs, channels = call.attrs.kernel_layout.index("O"), right.tensor_type.size
        depth = dims.product(replaced(weight.tensor_type.shape, outputs, 1))
        is_even = left.tensor_type.size == 1 and right.tensor_type.shape[outputs] == channels
        if is_even:
            shape = replaced((1,) * call.tensor_type.rank, call.attrs.result_layout.index("C"), channels)
            right = reshape(right, shape)
    if not is_even or dims.nonnegative(depth - DEEPEST_SUM):
        return None
    sums, scale = call.attrs.replace(out_dtype="int32")(_centered(data), _centered(weight)), left * right
    return ScaleSteps()(sums, reshape(scale, ()) if scale.tensor_type.size == 1 else scale, _ZERO)


@rule(Add)
def add_integer_bias(call: Call) -> Expr | None:
    """dequantize(a @ b, s) + dequantize(bias, s) -> dequantize(a @ b + bias, s)"""
    for product, bias in operands(call, Add):
        match _dequantized(product), _dequantized(bias):
            case (Call(attrs=BatchMatmul() | Convolution()) as sums, Constant() as scale, zero), (
                Constant() as steps,
                Constant() as own_scale,
                own_zero,
            ) if is_zero(zero) and is_zero(own_zero) and product.checked_type == call.checked_type:
                if np.allclose(own_scale.value, scale.value, 1e-6, 0) and _leaves_room(sums, steps):
                    return ScaleSteps()(sums + converted(steps, "int32"), scale, _ZERO)
    return None


def _leaves_room(sums: Call, bias: Constant) -> bool:
    """Whether adding `bias` cannot overflow. Quantizers clip that of a channel whose weights are all but zero."""
    depth = flops_of(sums) // dims.maximum(2 * sums.tensor_type.size, 1)
    return dims.nonnegative(2**31 - 1 - depth * 255**2 - int(np.abs(bias.value.astype(np.int64)).max(initial=0)))


def _divided(x: Expr, scale: Constant, sharing: Sharing, depth: int = 4) -> Expr | None:
    """`x / scale` with no division, if `x` comes from an integer product. It rounds as ONNX's QLinearConv does."""
    if not depth or x in sharing:
        return None
    match x:
        case Call(attrs=ScaleSteps(), args=[sums, Constant() as own, zero]) if _is_product(sums):
            return ScaleSteps()(sums, own / scale, zero)
        case Call(attrs=Relu(), args=[inner]):
            return (steps := _divided(inner, scale, sharing, depth - 1)) and Relu()(steps)
        case Call(attrs=Clip(a_min=low, a_max=high), args=[inner]):
            with np.errstate(over="ignore"):
                bounds = np.array([low, high], np.float32) / scale.value
            return (steps := _divided(inner, scale, sharing, depth - 1)) and Clip(*bounds.tolist())(steps)
    for inner, other in operands(x, Add):  # A bias, or a residual.
        found = _dequantized(other)
        is_known = isinstance(found[1] if found else other, Constant)
        if is_known and (steps := _divided(inner, scale, sharing, depth - 1)):
            return steps + (ScaleSteps()(found[0], found[1] / scale, found[2]) if found else other / scale)
    return None


def _is_product(sums: Expr) -> bool:
    terms = [sums, *(term for term, _ in operands(sums, Add))]
    return any(isinstance(term, Call) and isinstance(term.attrs, BatchMatmul | Convolution) for term in terms)


def _requantizing(sharing: Sharing) -> Rule:
    @rule(RoundToInteger)
    def merge_scales(call: Call) -> Expr | None:
        """round(dequantize(a @ b, s) / t) -> round(dequantize(a @ b, s / t))
        quantize(max_pool(x)) -> max_pool(quantize(x))
        """
        match call.args:
            case [Call(attrs=Divide(), args=[x, Constant() as scale]), zero] if (
                _is_usual(scale) and not scale.value.ndim
            ):
                if x in sharing or zero.tensor_type.rank:
                    return None
                if isinstance(x, Call) and isinstance(x.attrs, MaxPool) and _commutes(x, scale):
                    return x.attrs(call.attrs(x.args[0] / scale, zero))  # A quarter of the memory to pool.
                return (steps := _divided(x, scale, sharing)) and call.attrs(steps, zero)
        return None

    return merge_scales


def _skip_integers(sharing: Sharing) -> Rule:
    @rule(ScaleSteps)
    def stay_in_floats(call: Call) -> Expr | None:
        """dequantize(to_integer(x, z), s, z) -> clip(round(x), lowest - z, highest - z) * s

        Where nothing else needs the integers between a pair, converting to them and back is wasted.
        """
        match call.args:
            case [Call(attrs=RoundToInteger(dtype, "TOEVEN"), args=[steps, zero]) as rounded, scale, own_zero]:
                alone = rounded not in sharing and dtype in BYTES and steps.checked_type == call.checked_type
                if alone and (offset := scalar(zero)) is not None and offset == scalar(own_zero) and abs(offset) < 256:
                    return SnapSteps(dtypes.lowest(dtype) - offset, dtypes.highest(dtype) - offset)(steps) * scale
        return None

    return stay_in_floats


@rule(BatchMatmul)
def keep_weights_narrow(call: Call) -> Expr | None:
    """x @ dequantize(w, s, z) -> x @ transpose(dequantize_blocks(w, s, z)), for data that is not quantized"""
    match _dequantized(call.args[1]):
        case Constant(steps), Constant(scales), Constant(zero_points):
            return (weight := scaled_columns(steps, scales, zero_points)) and call.attrs(call.args[0], weight)
    return None


def recognize_integer_products(body: Expr, target: Target) -> Expr:
    """It expands composite operators too, since `qnn.dequantize` has to be kept from expanding with them."""
    if not any(isinstance(node, Call) and isinstance(node.attrs, Dequantize) for node in ir.post_order(body)):
        return body
    tidying = (fold_all_but_weights, *(tidy for tidy in SHAPE_RULES if tidy is not fold_call))
    body = rewrite(body, Rules(resolve_dynamic(), keep_dequantize_whole, expand_operator, take_field))
    body = rewrite(body, Rules(*tidying, _prefer("uint8" if target.arch == "x86_64" else "int8")))
    integers = (move_integers, concatenate_integers, cancel_pair, multiply_integers, add_integer_bias)
    body = eliminate_common_subexpressions(rewrite(body, Rules(*tidying, *integers)))
    sharing = Sharing(body)
    body = rewrite(body, Rules(*tidying, _requantizing(sharing)), sharing)
    sharing = Sharing(body)
    return rewrite(body, Rules(_skip_integers(sharing), keep_weights_narrow), sharing)

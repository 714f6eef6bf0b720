"""Relay's SimplifyExpr: small rewrites that keep to the operators a user can write, and fold no other constants."""

from typing import Any

import numpy as np

from baton.base import dtypes
from baton.base.dims import ANY
from baton.compiler.passes.matching import REGROUPABLE, is_static, operands, scalar
from baton.compiler.passes.simplify import drop_neutral_operand
from baton.ir import Call, Constant, Expr, Rule, Rules, Sharing, const, rewrite, rule
from baton.ops import like
from baton.ops.base import inverse
from baton.ops.binary import Add, Divide, Multiply
from baton.ops.creation import Filled, Full, Ones, Zeros
from baton.ops.elementwise import Binary
from baton.ops.interpreter import apply_operator
from baton.ops.layouts import Layout, LayoutTransform
from baton.ops.ordering import ArgSort
from baton.ops.qnn.conversion import Dequantize
from baton.ops.reduction import ArgReduction
from baton.ops.shape import BroadcastTo, Reshape, ReverseReshape, Transpose, reshape, transpose
from baton.ops.unary import Cast, Rsqrt, Sqrt
from baton.relay.passes.simplify_casts import CAST_RULES

# Float constants are regrouped only in this range. Beyond it, a program may count on their rounding or overflow.
_SMALLEST_FACTOR, _LARGEST = 2.0**-40, 2.0**16


@rule(like.FilledLike, like.FullLike, like.ReshapeLike, like.CollapseSumLike, like.BroadcastToLike)
def make_shape_explicit(call: Call) -> Expr | None:
    """reshape_like(x, y) -> reshape(x, y.shape), and likewise for the other `_like` operators"""
    if not is_static(call):
        return None
    shape, dtype = call.tensor_type.concrete_shape, call.tensor_type.dtype
    match call.attrs:
        case like.FilledLike(value=value):
            return (Ones if value else Zeros)(shape, dtype)()
        case like.FullLike():
            return Full(shape, dtype)(call.args[1])
        case like.ReshapeLike():
            return Reshape(shape, allowzero=0 in shape)(call.args[0])
        case like.CollapseSumLike():
            return like.CollapseSumTo(shape)(call.args[0], const(np.array(shape), "int32"))
    return BroadcastTo(shape)(call.args[0])


@rule(like.CastLike)
def make_dtype_explicit(call: Call) -> Expr | None:
    """cast_like(x, y) -> cast(x, y.dtype)"""
    return call.args[0].astype(call.tensor_type.dtype)


def _fill_value(expr: Expr) -> Expr | None:
    match expr:
        case Call(attrs=Filled() | like.FilledLike() as filled):
            return const(filled.value, expr.tensor_type.dtype)
        case Call(attrs=Full() | like.FullLike(), args=[*_, Constant(value)]):
            return Constant(apply_operator(Cast(expr.tensor_type.dtype), [value]).reshape(()))
    return None


@rule(Binary)
def broadcast_fill_value(call: Call) -> Expr | None:
    """op(x, full(c, x.shape)) -> op(x, c)"""
    for side, (filled, other) in enumerate([call.args, call.args[::-1]]):
        if (value := _fill_value(filled)) is None or other.tensor_type.shape != call.tensor_type.shape:
            continue
        if ANY not in filled.tensor_type.shape or other in filled.children:  # Else it may be the one that is larger.
            return call.with_children([other, value] if side else [value, other])
    return None


@rule(Add)
def multiply_for_double(call: Call) -> Expr | None:
    """x + x -> x * 2"""
    return call.args[0] * 2 if call.args[0] is call.args[1] and call.tensor_type.dtype != "bool" else None


@rule(Divide)
def multiply_by_rsqrt(call: Call) -> Expr | None:
    """c / sqrt(x) -> c * rsqrt(x)"""
    match call.args:
        case [Constant() as numerator, Call(attrs=Sqrt(), args=[x])]:
            return numerator * Rsqrt()(x)
    return None


@rule(ArgReduction, ArgSort)
def order_quantized_values(call: Call) -> Expr | None:
    """argmax(dequantize(q)) -> argmax(q), and likewise for argmin and argsort

    Dequantizing keeps the order if there is one positive scale, and the floats are wide enough to make no ties.
    """
    match call.args:
        case [Call(attrs=Dequantize(out_dtype="float32" | "float64"), args=[data, scale, zero_point])]:
            is_narrow = dtypes.itemsize(data.tensor_type.dtype) <= 2
            if is_narrow and zero_point.tensor_type.size == 1 and (scalar(scale) or 0) > 0:
                return call.with_children([data])
    return None


@rule(Reshape, ReverseReshape)
def merge_static_reshapes(call: Call) -> Expr | None:
    """reshape(reshape(x, a), b) -> reshape(x, b)"""
    match call.args:
        case [Call(attrs=Reshape() | ReverseReshape(), args=[x])] if is_static(call):
            return reshape(x, call.tensor_type.shape)
    return None


def _permutation(call: Call) -> tuple[int, ...] | None:
    """The axes of a transpose that does what `call` does, if there is one."""
    if isinstance(call.attrs, Transpose):
        return call.attrs.permutation(call.tensor_type.rank)
    old, new = Layout(call.attrs.src_layout), Layout(call.attrs.dst_layout)
    if any(old.blocks(letter) != new.blocks(letter) for letter in old.letters):
        return None
    pairs = (pair for x in old.letters for pair in zip(new.positions(x), old.positions(x), strict=True))
    return tuple(source for _, source in sorted(pairs))


def _reordered(name: str, axes: tuple[int, ...]) -> str | None:
    """The layout `name` after a transpose; None if that changes how the blocks of an axis nest."""
    old = Layout(name)
    blocks = [old.axes[axis].letter for axis in axes if old.axes[axis].block]
    return Layout.of(old.axes[axis] for axis in axes).name if len(set(blocks)) == len(blocks) else None


def _adds_no_zeros(transform: Call) -> bool:
    return is_static(transform) and transform.tensor_type.size == transform.args[0].tensor_type.size


@rule(Transpose, LayoutTransform)
def merge_rearrangements(call: Call) -> Expr | None:
    """transpose(transpose(x, p), q) -> transpose(x, p[q]), where either may be a layout_transform
    transpose(x, identity) -> x
    """
    [inner], second = call.args, _permutation(call)
    if second is not None and list(second) == sorted(second):
        return inner
    if not isinstance(inner, Call) or not isinstance(inner.attrs, Transpose | LayoutTransform):
        return None
    [x], first = inner.args, _permutation(inner)
    earlier: Any = inner.attrs  # A LayoutTransform, wherever it is read.
    if first is not None and second is not None:
        return transpose(x, [first[axis] for axis in second])
    if first is not None:
        source, target = _reordered(call.attrs.src_layout, inverse(first)), call.attrs.dst_layout
    elif second is not None:
        source, target = earlier.src_layout, _reordered(earlier.dst_layout, second)
    elif earlier.dst_layout == call.attrs.src_layout and _adds_no_zeros(inner):
        source, target = earlier.src_layout, call.attrs.dst_layout
    else:
        return None
    return None if source is None or target is None else LayoutTransform(source, target)(x)


def _combined(operator: Add | Multiply, a: Constant, b: Constant) -> Constant | None:
    """One constant for two, unless it is larger than both, or regrouping them may do more than round otherwise."""
    if np.broadcast(a.value, b.value).size > max(a.value.size, b.value.size):
        return None
    result, dtype = Constant(apply_operator(operator, [a.value, b.value])), a.tensor_type.dtype
    if dtype in dtypes.INTEGERS:
        return result
    sizes = [np.abs(dtypes.widen(constant.value)) for constant in (a, b, result)]
    vanishes = isinstance(operator, Multiply) and any((size < _SMALLEST_FACTOR).any() for size in sizes)
    return result if dtype in REGROUPABLE and not vanishes and all((size <= _LARGEST).all() for size in sizes) else None


def _regroup_constants(sharing: Sharing) -> Rule:
    def with_constant(expr: Expr, operator: type) -> tuple[Expr, Constant] | None:
        pairs = operands(expr, operator)
        return next(((x, c) for x, c in pairs if isinstance(c, Constant) and not isinstance(x, Constant)), None)

    @rule(Add, Multiply)
    def regroup_constants(call: Call) -> Expr | None:
        """(x + a) + b -> x + (a + b)
        (x * a) * b -> x * (a * b)
        (x + a) * b -> x * b + a * b

        Any run of additions and multiplications of constants ends as `x * a + b`.
        """
        operator = call.attrs
        if not (outer := with_constant(call, type(operator))) or outer[0] in sharing:
            return None
        inner, second = outer
        if (found := with_constant(inner, type(operator))) and (both := _combined(operator, found[1], second)):
            return call.with_children([found[0], both])
        if isinstance(operator, Multiply) and (found := with_constant(inner, Add)):
            shift = _combined(operator, found[1], second)
            return None if shift is None else found[0] * second + shift
        return None

    return regroup_constants


_AFTER_LAYOUTS = (broadcast_fill_value, drop_neutral_operand, merge_static_reshapes, *CAST_RULES)


def simplify_expressions(body: Expr) -> Expr:
    sharing = Sharing(body)
    rules = Rules(
        make_shape_explicit,
        make_dtype_explicit,
        *_AFTER_LAYOUTS,
        multiply_for_double,
        multiply_by_rsqrt,
        order_quantized_values,
        merge_rearrangements,
        _regroup_constants(sharing),
    )
    return rewrite(body, rules, sharing)


def simplify_after_layouts(body: Expr) -> Expr:
    """Only the rules that leave layouts and the order of the arithmetic as they are."""
    return rewrite(body, Rules(*_AFTER_LAYOUTS))

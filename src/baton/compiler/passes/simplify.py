"""Algebraic identities. Each holds for NaN and infinity too."""

from baton.base import dtypes
from baton.compiler.passes.fold_constants import fold_call
from baton.compiler.passes.matching import same_type, scalar
from baton.ir import Call, Constant, Expr, Rules, const, rewrite, rule
from baton.ops.activation import Softplus
from baton.ops.binary import Add, Divide, Minimum, Multiply, Power, Subtract, Where
from baton.ops.padding import Pad
from baton.ops.shape import BroadcastTo, Reshape, Transpose, reshape, transpose
from baton.ops.slicing import Concatenate, StridedSlice
from baton.ops.unary import Cast, Copy, Exp, Tanh

_SATURATED = 20.0  # From here on, tanh rounds to 1 even in float64.


def permutation(call: Call) -> tuple[int, ...]:
    axes: tuple[int, ...] = call.attrs.permutation(call.tensor_type.rank)
    return axes


@rule(Transpose)
def merge_transposes(call: Call) -> Expr | None:
    """transpose(transpose(x, p), q) -> transpose(x, p[q])"""
    match call.args:
        case [Call(attrs=Transpose(), args=[x]) as inner]:
            first = permutation(inner)
            return transpose(x, [first[axis] for axis in permutation(call)])
    return None


@rule(Transpose)
def reshape_for_transpose(call: Call) -> Expr | None:
    """transpose(x) -> reshape(x)

    Moving only axes of size 1 moves no data.
    """
    [x] = call.args
    moved = [axis for axis in permutation(call) if x.tensor_type.shape[axis] != 1]
    return reshape(x, call.tensor_type.shape) if moved == sorted(moved) else None


@rule(Reshape)
def merge_reshapes(call: Call) -> Expr | None:
    """reshape(reshape(x, a), b) -> reshape(x, b)"""
    match call.args:
        case [Call(attrs=Reshape(), args=[x])]:
            return reshape(x, call.tensor_type.shape)
    return None


@rule(Reshape, BroadcastTo, Cast, Copy)
def drop_unchanged(call: Call) -> Expr | None:
    """reshape(x, x.shape), broadcast_to(x, x.shape), cast(x, x.dtype), copy(x) -> x"""
    [x] = call.args
    keeps_shape = isinstance(call.attrs, Cast | Copy)
    return x if same_type(call, x) or (keeps_shape and call.checked_type == x.checked_type) else None


@rule(StridedSlice)
def drop_whole_slice(call: Call) -> Expr | None:
    """x[:] -> x"""
    shape = call.args[0].tensor_type.shape
    return call.args[0] if call.attrs.ranges(shape) == [(0, 1, size) for size in shape] else None


@rule(Pad)
def drop_empty_padding(call: Call) -> Expr | None:
    """pad(x, 0) -> x"""
    return call.args[0] if all(pair == (0, 0) for pair in call.attrs.pad_width) else None


@rule(Concatenate)
def drop_lone_concatenation(call: Call) -> Expr | None:
    """concatenate([x]) -> x"""
    return call.args[0].children[0] if len(call.args[0].children) == 1 else None


@rule(Add, Subtract, Multiply, Divide, Power)
def drop_neutral_operand(call: Call) -> Expr | None:
    """x + 0, x - 0, x * 1, x / 1, x ** 1 -> x"""
    a, b = call.args
    identity = 0 if isinstance(call.attrs, Add | Subtract) else 1
    for x, neutral in [(a, b), (b, a)] if isinstance(call.attrs, Add | Multiply) else [(a, b)]:
        if scalar(neutral) == identity and x.checked_type == call.checked_type:
            return x
    return None


@rule(Power)
def multiply_for_small_power(call: Call) -> Expr | None:
    """x ** 2 -> x * x, and x ** 3 -> x * x * x"""
    x, exponent = call.args
    if scalar(exponent) not in (2, 3) or x.checked_type != call.checked_type:
        return None
    return x * x if scalar(exponent) == 2 else x * x * x


@rule(Tanh)
def shorten_mish(call: Call) -> Expr | None:
    """tanh(softplus(x)) -> n / (n + 2), where n is exp(x) * (exp(x) + 2)"""
    match call.args:
        case [Call(attrs=Softplus(), args=[x])] if x.tensor_type.dtype not in dtypes.HALVES:
            e = Exp()(Minimum()(x, const(_SATURATED, x.tensor_type.dtype)))
            return (n := e * (e + 2)) / (n + 2)
    return None


@rule(Where)
def choose_known_side(call: Call) -> Expr | None:
    """where(True, x, y) -> x, and where(False, x, y) -> y"""
    condition, x, y = call.args
    if not isinstance(condition, Constant) or condition.value.any() != condition.value.all():
        return None
    return BroadcastTo(call.tensor_type.shape)(x if condition.value.all() else y)


SHAPE_RULES = (fold_call, merge_transposes, merge_reshapes, drop_unchanged)


def simplify(body: Expr) -> Expr:
    """Also folds constants, since each makes work for the other."""
    rules = Rules(
        *SHAPE_RULES,
        drop_whole_slice,
        drop_empty_padding,
        drop_lone_concatenation,
        drop_neutral_operand,
        multiply_for_small_power,
        shorten_mish,
        choose_known_side,
    )
    return rewrite(body, rules)


def simplify_shapes(body: Expr) -> Expr:
    """For after the layouts are chosen: until then, a transpose of any size says which layout a tensor has."""
    return rewrite(body, Rules(*SHAPE_RULES, reshape_for_transpose))

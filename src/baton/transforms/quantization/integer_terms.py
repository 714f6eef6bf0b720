"""Saying a float model in the operators that have integer forms."""

from functools import reduce

import numpy as np

from baton import ir
from baton.base import dtypes
from baton.base.errors import UnsupportedError
from baton.compiler.passes.common_subexpressions import eliminate_common_subexpressions
from baton.compiler.passes.expand import take_field
from baton.compiler.passes.fold_constants import fold_call, fold_program
from baton.compiler.passes.fold_padding import absorb_padding
from baton.compiler.passes.integers.affine import QTensor, covering
from baton.compiler.passes.integers.conversion import is_float, no_integer_form
from baton.compiler.passes.integers.rules import RULES
from baton.compiler.passes.matching import is_call, operands, scalar
from baton.compiler.passes.recognize import split_layer_norm
from baton.compiler.passes.simplify import drop_neutral_operand, drop_unchanged, merge_reshapes, merge_transposes
from baton.ir import Call, Constant, Expr, Function, IRModule, Rule, Rules, Sharing, const, rebuilt, rewrite, rule
from baton.ops.activation import Clip, LogSoftmax
from baton.ops.base import Operator, leaves_of
from baton.ops.binary import Add, Divide, Multiply, Subtract, Where
from baton.ops.convolution import Filtering
from baton.ops.elementwise import Elementwise
from baton.ops.histogram import mask_level
from baton.ops.indexing import Take
from baton.ops.layouts import Layout
from baton.ops.matmul import BatchMatmul, Dense, Matmul
from baton.ops.precision import ImplicitCast
from baton.ops.qnn.conversion import Conversion, Dequantize, Quantize
from baton.ops.qnn.parameters import QUANTIZED, converted, is_zero
from baton.ops.qnn.simulation import Coarsen
from baton.ops.reduction import ArgReduction, Max, Sum
from baton.ops.resampling import Blend
from baton.ops.resize import Resizing, Scaling
from baton.ops.shape import along
from baton.ops.unary import Cast, Exp, Log
from baton.transforms.quantization.layers import find_layers
from baton.transforms.quantization.nearest import nearest_weight
from baton.transforms.quantization.unrolling import unroll_recurrences

_TIDYING = (take_field, merge_reshapes, merge_transposes, drop_unchanged, drop_neutral_operand)


def in_integer_terms(module: IRModule) -> IRModule:
    """Of a prepared module. The layers that have no recipe get 8-bit weights here, each rounded to the nearest."""
    main = _in_float32(module["main"])
    expanding = Rules(
        fold_floats,
        drop_coarsening,
        split_layer_norm,
        split_log_softmax,
        split_blend,
        read_bytes,
        expand_unknown,
        *_TIDYING,
    )
    body = ir.Tuple(leaves_of(main.body)) if isinstance(main.body.checked_type, ir.TupleType) else main.body
    body = rewrite(body, Rules(fold_floats, unroll_recurrences()))
    body = fold_program(rewrite(body, expanding))
    body = fold_program(
        rewrite(
            body,
            Rules(absorb_padding, multiply_by_reciprocal, add_negative, select_for_mask, drop_zero_term, prefer_signed),
        )
    )
    sharing = Sharing(body := eliminate_common_subexpressions(body))
    body = rewrite(body, Rules(_merge_constants(sharing), *_TIDYING), sharing)
    module = ir.infer_types(IRModule({"main": Function(main.params, body, attrs=main.attrs)}))
    for node in ir.post_order(module["main"].body):  # Before the samples are run.
        if not isinstance(node, Call) or isinstance(node.attrs, Conversion | Elementwise | ArgReduction):
            continue
        if node.attrs.op.name not in RULES and _is_on_floats(node):
            raise no_integer_form(node, "it has no integer form")
    fitted = {layer.call for layer in find_layers(module) if not (layer.unsupported or layer.is_table)}
    done: dict[Expr, Expr] = {}
    for node in ir.post_order(module["main"].body):
        children = [done[child] for child in node.children]
        if is_call(node, Filtering | Dense | Matmul | BatchMatmul | Take) and node not in fitted:
            with ir.located(node.span):
                children = [_rounded(node, x) if isinstance(x, Constant) and is_float(x) else x for x in children]
        done[node] = node.with_children(children)
    return ir.infer_types(IRModule({"main": module["main"].with_body(done[module["main"].body])}))


def _is_on_floats(call: Call) -> bool:
    """Scales are floats too, so constants do not count."""
    return is_float(call) or any(is_float(arg) and not isinstance(arg, Constant) for arg in call.args)


def _in_float32(main: Function) -> Function:
    """With float32 for its inputs and outputs too, unlike `widen_halves`. It refuses what is not a plain graph."""
    params = [ir.var(x.name_hint, shape=x.tensor_type.shape) if is_float(x) else x for x in main.params]
    others = {"float16", "bfloat16", *(x.tensor_type.dtype for x in main.params if is_float(x))}
    done = dict[Expr, Expr](zip(main.params, params, strict=True))
    for node in ir.post_order(main.body, done, enter_functions=False):
        is_other = isinstance(node.known_type, ir.TensorType) and node.known_type.dtype in others
        if isinstance(node, Constant):
            done[node] = converted(node, "float32") if is_other else node
        elif is_call(node, Cast | ImplicitCast) and is_other:
            done[node] = converted(done[node.children[0]], "float32")
        elif isinstance(node, Call) and is_other and getattr(node.attrs, "out_dtype", None) in others:
            with ir.located(node.span):
                done[node] = node.attrs.replace(out_dtype="float32")(*(done[arg] for arg in node.args))
        elif ir.is_operator_call(node) or isinstance(node, ir.Tuple | ir.TupleGetItem):
            done[node] = rebuilt(node, done)
        else:
            named = [each for each in reversed(ir.post_order(node)) if each.span] if not node.span else [node]
            where = f", at the layer {str(named[0].span)!r}" if named else ""
            raise UnsupportedError(f"integer_only takes no branches, loops or subgraphs, and the model has one{where}")
    return Function(params, done[main.body], attrs=main.attrs)


@rule(Operator)
def fold_floats(call: Call) -> Expr | None:
    """op(constants...) -> constant, unless it dequantizes a weight"""
    return None if isinstance(call.attrs, Dequantize) else fold_call.function(call)


@rule(Coarsen)
def drop_coarsening(call: Call) -> Expr:
    """coarsen(x) -> x, which gets a fixed grid instead"""
    return call.args[0]


@rule(LogSoftmax)
def split_log_softmax(call: Call) -> Expr:
    """log_softmax(x) -> d - log(sum(exp(d))), where d = x - max(x)"""
    [x], axes = call.args, (call.attrs.axis,)
    distances: Expr = x - Max(axes, keepdims=True)(x)
    return distances - Log()(Sum(axes, keepdims=True)(Exp()(distances)))


@rule(Blend)
def split_blend(call: Call) -> Expr | None:
    """blend(x, positions, weights) -> the sum of take(x, position) * weight, along one axis"""
    match call.attrs.axes, call.args[0], fold_program(call.args[1]), fold_program(call.args[2]):
        case [axis], x, ir.Tuple([Constant(positions)]), ir.Tuple([Constant(weights)]):
            takes = (Take(axis, mode="clip")(x, const(each, "int32")) for each in positions)
            terms = [fold_program(along(const(each, "float32"), axis, x)) for each in weights]
            return reduce(Add(), map(Multiply(), takes, terms))
    return None


@rule(Cast)
def read_bytes(call: Call) -> Expr | None:
    """cast(x, "float32") -> dequantize(x, 1, 0). A clip that changes nothing gives wider ones a place to be rounded"""
    [x], dtype = call.args, call.args[0].tensor_type.dtype
    if not is_float(call) or dtype not in (*QUANTIZED, "bool"):
        return None
    real: Expr = Dequantize()(x.astype("int8") if dtype == "bool" else x, const(1.0), const(0))
    return real if dtypes.itemsize(dtype) == 1 else Clip(dtypes.lowest(dtype), dtypes.highest(dtype))(real)


@rule(Operator)
def expand_unknown(call: Call) -> Expr | None:
    """op(x) -> the operators that define it, if it has no integer form. That of a resize would blend in floats"""
    is_known = call.attrs.op.name in RULES and not isinstance(call.attrs, Resizing | Scaling)
    if is_known or isinstance(call.attrs, Conversion | Elementwise) or not _is_on_floats(call):
        return None
    expansion: Expr | None = call.attrs.decompose(*call.args)
    return expansion


@rule(Divide)
def multiply_by_reciprocal(call: Call) -> Expr | None:
    """x / y -> x * (1 / y)"""
    x, y = call.args
    return x * (const(1, call.tensor_type.dtype) / y) if is_float(call) and scalar(x) != 1 else None


@rule(Subtract)
def add_negative(call: Call) -> Expr | None:
    """x - constant -> x + -constant"""
    x, y = call.args
    return x + Constant(np.asarray(-y.value)) if is_float(call) and isinstance(y, Constant) else None


@rule(Add)
def select_for_mask(call: Call) -> Expr | None:
    """x + mask -> where(mask == 0, x, -inf), for a constant of zeros and of numbers that hide a logit"""
    for x, mask in operands(call, Add) if is_float(call) else ():
        if isinstance(mask, Constant) and mask.value.any() and x.checked_type == call.checked_type:
            is_open = mask.value == 0
            if is_open.any() and (mask.value[~is_open] <= mask_level("float32")).all():
                return Where()(Constant(is_open), x, const(-np.inf))
    return None


@rule(Add)
def drop_zero_term(call: Call) -> Expr | None:
    """x + y * 0 -> x, as where a cell starts from zeros. In integers, y is finite"""
    for x, term in operands(call, Add):
        if x.checked_type == call.checked_type and any(is_zero(factor) for factor, _ in operands(term, Multiply)):
            return x
    return None


@rule(Dequantize)
def prefer_signed(call: Call) -> Expr | None:
    """dequantize(uint8, s, z) -> dequantize(int8, s, z - 128), of a constant or of a quantize"""
    steps, scale, zero_point = call.args
    if steps.tensor_type.dtype != "uint8" or not isinstance(zero_point, Constant):
        return None
    if isinstance(steps, Constant):
        steps = const(steps.value.astype(np.int16) - 128, "int8")
    elif isinstance(steps, Call) and isinstance(steps.attrs, Quantize):
        steps = steps.attrs.replace(out_dtype="int8")(*steps.args[:2], converted(steps.args[2], "int32") - 128)
    else:
        return None
    result: Expr = call.attrs(steps, scale, converted(zero_point, "int32") - 128)
    return result


def _merge_constants(sharing: Sharing) -> Rule:
    @rule(Add, Multiply)
    def merge(call: Call) -> Expr | None:
        """(x + a) + b -> x + (a + b);  (x * a) * b -> x * (a * b);  (x + a) * b -> x * b + a * b"""
        for inner, b in operands(call, type(call.attrs)) if is_float(call) else ():
            for x, a in operands(inner, Add | Multiply) if isinstance(b, Constant) and inner not in sharing else ():
                if isinstance(a, Constant) and is_call(inner, type(call.attrs)):
                    return call.with_children([x, fold_program(call.attrs(a, b))])
                if isinstance(a, Constant) and is_call(inner, Add):
                    return x * b + fold_program(a * b)
        return None

    return merge


def _rounded(layer: Expr, weight: Constant) -> Expr:
    """The weight as a dequantized one. A convolution's has a scale for each output channel."""
    assert isinstance(layer, Call)
    if not np.isfinite(weight.value).all():
        raise no_integer_form(layer, "its weight holds NaN or infinity")
    if isinstance(layer.attrs, Filtering) and layer.attrs.groups == 1 and weight is layer.args[1]:
        return nearest_weight(weight.value, Layout(layer.attrs.kernel_layout).index("O"))
    return QTensor(weight, covering(weight.value, "int8")).constant(weight).dequantized("float32")

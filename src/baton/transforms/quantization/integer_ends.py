"""From a model whose every tensor is rounded to one with no floats: int8 inputs and outputs, and integers between."""

from dataclasses import replace

from baton import ir
from baton.base.dtypes import BYTES
from baton.base.errors import UnsupportedError
from baton.compiler.passes.expand import expand_composites
from baton.compiler.passes.integers import in_integers
from baton.compiler.passes.integers.affine import covering
from baton.compiler.passes.integers.conversion import is_float, no_integer_form
from baton.compiler.passes.matching import is_call, scalar
from baton.compiler.passes.simplify import simplify
from baton.frontends.state import with_scaled_state
from baton.ir import Call, Constant, Expr, Function, IRModule, Tuple, const
from baton.ir.scales import INTEGER_ONLY, Scales, TensorScale, scales_of, with_scales
from baton.ir.signature import output_names
from baton.ir.state import state_of
from baton.ops.qnn.conversion import Dequantize, Quantize
from baton.transforms.quantization.layers import users_of


def without_floats(module: IRModule) -> IRModule:
    main, users = module["main"], users_of(module)
    inputs, outputs = (dict(table) for table in scales_of(main))
    params, reals = list(main.params), dict[Expr, Expr]()
    for number, param in enumerate(main.params):
        if is_float(param):
            rounding = next((user for user in users[param] if is_call(user, Quantize)), None)
            inputs[param.name_hint] = scale = _scale_of(rounding) if rounding else TensorScale(1.0, 0)
            params[number] = ir.var(param.name_hint, shape=param.tensor_type.shape, dtype="int8")
            reals[param] = Dequantize()(params[number], *_parameters(scale))
    names = iter(output_names(main))

    def rounded(result: Expr) -> Expr:
        if isinstance(result, Tuple):
            return Tuple([rounded(field) for field in result.fields])
        name = next(names)
        if not is_float(result):
            return result
        outputs[name] = scale = _scale_of(result)
        with ir.located(result.span):
            return Quantize(rounding="TOEVEN")(result, *_parameters(scale))

    body = in_integers(rounded(ir.substitute(main.body, reals)))
    for node in ir.post_order(simplify(expand_composites(body))):
        if isinstance(node, Call) and is_float(node):
            raise no_integer_form(node, "it would need floats on the way")
    main = with_scales(Function(params, body, attrs=main.attrs), Scales(inputs, outputs)).with_attr(INTEGER_ONLY, True)
    state = [
        replace(each, initial=inputs[each.input].quantize(each.initial))
        if each.initial is not None and each.initial.dtype.kind == "f"
        else each
        for each in state_of(module)
    ]
    return with_scaled_state(ir.infer_types(IRModule({"main": main})), state)


def _parameters(scale: TensorScale) -> tuple[Expr, Expr]:
    return const(scale.scale, "float32"), const(scale.zero_point, "int32")


def _scale_of(node: Expr) -> TensorScale:
    """As int8: that of a conversion, or of the one whose values `node` moves."""
    while not isinstance(node, Constant) and not is_call(node, Quantize | Dequantize):
        node = node.children[0]
    if isinstance(node, Constant):
        type_ = covering(node.value, "int8")
        return TensorScale(scalar(type_.scale), scalar(type_.zero_point))
    steps, scale, zero_point = node.children
    dtype = (node if is_call(node, Quantize) else steps).tensor_type.dtype
    if scalar(scale) is None or scalar(zero_point) is None or dtype not in BYTES:
        where = f", and {str(node.span)!r} does not give it that" if node.span else ""
        raise UnsupportedError(f"an input or an output needs 8 bits with one constant scale{where}")
    return TensorScale(scalar(scale), scalar(zero_point) - (128 if dtype == "uint8" else 0))

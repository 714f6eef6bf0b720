"""Specializing the inputs of a module's `main`: their shapes, and which of them are weights."""

from collections.abc import Iterable, Mapping, Sequence

from baton import ir
from baton.base import dims
from baton.base.dims import Size, Symbol
from baton.base.dtypes import Array
from baton.base.errors import InputError, abridged, warn
from baton.ir import Call, Expr, Function, IRModule, TensorType, Type, Var, is_operator_call
from baton.ir.signature import defaulted_inputs
from baton.ir.weights import named_weight
from baton.runtime.artifact import TensorSpec
from baton.runtime.inputs import check_names, gather, irreplaceable, missing_inputs, solve

Shapes = Mapping[str, Sequence[int]]  # Of inputs, by name.


def specialize(module: IRModule, shapes: Shapes, params: Mapping[str, Array]) -> IRModule:
    """`module` with inputs of these shapes, and constants in place of the inputs that `params` names."""
    if not shapes and not params:
        return module
    main: Function = module["main"]
    inputs = {param.name_hint: param for param in main.params}
    check_names(shapes, inputs)
    if replaced := params.keys() & defaulted_inputs(main):
        raise irreplaceable(min(replaced))
    warn_of_unused(params, inputs)
    replacements: dict[Expr, Expr] = {}
    sizes: dict[Symbol, Size] = {}
    for name, param in inputs.items():
        if name not in params and name not in shapes:
            continue
        if sum(other.name_hint == name for other in main.params) > 1:
            raise InputError(f"two inputs are both named {name!r}")
        new = replacements[param] = weight(param, params[name]) if name in params else _reshaped(param, shapes[name])
        for declared, size in zip(_declared(param, new.tensor_type).shape, new.tensor_type.shape, strict=True):
            if isinstance(declared, Symbol) and sizes.setdefault(declared, size) != size:
                raise InputError(f"{declared} is {size} in {name!r}, and {sizes[declared]} in an input before it")
    result = module.clone()
    result["main"] = _rebuilt(main, replacements, sizes)
    return result


def warn_of_unused(params: Iterable[str], inputs: Iterable[str]) -> None:
    if unused := sorted(set(params).difference(inputs)):
        warn(f"the model has no parameter named {abridged(list(map(repr, unused)))}")


def _declared(param: Var, otherwise: TensorType) -> TensorType:
    if not isinstance(declared := param.type_annotation or otherwise, TensorType):
        raise InputError(f"input {param.name_hint!r} has type {declared}, and is not a tensor")
    return declared


def weight(param: Var, array: Array) -> ir.Constant:
    declared, name = _declared(param, TensorType(array.shape, array.dtype)), param.name_hint
    if declared.rank != array.ndim or not all(map(dims.same, declared.shape, array.shape)):
        expected = dims.format_shape(declared.shape)
        raise InputError(f"parameter {name!r} has shape {list(array.shape)}, and the model expects {expected}")
    [converted] = gather([TensorSpec(name, array.shape, declared.dtype)], {name: array})
    return named_weight(converted.copy() if converted is array else converted, name)


def _reshaped(param: Var, shape: Sequence[int]) -> Expr:
    declared = _declared(param, TensorType(shape))
    check_new_shape(param.name_hint, declared.shape, shape)
    return Var(param.name_hint, TensorType(shape, declared.dtype), param.span)


def check_new_shape(name: str, declared: Sequence[Size], given: Sequence[int]) -> None:
    """A user may change the sizes that a model fixes, with a warning, and not the rank."""
    change = f"input {name!r} is given the shape {list(given)}, and the model declares {dims.format_shape(declared)}"
    if len(given) != len(declared):
        raise InputError(change)
    if any(isinstance(old, int) and old != new for old, new in zip(declared, given, strict=True)):
        warn(change)


def check_examples(specs: Sequence[TensorSpec], examples: Shapes) -> None:
    """Each input needs one, of a shape that suits it."""
    if missing := [spec for spec in specs if spec.name not in examples]:
        raise missing_inputs(missing, examples)
    solve(specs, [tuple(examples[spec.name]) for spec in specs])


def _rebuilt(main: Function, done: dict[Expr, Expr], sizes: Mapping[Symbol, Size]) -> Function:
    """The types that inference wrote into `main` follow from its inputs, so those that these may change are dropped."""
    changed = any(old.known_type not in (None, new.known_type) for old, new in done.items())
    if changed:
        lets = (node for node in ir.post_order(main) if isinstance(node, ir.Let))
        done.update(
            {n.var: Var(n.var.name_hint, None, n.var.span) for n in lets if n.var.known_type == n.value.known_type}
        )
    for node in ir.post_order(main, done):
        children = [done[child] for child in node.children]
        if isinstance(node, Var) and node.type_annotation and sizes:
            done[node] = Var(node.name_hint, _with_sizes(node.type_annotation, sizes), node.span)
        elif is_operator_call(node) and sizes:
            done[node] = Call(node.op, children, node.attrs.substitute(sizes), span=node.span)
        elif isinstance(node, Function):
            kept = [child for child in children[:-1] if isinstance(child, Var)]
            result = None if changed and node is main else node.ret_type and _with_sizes(node.ret_type, sizes)
            done[node] = Function(kept, children[-1], result, node.type_params, node.attrs, node.span)
        else:
            done[node] = node.with_children(children)
    function = done[main]
    assert isinstance(function, Function)
    return function


def _with_sizes(type_: Type, sizes: Mapping[Symbol, Size]) -> Type:
    if isinstance(type_, TensorType):
        return TensorType([dims.substitute(size, sizes) for size in type_.shape], type_.dtype)
    return type_.map(lambda child: _with_sizes(child, sizes))

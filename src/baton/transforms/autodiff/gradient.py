"""The gradient of a function, and of a model."""

import inspect
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress

from baton import ir
from baton.base.errors import ArgumentError, InputError, UnsupportedError
from baton.compiler.passes.bindings import fresh
from baton.compiler.passes.call_graph import unused_name
from baton.compiler.passes.inline import Inliner
from baton.ir import Expr, Function, IRModule, TensorType, Var
from baton.ir.signature import OUTPUT_NAMES, output_names
from baton.ir.state import state_of, with_state
from baton.ir.types import is_data
from baton.ir.weights import named_weights, unknown_name
from baton.ops.like import OnesLike
from baton.transforms.autodiff.tape import taped
from baton.transforms.autodiff.trace import Trace, gradient_of
from baton.transforms.autodiff.trees import is_real, joined, leaves, real_leaves, split

Loss = Callable[..., Expr | Mapping[str, Expr]]


def differentiate(
    function: Function, module: IRModule, wanted: Collection[int], *, as_graph: bool, whole: bool
) -> Function:
    """A function that gives `(result, gradients)`: those of the parameters at `wanted`, in their order.

    They are of the sum of the result's elements; unless `whole`, of just its first tensor's. With `as_graph`, a program
    that is a graph of operators gives one. Any other keeps a tape, and `module` gains the functions that it calls.
    """
    scratch, name = module.clone(), unused_name(module, "differentiated")
    scratch[name] = function
    scratch = ir.infer_types(scratch).clone()
    if graph := _as_graph(scratch[name], scratch):
        if as_graph:
            return _of_graph(graph, wanted, whole)
        scratch[name] = graph  # As one run of operators, in which a checkpoint reaches across calls.
    result = taped(scratch, name, wanted, whole=whole)
    del scratch[name]
    module.update(IRModule({key: scratch[key] for key in scratch if key not in module}, scratch.type_definitions))
    return result


def _as_graph(function: Function, module: IRModule) -> Function | None:
    if all(is_data(node.checked_type) for node in (*function.params, function.body)):
        with suppress(UnsupportedError):
            scope = {param: param for param in function.params}
            return Function(function.params, ir.drive(Inliner(module).value(function.body, dict(scope.items()))))
    return None


def _of_graph(function: Function, wanted: Collection[int], whole: bool) -> Function:
    params = list(map(fresh, function.params))
    inputs = list(map(split, params))
    sources = tuple(inputs[position] for position in sorted(wanted))
    trace = Trace(dict(zip(function.params, inputs, strict=True)), real_leaves(sources))
    result = summed = trace.value(function.body)
    while not whole and isinstance(summed, tuple) and summed:
        summed = summed[0]
    terms = trace.pull_back((tensor, OnesLike()(tensor)) for tensor in real_leaves(summed))
    return Function(params, ir.Tuple([joined(result), gradient_of(sources, terms)]))


def value_and_grad(module: IRModule, wrt: str | Iterable[str], *, loss: Loss | None = None) -> IRModule:
    """A module that gives the outputs of `module`, and then the gradient `NAME.grad` for each name in `wrt`.

    A name is that of an input, or of one of `baton.weights(module)`, which becomes an input. The gradients are those of
    the first output, or of the sum of its elements.

    `loss` takes the outputs as Relay expressions and gives the one to use instead, or a dict of several. The variables
    that it brings in, such as labels, become inputs. One that is named as an input or a weight in `wrt` stands for it.
    """
    if not isinstance(module, IRModule):
        raise ArgumentError(f"value_and_grad takes a module, such as baton.load gives, not {type(module).__name__}")
    if not isinstance(wrt, Iterable):
        raise ArgumentError(f"wrt must be a name, or several, not {wrt!r}")
    names = [wrt] if isinstance(wrt, str) else list(wrt)
    if strangers := [name for name in names if not isinstance(name, str)]:
        raise unknown_name(strangers[0], [param.name_hint for param in module["main"].params])
    module, names = ir.infer_types(module).clone(), list(dict.fromkeys(names))
    state = state_of(module)
    main, outputs = _with_loss(_with_inputs(module["main"], names), loss, [each.output for each in state])
    positions = {param.name_hint: position for position, param in enumerate(main.params)}
    if not names:
        raise InputError("wrt names nothing; pass the names of inputs, or of baton.weights(module)")
    for name in names:
        if name not in positions:
            raise unknown_name(name, [*positions, *named_weights(module["main"])])
        if not is_real(type_ := main.params[positions[name]].checked_type):
            raise InputError(f"{name!r} has type {type_}, and only tensors of floats have gradients")
    if taken := [name for name in names if f"{name}.grad" in outputs]:
        raise InputError(f"the model has an output named '{taken[0]}.grad' already")
    wanted = sorted(positions[name] for name in names)
    both = differentiate(main, module, wanted, as_graph=True, whole=False)
    values, gradients = _fields(both.body, 2)
    by_position = dict(zip(wanted, _fields(gradients, len(wanted)), strict=True))
    body = ir.Tuple([*_fields(values, len(outputs)), *(by_position[positions[name]] for name in names)])
    module["main"] = Function(both.params, body, attrs={OUTPUT_NAMES: (*outputs, *(f"{name}.grad" for name in names))})
    return ir.infer_types(with_state(module, state))


def _fields(value: Expr, count: int) -> list[Expr]:
    return list(value.fields) if isinstance(value, ir.Tuple) else [ir.TupleGetItem(value, i) for i in range(count)]


def _with_inputs(main: Function, names: Collection[str]) -> Function:
    """With parameters in the place of the weights among `names`."""
    weights, inputs = named_weights(main), {param.name_hint for param in main.params}
    added = {name: Var(name, weights[name][0].checked_type) for name in names if name in weights and name not in inputs}
    body = ir.substitute(main.body, {constant: param for name, param in added.items() for constant in weights[name]})
    return Function([*main.params, *added.values()], body, attrs=main.attrs)


def _losses(loss: Loss, outputs: Mapping[str, Expr]) -> Mapping[str, Expr]:
    try:
        with suppress(ValueError):  # A built-in function may have no signature.
            inspect.signature(loss).bind(*outputs)
    except TypeError as error:
        raise ArgumentError(f"loss must be a function of the model's outputs, {list(outputs)}: {error}") from None
    found = loss(*outputs.values())
    losses = found if isinstance(found, Mapping) else {"loss": found}
    if losses and all(isinstance(name, str) and isinstance(value, Expr) for name, value in losses.items()):
        for variable in ir.free_vars(ir.Tuple(losses.values())):
            if variable.known_type is None:
                raise ArgumentError(f"the variable {variable.name_hint!r} of the loss needs a shape")
        if all(isinstance(value.checked_type, TensorType) for value in losses.values()):
            return losses
    raise ArgumentError("loss must give a Relay expression for a tensor, or a dict of them by name")


def _with_loss(main: Function, loss: Loss | None, state: Collection[str]) -> tuple[Function, list[str]]:
    """A function that gives a flat tuple, and the names of its fields. The outputs that are `state` come last."""
    outputs: dict[str, Expr] = dict(zip(output_names(main), leaves(split(main.body)), strict=True))
    kept = {name: outputs.pop(name) for name in dict.fromkeys(state)}
    outputs = {**(outputs if loss is None else _losses(loss, outputs)), **kept}
    name, first = next(iter(outputs.items()))
    if not is_real(first.checked_type):
        raise InputError(f"the first output, {name!r}, has type {first.checked_type}, and only floats have gradients")
    body, params = ir.Tuple(outputs.values()), {param.name_hint: param for param in main.params}
    same = {variable: params.setdefault(variable.name_hint, variable) for variable in ir.free_vars(body)}
    for variable, param in same.items():
        if variable.known_type != param.known_type:
            raise InputError(f"{param.name_hint!r} is {param.known_type}, and {variable.known_type} in the loss")
    return Function(params.values(), ir.substitute(body, same)), list(outputs)

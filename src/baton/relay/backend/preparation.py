"""From a module as its author wrote it to one that the compiler takes."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from baton import ir
from baton.compiler import compile
from baton.compiler.listing import listing
from baton.errors import InputError
from baton.ir import Expr, Function, GlobalVar, IRModule, TensorType, TupleType, Type
from baton.relay import transform
from baton.relay.backend import targets
from baton.relay.expr import bind
from baton.runtime import CompiledModel
from baton.runtime.artifact import TensorSpec
from baton.runtime.inputs import gather, solve


def bind_params_by_name(func: Function, params: Mapping[str, Any]) -> Function:
    """`func` with the named parameters made constants. Names that it lacks are passed over."""
    names = [param.name_hint for param in func.params]
    if twice := [name for name in params if names.count(name) > 1]:
        raise InputError(f"several parameters are named {twice[0]!r}, so a value cannot be bound by that name")
    bound: Function = bind(func, {p: _constant(p, params[p.name_hint]) for p in func.params if p.name_hint in params})
    return bound


def _constant(param: ir.Var, value: Any) -> Expr:
    if isinstance(value, Expr):
        return value
    if isinstance(type_ := param.type_annotation, TensorType):
        spec = TensorSpec(param.name_hint, type_.shape, type_.dtype)
        [value] = gather([spec], {spec.name: value})
        solve([spec], [value.shape])
    return ir.Constant(np.array(value))


def with_entry(module: IRModule, entry: Expr) -> IRModule:
    """A module whose `main` does what `entry`, a function or a global, does. It holds only what that can reach."""
    function = module[entry] if isinstance(entry, GlobalVar) else entry
    reached: dict[GlobalVar, Function] = {}
    pending = [function]
    while pending:
        for node in ir.post_order(pending.pop()):
            if isinstance(node, GlobalVar) and node not in reached:
                reached[node] = module[node]
                pending.append(reached[node])
    names = {name.name_hint for name in reached}
    if "main" in names and module["main"] is not function:
        spare = next(name for i in range(len(names)) if (name := f"main_{i}") not in names)
        renamed = {module.get_global_var("main"): GlobalVar(spare)}
        reached = {renamed.get(name, name): ir.substitute(f, renamed) for name, f in reached.items()}  # type: ignore[misc]
        function = ir.substitute(function, renamed)
    result = IRModule(reached, module.type_definitions, module.attrs)
    result["main"] = function
    return result


def prepare(module: IRModule | Function, params: Mapping[str, Any] | None = None) -> IRModule:
    """Bind the parameters, infer types, and apply the legalization rules that the user has registered."""
    module = module.clone() if isinstance(module, IRModule) else IRModule.from_expr(module)
    if params:
        module["main"] = bind_params_by_name(module["main"], params)
    passes: list[transform.Pass] = [transform.InferType()]
    if any(op.has_attr("FTVMLegalize") for op in ir.Op.registry.values()):
        passes.append(transform.Legalize())
    return transform.Sequential(passes)(module)


def compile_graph(module: IRModule, target: Any) -> CompiledModel:
    """The model's inputs are the tensors in the parameters of `main`, in order."""
    return compile(_for_compiler(module, target), targets.spelled(target), exact=_is_exact())


def graph_lister(module: IRModule, target: Any) -> Callable[[str], str]:
    """A function that gives the code of `compile_graph`, as it would be made now, in the language that is named."""
    machine, exact = targets.resolve(target), _is_exact()
    return lambda language: listing(_for_compiler(module, target), machine, exact, language)


def _is_exact() -> bool:
    return bool(transform.PassContext.current().config.get("baton.exact"))


def _for_compiler(module: IRModule, target: Any) -> IRModule:
    with targets.describe(target):
        module = prepare(module)
    return with_entry(module, _flattened(module["main"]))


def _flattened(main: Function) -> Function:
    """`main` with a parameter of a distinct name for each tensor that it takes."""
    params: dict[str, ir.Var] = {}

    def argument(name: str, type_: Type) -> Expr:
        if isinstance(type_, TupleType):
            return ir.Tuple(argument(f"{name}.{i}", field) for i, field in enumerate(type_.fields))
        while name in params:
            name += "_"
        return params.setdefault(name, ir.Var(name, type_))

    arguments = [argument(param.name_hint, param.checked_type) for param in main.params]
    if list(params) == [param.name_hint for param in main.params]:
        return main
    return Function(params.values(), main(*arguments), attrs=main.attrs)

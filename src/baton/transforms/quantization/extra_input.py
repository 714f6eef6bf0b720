"""Giving a program one more input, which any of its functions may read."""

from __future__ import annotations

from collections.abc import Mapping

from baton import ir
from baton.compiler.passes.call_graph import components, used_globals
from baton.ir import Call, Expr, Function, GlobalVar, IRModule, Var, rebuilt
from baton.transforms.offload.calibration.probing import on_host


def with_extra_input(module: IRModule, extra: Var) -> IRModule:
    """The functions that use the free variable `extra`, and their callers, take it as their last parameter."""
    main, twins = module.get_global_var("main"), dict[Expr, GlobalVar]()
    needy = {name for name, function in module.functions.items() if name is main or extra in ir.post_order(function)}
    groups = components(module, [main])
    for group in groups:
        if any(needy.intersection([name, *used_globals(module[name])]) for name in group):
            needy.update(group)
    twins.update({name: GlobalVar(name.name_hint) for group in groups for name in group})
    functions = {}
    for name, twin in twins.items():
        assert isinstance(name, GlobalVar)
        own = Var(extra.name_hint, extra.type_annotation)
        values: dict[Expr, Expr] = {each: _closure(module[each], twins[each], own) for each in needy & twins.keys()}
        functions[twin] = _with_parameter(module[name], own if name in needy else None, {**twins, **values, extra: own})
    return IRModule(functions, module.type_definitions)


def _closure(function: Function, callee: GlobalVar, extra: Var) -> Function:
    """What stands for a global function that now takes `extra`."""
    params = [Var(param.name_hint, None if function.type_params else param.known_type) for param in function.params]
    return Function(params, callee(*params, extra))


def _with_parameter(function: Function, extra: Var | None, replacements: Mapping[Expr, Expr]) -> Function:
    done = dict(replacements)
    for node in ir.post_order(function, replacements):
        done[node] = new = rebuilt(node, done)
        if isinstance(new, Function):
            done[node] = on_host(new)
        elif (
            isinstance(node, Call) and isinstance(node.op, GlobalVar) and isinstance(closure := done[node.op], Function)
        ):
            assert isinstance(closure.body, Call)  # Called directly, a function can still be a native loop.
            done[node] = closure.body.op(*new.children[1:], closure.body.args[-1])
    new = done[function]
    assert isinstance(new, Function)
    return Function([*new.params, *filter(None, [extra])], new.body, new.ret_type, new.type_params, new.attrs)

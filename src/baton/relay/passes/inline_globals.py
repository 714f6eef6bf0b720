"""Inlining the global functions that are marked `Inline`."""

from collections.abc import Mapping

from baton.compiler.passes.bindings import evaluation_order, is_ours
from baton.compiler.passes.call_graph import components, used_globals
from baton.compiler.passes.effects import Effects
from baton.compiler.passes.instantiate import binds_sizes, inlined, renamed
from baton.ir import Call, Expr, Function, GlobalVar, IRModule, infer_types, rebuilt


def inline_globals(module: IRModule) -> IRModule:
    """Recursive functions stay as they are. One that was used, and is inlined everywhere, leaves the module.

    As in Relay, a module without types is not given any, unless it takes them to inline a generic function.
    """
    functions = module.functions.values()
    typed = all(f.ret_type and f.known_type for f in functions)
    if typed or any(f.type_params and f.attrs.get("Inline") for f in functions):
        return infer_types(_inline_all(infer_types(module)))
    return _inline_all(module)


def _inline_all(module: IRModule) -> IRModule:
    effects, result = Effects(module), module.clone()
    ready: dict[Expr, Function] = {}
    for group in components(module, module.functions):
        for name in group:
            if is_ours(module[name]):
                result[name] = _inline(module[name], ready, effects)
        name, function = group[0], result[group[0]]
        recursive = len(group) > 1 or name in used_globals(function)
        if function.attrs.get("Inline") and not recursive and not function.attrs.get("Extern"):
            ready[name] = function
    for name in _used(module) - _used(result):
        if name in ready and name.name_hint != "main":
            del result[name]
    return result


def _used(module: IRModule) -> set[GlobalVar]:
    return {name for function in module.functions.values() for name in used_globals(function)}


def _inline(root: Function, ready: Mapping[Expr, Function], effects: Effects) -> Expr:
    done: dict[Expr, Expr] = {}
    for node in evaluation_order(root):
        if isinstance(node, Call) and node.op in ready and _dissolves(ready[node.op], node):
            done[node] = inlined(node, ready[node.op], [done[arg] for arg in node.args], effects, whole=True)
        else:
            done[node] = renamed(ready[node], {}, {}, whole=True) if node in ready else rebuilt(node, done)
    return done[root]


def _dissolves(callee: Function, call: Call) -> bool:
    """Another compiler's function has to stay a function, for that compiler to find."""
    return "Compiler" not in callee.attrs and not binds_sizes(callee, [arg.known_type for arg in call.args])

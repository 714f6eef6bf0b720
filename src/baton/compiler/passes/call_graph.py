"""Which global functions use which, and dropping those that no entry point reaches."""

from collections.abc import Iterable

from baton import ir
from baton.ir import Expr, Function, GlobalVar, IRModule, Steps


def used_globals(root: Expr) -> list[GlobalVar]:
    return [node for node in ir.post_order(root) if isinstance(node, GlobalVar)]


def components(module: IRModule, entries: Iterable[GlobalVar]) -> list[list[GlobalVar]]:
    """The functions that `entries` reach, in groups that call one another, with callees before their callers."""
    groups: list[list[GlobalVar]] = []
    stack: list[GlobalVar] = []
    positions: dict[GlobalVar, float] = {}

    def visit(name: GlobalVar) -> Steps[float]:
        """The lowest place on the stack that `name` reaches, as in Tarjan's algorithm."""
        if name in positions:
            return positions[name]
        own = len(stack)
        positions[name] = lowest = float(own)
        stack.append(name)
        for callee in used_globals(module[name]):
            lowest = min(lowest, (yield visit(callee)))
        if lowest == own:
            groups.append(stack[own:])
            positions.update(dict.fromkeys(stack[own:], float("inf")))
            del stack[own:]
        return lowest

    for entry in entries:
        ir.drive(visit(entry))
    return groups


def reached_from(module: IRModule, root: Expr) -> dict[GlobalVar, Function]:
    return {name: module[name] for group in components(module, used_globals(root)) for name in group}


def remove_unused_functions(module: IRModule, entries: Iterable[str] = ("main",)) -> IRModule:
    used = {name for group in components(module, map(module.get_global_var, entries)) for name in group}
    functions = {name: function for name, function in module.functions.items() if name in used}
    return IRModule(functions, module.type_definitions, module.attrs)


def unused_name(module: IRModule, wanted: str) -> str:
    name, number = wanted, 0
    while name in module:
        number += 1
        name = f"{wanted}_{number}"
    return name

"""What the passes over the functional language share: the order in which they meet nodes, and chains of lets."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from baton import ir
from baton.ir import Expr, Function, IRModule, Let, Span, Var
from baton.ir.traversal import binders


class Binding(NamedTuple):
    var: Var
    value: Expr
    span: Span | None


def is_annotation(op: ir.Op) -> bool:
    """Whether `op` is a message to a later pass, and no computation."""
    return op.name.startswith("annotation.") or op.name in ("on_device", "device_copy", "debug")


def is_subgraph(node: Expr) -> bool:
    """Whether `node` is a function that a back end compiles."""
    return isinstance(node, Function) and node.attrs.get("Compiler") not in (None, "", "default")


def is_sealed(node: Expr) -> bool:
    """Whether `node` is a kernel or another compiler's function, which passes move about and never look into."""
    marked = isinstance(node, Function) and (node.attrs.get("Primitive") or "Compiler" in node.attrs)
    return bool(marked) and not ir.free_vars(node)


def is_ours(function: Function) -> bool:
    """Whether passes may change this global function."""
    return not (is_sealed(function) or function.attrs.get("SkipOptimization") or function.attrs.get("Extern"))


def map_own_functions(module: IRModule, change: Callable[[Function], Expr]) -> IRModule:
    def changed(function: Function) -> Function:
        result = change(function) if is_ours(function) else function
        assert isinstance(result, Function)
        return result

    return module.map_functions(changed)


def parts(node: Expr) -> Sequence[Expr]:
    """The children that a pass visits, in the order in which they get their values."""
    if isinstance(node, Let):
        return node.value, node.var, node.body
    return () if is_sealed(node) else node.children


def evaluation_order(root: Expr) -> list[Expr]:
    """A post-order of `parts`. A let's variable comes after its value, unless that is a function which calls itself."""
    order: list[Expr] = []
    seen: set[Expr] = set()
    stack = [(root, False)]
    while stack:
        node, finished = stack.pop()
        if finished:
            order.append(node)
        elif node not in seen:
            seen.add(node)
            stack.append((node, True))
            stack += [(part, False) for part in reversed(parts(node)) if part not in seen]
    return order


def let_values(nodes: Sequence[Expr]) -> dict[Expr, Expr]:
    """The value of each let's variable. One that is bound twice has no single value, and is left out."""
    times = Counter(variable for node in nodes for variable in binders(node))
    return {node.var: node.value for node in nodes if isinstance(node, Let) and times[node.var] == 1}


def chained(bindings: Iterable[Binding], result: Expr) -> Expr:
    for variable, value, span in reversed(list(bindings)):
        result = Let(variable, value, result, span)
    return result


def unchained(expr: Expr) -> tuple[list[Binding], Expr]:
    bindings = []
    while isinstance(expr, Let):
        bindings.append(Binding(expr.var, expr.value, expr.span))
        expr = expr.body
    return bindings, expr


def fresh(variable: Var, change_type: Callable[[ir.Type], ir.Type] = lambda type_: type_) -> Var:
    annotation = variable.type_annotation
    return Var(variable.name_hint, annotation and change_type(annotation), variable.span)

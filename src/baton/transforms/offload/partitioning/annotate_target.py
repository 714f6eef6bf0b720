"""Marking each operation, on its own, for the first compiler that takes it."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from baton.base.errors import BatonError
from baton.ir import Call, Expr, Function, IRModule, Op, RefCreate, RefRead, RefWrite, Tuple, TupleGetItem, located
from baton.ir.infer import vouch_for_types
from baton.ops.annotation import CompilerBegin, CompilerEnd
from baton.transforms.offload.partitioning.dataflow import host_functions, name_of
from baton.transforms.offload.partitioning.marks import Unmarked
from baton.transforms.offload.partitioning.regions import HOST


def annotate_target(module: IRModule, targets: Sequence[str], *, include_non_call_ops: bool = True) -> IRModule:
    """`module` is typed. What is already marked for a compiler stays with it."""
    if wrong := [target for target in targets if not isinstance(target, str)]:
        raise BatonError(f"a target is the name of a compiler, not {wrong[0]!r}")
    result = module.clone()
    for name, function in host_functions(module):
        result[name] = function.with_body(_annotated(function.body, targets, include_non_call_ops))
    return vouch_for_types(result)


def takes(target: str, operation: Call) -> bool:
    """Whether a composite is named after `target`, or an operator's `target.NAME` attribute accepts the call."""
    if isinstance(operation.op, Function):
        return f"{name_of(operation)}.".startswith(f"{target}.")
    assert isinstance(operation.op, Op)
    predicate = operation.op.get_attr(f"target.{target}")
    if not callable(predicate):
        return bool(predicate)
    return bool(predicate(operation.attrs, operation.args) if _is_older_form(predicate) else predicate(operation))


def _is_older_form(predicate: Callable[..., Any]) -> bool:
    """Whether it takes `(attrs, args)`, and not the call."""
    try:
        inspect.signature(predicate).bind(None)
    except TypeError:
        return True
    except ValueError:  # A built-in that does not tell.
        pass
    return False


def _annotated(body: Expr, targets: Sequence[str], include_non_call_ops: bool) -> Expr:
    unmarked = Unmarked(body)
    graph = unmarked.graph
    earlier = {unmarked.twins[node]: r.compiler for node, r in unmarked.members.items() if r.compiler != HOST}
    owners: dict[Expr, str] = {}
    done: dict[Expr, Expr] = {}

    def owner_of(node: Expr) -> str | None:
        if isinstance(node, Call) and node in graph.operations:
            if not node.args:  # No begin could open its region, so it is an input, as a variable is.
                return None
            return earlier.get(node) or next((target for target in targets if takes(target, node)), HOST)
        if not include_non_call_ops or not (node.args if isinstance(node, Call) else node.children):
            return None
        if isinstance(node, Tuple | TupleGetItem):
            first, *others = (owners.get(child, HOST) for child in node.children)
            return first if all(other == first for other in others) else HOST
        return HOST if isinstance(node, Call | RefCreate | RefRead | RefWrite) else None

    def closed(node: Expr) -> Expr:
        return CompilerEnd(owners[node])(done[node]) if node in owners else done.get(node, node)

    for node in graph.nodes:
        with located(node.span):
            children = [closed(child) for child in node.children]
            if owner := owner_of(node):
                owners[node] = owner
                start = len(children) - len(node.args) if isinstance(node, Call) else 0  # A callee is not marked.
                children[start:] = map(CompilerBegin(owner), children[start:])
        done[node] = node.with_children(children)
    return closed(graph.root)

"""Walking graphs without recursion, because users' graphs run 100,000 nodes deep."""

from collections import Counter, defaultdict
from collections.abc import Container, Generator, Iterable, Mapping
from typing import Any, TypeAlias, TypeGuard, TypeVar

from baton.base.errors import ArgumentError
from baton.ir.adt import Match
from baton.ir.expr import Call, Expr, Op, Tuple, Var
from baton.ir.functional import Function, Let
from baton.ir.types import FuncType, Type
from baton.ir.types import TypeVar as TypeParameter

Result = TypeVar("Result")
Steps: TypeAlias = Generator[Any, Any, Result]


def post_order(root: Expr, known: Container[Expr] = (), *, enter_functions: bool = True) -> list[Expr]:
    """Every node once, children first and from left to right. Nodes in `known` are left out, with all below them."""
    if not hasattr(root, "children"):
        raise ArgumentError(f'expected an expression, such as mod["main"], not {type(root).__name__}')
    if root in known:
        return []
    order, seen = [], {root}
    stack = [(root, iter(root.children))]
    while stack:
        node, children = stack[-1]
        for child in children:
            if child not in seen and child not in known:
                seen.add(child)
                stack.append((child, iter(child.children if enter_functions or type(child) is not Function else ())))
                break
        else:
            order.append(node)
            stack.pop()
    return order


def rebuilt(node: Expr, done: Mapping[Expr, Expr]) -> Expr:
    """`node` over what `done` has for its children. Those that it lacks stay."""
    return node.with_children([done.get(child, child) for child in node.children])


def users_of(nodes: Iterable[Expr]) -> defaultdict[Expr, list[Expr]]:
    """Each node's users among `nodes`, in their order, and once for each use."""
    users = defaultdict[Expr, list[Expr]](list)
    for node in nodes:
        for child in node.children:
            users[child].append(node)
    return users


def use_counts(nodes: Iterable[Expr]) -> Counter[Expr]:
    return Counter(child for node in nodes for child in node.children)


def is_operator_call(node: Expr) -> TypeGuard[Call]:
    return isinstance(node, Call) and isinstance(node.op, Op)


def leaves(*nodes: Expr) -> list[Expr]:
    """The nodes, with each tuple replaced by its fields, at any depth."""
    return [leaf for node in nodes for leaf in (leaves(*node.fields) if isinstance(node, Tuple) else [node])]


def drive(steps: Steps[Result]) -> Result:
    """Run a recursive generator on a stack of our own: `result = yield f(x)` stands for the call `result = f(x)`."""
    stack: list[Steps[Any]] = [steps]
    result: Any = None
    while stack:
        try:
            stack.append(stack[-1].send(result))
            result = None
        except StopIteration as finished:
            stack.pop()
            result = finished.value
    return result  # type: ignore[no-any-return]


def binders(node: Expr) -> list[Var]:
    """The variables that `node` itself brings into scope."""
    match node:
        case Function():
            return list(node.params)
        case Let():
            return [node.var]
        case Match():
            return [variable for clause in node.clauses for variable in clause.lhs.variables]
    return []


def free_vars(expr: Expr) -> list[Var]:
    """The variables that `expr` uses and does not bind, in order of first use."""
    nodes = post_order(expr)
    bound = {variable for node in nodes for variable in binders(node)}
    return [node for node in nodes if isinstance(node, Var) and node not in bound]


def type_variables(root: Expr | Type) -> tuple[list[TypeParameter], list[TypeParameter]]:
    """The type parameters that `root` mentions, and those among them that it binds, in order of appearance."""
    mentioned: dict[TypeParameter, None] = {}
    bound: dict[TypeParameter, None] = {}
    for node in [root] if isinstance(root, Type) else post_order(root):
        stack: list[Any] = [node, *reversed(_annotations(node))]
        while stack:
            if isinstance(item := stack.pop(), Function | FuncType):
                bound.update(dict.fromkeys(item.type_params))
                mentioned.update(dict.fromkeys(item.type_params))
            if isinstance(item, TypeParameter):
                mentioned[item] = None
            elif isinstance(item, Type):
                stack.extend(reversed(item.children))
    return list(mentioned), list(bound)


def _annotations(node: Expr | Type) -> list[Type | None]:
    match node:
        case Var():
            return [node.type_annotation]
        case Function():
            return [node.ret_type]
        case Call() if not isinstance(node.op, Op):
            return list(node.type_args)
    return []


def free_type_vars(root: Expr | Type) -> list[TypeParameter]:
    mentioned, bound = type_variables(root)
    return [variable for variable in mentioned if variable not in bound]

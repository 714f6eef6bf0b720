"""Walking and rebuilding formulas."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from baton.base import dims
from baton.base.dims import Dim, Size, Symbol
from baton.ir import loops
from baton.ir.loops import Expr
from baton.ir.te.tensor import Call, Extern, Read, Reduce, Tensor

Reader = Callable[[Tensor, tuple[Size | Expr, ...]], Expr]  # What stands for an element of a tensor.


def operands(expr: Expr) -> Sequence[Expr]:
    match expr:
        case Read():
            return [index for index in expr.indices if isinstance(index, Expr)]
        case Reduce():
            return expr.sources + expr.init
        case Extern():
            return expr.sources
        case loops.Apply():
            return expr.args
        case Call():
            return [arg for arg in expr.args if isinstance(arg, Expr)]
        case loops.Branch():
            return expr.condition, expr.then, expr.otherwise
        case loops.Bind():
            return expr.value, expr.body
        case loops.Checked():
            return expr.value, expr.ok
    return ()


def walk(*roots: Expr) -> Iterator[Expr]:
    """Every node of the expressions, once."""
    stack, seen = list(roots), set(roots)
    while stack:
        yield (node := stack.pop())
        fresh = [operand for operand in dict.fromkeys(operands(node)) if operand not in seen]
        seen.update(fresh)
        stack += fresh


def post_order(*roots: Expr) -> list[Expr]:
    """Every node once, from left to right, after its operands."""
    done: dict[Expr, None] = {}
    stack = list(roots[::-1])
    while stack:
        if waiting := [operand for operand in operands(stack[-1]) if operand not in done]:
            stack += waiting[::-1]
        else:
            done[stack.pop()] = None
    return list(done)


def reads(*roots: Expr) -> list[Read]:
    return [node for node in post_order(*roots) if isinstance(node, Read)]


def symbols(*roots: Expr) -> set[Symbol]:
    found: set[Symbol] = set()
    for node in walk(*roots):
        sizes = [node.value] if isinstance(node, loops.Index | loops.NonNegative) else getattr(node, "indices", ())
        found.update(*(size.symbols for size in sizes if isinstance(size, Dim)))
    return found


def rebuilt(expr: Expr, inner: Callable[[Expr], Expr], values: Mapping[Symbol, Size], read: Reader) -> Expr:
    """`expr` with `inner` of each operand, and `values` for its own symbols. Conditions now known fold away."""
    match expr:
        case Read():
            indices = tuple(inner(i) if isinstance(i, Expr) else dims.substitute(i, values) for i in expr.indices)
            return read(expr.tensor, indices)
        case loops.Apply():
            args = tuple(map(inner, expr.args))
            if expr.operation in ("and", "or"):
                return loops.apply(expr.operation, *args)
            return loops.Apply(expr.dtype, expr.lanes, expr.operation, args)
        case loops.Branch():
            condition = inner(expr.condition)
            if isinstance(condition, loops.Const):
                return inner(expr.then if condition.value else expr.otherwise)
            return loops.branch(condition, inner(expr.then), inner(expr.otherwise))
        case loops.Index():
            return loops.index(dims.substitute(expr.value, values))
        case loops.NonNegative():
            return loops.less(-1, dims.substitute(expr.value, values))
        case loops.Checked():
            return loops.checked(inner(expr.value), inner(expr.ok), expr.fault)
        case Reduce():
            return replace(expr, sources=tuple(map(inner, expr.sources)), init=tuple(map(inner, expr.init)))
        case Call():
            return replace(expr, args=tuple(inner(arg) if isinstance(arg, Expr) else arg for arg in expr.args))
    return expr


def substitute(
    expr: Expr,
    values: Mapping[Symbol, Size],
    read: Reader = lambda tensor, indices: tensor(*indices),
    change: Callable[[Expr], Expr] = lambda node: node,
) -> Expr:
    """`expr` with `values` for its symbols and `read` for its reads. `change` has the last word on each new node."""
    done: dict[Expr, Expr] = {}
    for node in post_order(expr):
        done[node] = change(rebuilt(node, done.__getitem__, values, read))
    return done[expr]


def element(tensor: Tensor, indices: Sequence[Size | Expr], body: Expr, read: Reader) -> Expr:
    """`body`, a formula over the axes of `tensor`, at `indices`."""
    if not any(isinstance(index, Expr) for index in indices):
        return substitute(body, dict(zip(tensor.axes, indices, strict=True)), read)  # type: ignore[arg-type]
    sizes = {axis: i for axis, i in zip(tensor.axes, indices, strict=True) if not isinstance(i, Expr)}
    data = {axis: i.astype("int64") for axis, i in zip(tensor.axes, indices, strict=True) if isinstance(i, Expr)}

    def evaluated(size: Any) -> Any:
        return size_as_data(size, data) if not dims.symbols(size).isdisjoint(data) else size

    def change(node: Expr) -> Expr:
        if isinstance(node, loops.Index | loops.NonNegative) and isinstance(value := evaluated(node.value), Expr):
            return value if isinstance(node, loops.Index) else value >= 0
        return node

    return substitute(body, sizes, lambda source, at: read(source, tuple(map(evaluated, at))), change)


def size_as_data(size: Size, data: Mapping[Symbol, Expr]) -> Expr:
    """`size` as an int64, where some of its symbols stand for data."""
    if not isinstance(size, Dim) or size.symbols.isdisjoint(data):
        return loops.index(size)
    if isinstance(size, Symbol):
        return data[size]
    if isinstance(size, dims.FloorDiv):
        return size_as_data(size.numerator, data) // size_as_data(size.divisor, data)
    if isinstance(size, dims.Extreme):
        return loops.apply(size.kind, *(size_as_data(operand, data) for operand in size.operands))
    total = loops.index(0)
    for atoms, factor in size.terms.items():
        term = loops.index(factor)
        for atom in atoms:
            term *= size_as_data(atom, data)
        total += term
    return total


def same(a: Expr, b: Expr) -> bool:
    """Whether two formulas are written alike."""
    return _shape_of(a) == _shape_of(b)


def _shape_of(root: Expr) -> list[Any]:
    numbers: dict[Expr, int] = {}
    table: dict[Any, int] = {}
    for node in post_order(root):
        detail: Any = node if isinstance(node, loops.Var) else getattr(node, "operation", None)
        if isinstance(node, Read):
            detail = node.tensor, tuple(None if isinstance(i, Expr) else i for i in node.indices)
        elif isinstance(node, loops.Const | loops.Index | loops.NonNegative):
            detail = node.value
        key = node.dtype, detail, tuple(numbers[operand] for operand in operands(node))
        numbers[node] = table.setdefault(key, len(table))
    return list(table)

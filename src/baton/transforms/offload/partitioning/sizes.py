"""Symbolic sizes at a subgraph's boundary. A function learns a size from a parameter that has it as a whole axis."""

from collections.abc import Iterable, Iterator

from baton import ir
from baton.base import dims
from baton.base.dims import Size, Symbol
from baton.ir import Call, Expr, Function, TensorType, Type, is_operator_call


def _sizes(type_: Type) -> Iterator[Size]:
    if isinstance(type_, TensorType):
        yield from type_.shape
    for child in type_.children:
        yield from _sizes(child)


def told_by(values: Iterable[Expr]) -> dict[Symbol, Expr]:
    """The symbols that the shapes of `values` give away, each with the first value that does."""
    told: dict[Symbol, Expr] = {}
    for value in values:
        for size in _sizes(value.checked_type):
            if isinstance(size, Symbol):
                told.setdefault(size, value)
    return told


def needed_by(node: Expr) -> set[Symbol]:
    """The symbols in the types of `node` and its operands, and in its attributes."""
    if isinstance(node, Call) and isinstance(node.op, Function):
        return {symbol for inner in ir.post_order(node.op) for symbol in needed_by(inner)}
    symbols = node.attrs.symbols() if is_operator_call(node) else set()
    sizes = (size for value in (node, *node.children) for size in _sizes(value.checked_type))
    return symbols.union(*(dims.symbols(size) for size in sizes if not isinstance(size, int)))

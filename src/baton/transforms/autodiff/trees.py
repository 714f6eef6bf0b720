"""Nested tuples of tensors, taken apart, so that each tensor has a gradient of its own."""

from collections.abc import Callable
from typing import TypeAlias

from baton import ir
from baton.base import dtypes
from baton.ir import Expr, TensorType, TupleType, Type
from baton.ops.base import fields_of

Tree: TypeAlias = "Expr | tuple[Tree, ...]"


def is_real(type_: Type) -> bool:
    """Only tensors of floats have gradients."""
    return isinstance(type_, TensorType) and type_.dtype in dtypes.FLOATS


def split(value: Expr) -> Tree:
    return tuple(map(split, fields_of(value))) if isinstance(value.checked_type, TupleType) else value


def joined(tree: Tree) -> Expr:
    return ir.Tuple(map(joined, tree)) if isinstance(tree, tuple) else tree


def mapped(tree: Tree, change: Callable[[Expr], Expr]) -> Tree:
    return tuple(mapped(part, change) for part in tree) if isinstance(tree, tuple) else change(tree)


def leaves(tree: Tree) -> list[Expr]:
    return [leaf for part in tree for leaf in leaves(part)] if isinstance(tree, tuple) else [tree]


def real_leaves(tree: Tree) -> list[Expr]:
    return [leaf for leaf in leaves(tree) if is_real(leaf.checked_type)]

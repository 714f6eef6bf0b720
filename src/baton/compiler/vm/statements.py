"""A program on its way to bytecode: statements in the order of their effects, over values that are assigned once.

A value is an expression node, which stands for a register. The statements are the instructions of
`baton.runtime.bytecode`, without jumps, and these two:

    operator    its results are calls of tensor operators on its operands, which a region will compute
    switch      runs the first of its arms whose tests all pass; each arm ends by moving a value to the result
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from baton.ir import Expr, Var

_EFFECTS = {"call", "apply", "write", "fail", "return"}


@dataclass(eq=False)
class Statement:
    op: str
    results: list[Expr]
    operands: list[Expr]
    value: Any = None  # As in the instruction, but an array, a `Graph` or a `Body` in place of its number.
    arms: list[Block] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.has_effect: bool = self.op in _EFFECTS or any(each.has_effect for arm in self.arms for each in arm)


Block = list[Statement]


@dataclass(eq=False)
class Body:
    """A function that the machine calls."""

    name: str
    declared: tuple[Var, ...]  # The parameters as the program has them.
    params: list[Expr] = field(default_factory=list)
    own: Var = field(default_factory=lambda: Var("closure"))  # Its own closure, inside it and where that is made.
    captured: list[Expr] = field(default_factory=list)
    block: Block = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class Graph:
    """What a region computes."""

    inputs: list[Expr]
    outputs: list[Expr]
    needs_shapes: bool = False  # Whether it is already known that symbolic sizes will not do.


def walk(block: Block) -> Iterator[Statement]:
    """Its statements, and those in their arms."""
    blocks = [block]
    while blocks:
        for statement in blocks.pop():
            yield statement
            blocks += statement.arms

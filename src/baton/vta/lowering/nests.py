"""Perfect nests of loops, and the blocks that their iterations touch."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from baton.te import tir
from baton.vta.errors import LoweringError
from baton.vta.instructions import Array

Values = Mapping[Any, Any]  # Of loop variables.

PRAGMAS = ("dma_copy", "alu", "skip_dma_copy", "skip_alu")


class Access(NamedTuple):
    """The block of `buffer` that an iteration touches is `start`, the same for the whole nest, plus `offset`."""

    buffer: tir.Buffer
    start: Any
    offset: Any


def pragma_of(note: tir.AttrStmt, outer: str) -> str:
    return name if (name := note.attr_key.removeprefix("pragma_")) in PRAGMAS else outer


@dataclass(frozen=True)
class Nest:
    """`lanes` are the loops that run within one block, which an instruction does at once."""

    loops: tuple[tir.For, ...]
    guards: tuple[tir.Expr, ...]
    pragma: str
    leaves: tuple[tir.Stmt, ...]
    lanes: tuple[tir.For, ...] = ()

    @staticmethod
    def at(statement: tir.Stmt, pragma: str) -> Nest | None:
        loops, guards = [], []
        while True:
            match statement:
                case tir.For() if statement.kind != tir.ForKind.THREAD_BINDING:
                    loops.append(statement)
                    statement = statement.body
                case tir.IfThenElse(else_case=None):
                    guards.append(statement.condition)
                    statement = statement.then_case
                case tir.AttrStmt():
                    pragma, statement = pragma_of(statement, pragma), statement.body
                case tir.BufferStore() | tir.Evaluate():
                    return Nest(tuple(loops), tuple(guards), pragma, (statement,))
                case tir.SeqStmt() if all(isinstance(each, tir.Evaluate) for each in statement.seq):
                    return Nest(tuple(loops), tuple(guards), pragma, statement.seq)
                case _:
                    return None

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(extent_of, self.loops))

    def in_blocks(self, lanes: int, name: str, conditions: Sequence[tir.Expr] = ()) -> Nest:
        """With the innermost loops set aside as the lanes."""
        depth, covered = len(self.loops), 1
        while depth and covered < lanes:
            depth -= 1
            covered *= self.shape[depth]
        within = {loop.loop_var for loop in self.loops[depth:]}
        if covered != lanes or any(within & tir.variables(each) for each in (*self.guards, *conditions)):
            raise LoweringError(f"the innermost loops of {name} must run over one whole block of {lanes} values")
        return replace(self, loops=self.loops[:depth], lanes=self.loops[depth:])

    def element(self, buffer: Any, indices: Sequence[Any], lanes: int) -> Access:
        if any(isinstance(index, tir.Expr) for index in indices):
            raise LoweringError(f"an index of {buffer.name} depends on data, and VTA's addresses are fixed")
        position = sum(index * stride for index, stride in zip(indices, buffer.strides, strict=True))
        lane: Any = 0
        for loop in self.lanes:
            lane = lane * loop.extent + loop.loop_var
        return self.block(buffer, position - lane, lanes)

    def block(self, buffer: tir.Buffer, position: Any, lanes: int) -> Access:
        """The block that starts at the element `position`."""
        block = position // lanes
        if block * lanes != position or any(loop.loop_var in tir.variables(position) for loop in self.lanes):
            raise LoweringError(f"{buffer.name} is not read or written in whole blocks of {lanes} values, in order")
        start = tir.substitute_sizes(block, {loop.loop_var: 0 for loop in self.loops})
        return Access(buffer, start, block - start)

    def context(self, accesses: Iterable[Access], conditions: Sequence[tir.Expr] = ()) -> list[Any]:
        """The outer variables that change the pattern of the accesses, and not just where it starts."""
        parts = (*self.guards, *conditions, *(access.offset for access in accesses))
        return list(set[Any]().union(*map(tir.variables, parts)) - {loop.loop_var for loop in self.loops})

    def over(self, expression: Any, values: Values) -> Array:
        """Its value in each iteration."""
        iterations = dict(zip((loop.loop_var for loop in self.loops), np.indices(self.shape, sparse=True), strict=True))
        return np.broadcast_to(tir.evaluate(expression, {**values, **iterations}), self.shape)

    def holds(self, conditions: Iterable[tir.Expr], values: Values) -> Array:
        """The iterations in which they all do."""
        result = np.ones(self.shape, bool)
        for condition in conditions:
            result &= self.over(condition, values)
        return result


def extent_of(loop: tir.For) -> int:
    if not isinstance(loop.extent, int):
        raise LoweringError(f"the loop over {loop.loop_var} has {loop.extent} iterations, and VTA needs a fixed number")
    return loop.extent

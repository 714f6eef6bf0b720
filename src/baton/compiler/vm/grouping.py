"""Tidying staged statements: dropping the dead ones, gathering operators into regions, and finding tail calls."""

from collections import Counter

from baton.compiler.vm.statements import Block, Body, Graph, Statement
from baton.ir import Expr, Steps, drive


def tidy(entries: list[Body]) -> list[Body]:
    """Change the bodies in place, and list all that are still reached."""
    reached = dict.fromkeys(entries, False)
    waiting = list(reached)
    while waiting:
        drive(_Tidier(reached, waiting).body(waiting.pop()))
    return list(reached)


class _Tidier:
    """Works on one body. `reached` says of each body that is met whether it has been tidied."""

    def __init__(self, reached: dict[Body, bool], waiting: list[Body]) -> None:
        self._reached, self._waiting = reached, waiting
        self._uses: Counter[Expr] = Counter()
        self._defined: set[Expr] = set()
        self._blocks: list[Block] = []

    def body(self, body: Body) -> Steps[None]:
        if self._reached.get(body):
            return
        self._reached[body] = True
        yield self._prune(body.block)
        self._defined.update(body.params, [body.own])
        body.captured = [value for value in self._uses if value not in self._defined]
        for block in self._blocks:
            block[:] = self._grouped(block)
        _return_early(body.block)

    def _prune(self, block: Block) -> Steps[None]:
        kept = []
        for statement in reversed(block):
            if statement.results and not statement.has_effect and self._uses.keys().isdisjoint(statement.results):
                continue
            for arm in statement.arms:
                yield self._prune(arm)
            if isinstance(callee := statement.value, Body):
                if callee.own in statement.results:  # It is written here, and may capture values.
                    yield _Tidier(self._reached, self._waiting).body(callee)
                    statement.operands = callee.captured
                elif callee not in self._reached:
                    self._reached[callee] = False
                    self._waiting.append(callee)
            self._uses.update(statement.operands)
            self._defined.update(statement.results)
            kept.append(statement)
        block[:] = reversed(kept)
        self._blocks.append(block)

    def _grouped(self, block: Block) -> Block:
        """Operators wait until something else needs one of them, and then all that wait become one region."""
        grouped: Block = []
        pending: dict[Expr, None] = {}
        inner_uses: Counter[Expr] = Counter()
        for statement in block:
            if statement.op == "operator":
                pending.update(dict.fromkeys(statement.results))
                inner_uses.update(statement.operands)
                continue
            if pending and (statement.arms or not pending.keys().isdisjoint(statement.operands)):
                inputs = [value for value in inner_uses if value not in pending]
                outputs = [value for value in pending if self._uses[value] > inner_uses[value]]
                grouped.append(Statement("region", outputs, inputs, Graph(inputs, outputs)))
                pending, inner_uses = {}, Counter()
            grouped.append(statement)
        return grouped


def _return_early(root: Block) -> None:
    """Move each `return` up into the statement that computes its value."""
    blocks = [root]
    while blocks:
        block = blocks.pop()
        if len(block) < 2 or block[-2].results != block[-1].operands:
            continue
        last, leaving = block[-2:]
        if last.op == "move":
            block[-2:] = [Statement("return", [], last.operands)]
            blocks.append(block)
        elif last.op in ("call", "apply"):
            block[-2:] = [Statement(f"tail_{last.op}", [], last.operands, last.value)]
        elif last.op == "switch":
            block.pop()
            last.results = []
            for arm in last.arms:
                if arm[-1].op != "fail":
                    arm.append(leaving)
            blocks += (arm for arm in last.arms if arm[-1] is leaving)

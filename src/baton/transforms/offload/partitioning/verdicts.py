"""What one back end says of each call in a graph, by its patterns first and then by its operators."""

from collections.abc import Callable
from typing import NamedTuple

from baton.ir import Call, Expr
from baton.ir.patterns.graph import Graph
from baton.ir.patterns.groups import find_groups
from baton.ir.patterns.partitioning import outlined
from baton.transforms.offload.partitioning.support import Candidate

Veto = Callable[[Call], str | None]  # Why a call is not even offered.


class Match(NamedTuple):
    rank: int  # Of its entry in the pattern table.
    name: str
    nodes: set[Expr]


class Verdict:
    """`root` is typed, and stays as it is. `refusals` explains the calls of the matches that were turned down."""

    def __init__(self, root: Expr, candidate: Candidate, veto: Veto = lambda call: None) -> None:
        self._candidate = candidate
        self.matches: list[Match] = []
        self.refusals: dict[Expr, str] = {}
        self._matched: set[Expr] = set()
        graph = Graph(root)
        same = {node: node for node in graph.position} if candidate.patterns else {}
        for rank, (name, pattern, check) in enumerate(candidate.patterns):
            for group in find_groups(pattern, graph).values():
                if not group.inner or not self._matched.isdisjoint(group.inner):
                    continue
                composite = outlined(group, graph, same, "FunctionVar", {"Composite": name})
                if check and not check(group.root):
                    reason = f"it matches the pattern {name}, whose check refuses it"
                elif objection := veto(composite) or candidate.own_objection(composite):
                    reason = f"it matches the pattern {name}, but {objection}"
                else:
                    self.matches.append(Match(rank, name, group.inner))
                    self._matched |= group.inner
                    continue
                self.refusals = dict.fromkeys(group.inner, reason) | self.refusals

    def objection(self, call: Call) -> str | None:
        if call in self._matched:
            return None
        objection = self._candidate.own_objection(call)
        return self.refusals.get(call, objection) if self._candidate.is_stock(objection) else objection

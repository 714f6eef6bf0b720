"""Deciding, for one function, which back end gets each operation and which operations go together."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence

from baton.compiler.passes.effects import Effects
from baton.ir import Call, Expr, Function, IRModule, Rules, Tuple, TupleGetItem, rewrite
from baton.ops.annotation import Annotation
from baton.ops.base import Movement
from baton.ops.shape import Reshaping
from baton.transforms.offload.partitioning import sizes
from baton.transforms.offload.partitioning.composites import dissolve_composites, merge_composites
from baton.transforms.offload.partitioning.dataflow import Dataflow, name_of
from baton.transforms.offload.partitioning.handoff import Handoff, is_handed, is_quantized, sign_weight
from baton.transforms.offload.partitioning.merging import merge
from baton.transforms.offload.partitioning.regions import Region, Regions
from baton.transforms.offload.partitioning.support import (
    NOT_QUANTIZED,
    Candidate,
    Withheld,
    operator_calls,
    unsupported_reason,
)
from baton.transforms.offload.partitioning.verdicts import Verdict, Veto

_OTHER_MOVES = frozenset(
    {"broadcast_to_like", "copy", "layout_transform", "nn.dropout", "repeat", "reshape_like", "reverse", "slice_like"}
    | {"split", "stack", "tile"}
)


def with_offers_taken(
    function: Function, candidates: list[Candidate], withheld: Withheld, module: IRModule
) -> Function:
    """`function` with the layers in integers and the composites that back ends take, each in its turn."""
    body = function.body
    for rank, candidate in enumerate(candidates):
        veto = vetoing(function, candidates[:rank], withheld)

        def is_refused(call: Call, candidate: Candidate = candidate, veto: Veto = veto) -> bool:
            return not is_handed(call) and candidate.knows(call) and bool(veto(call) or candidate.objection(call))

        if candidate.gets_integers and is_quantized(body):
            body = Handoff(rewrite(body, Rules(sign_weight)), candidate, veto).result()
        for entry in candidate.patterns:  # One by one, so that a refused match leaves its operators to the next.
            if (merged := merge_composites(body, [entry], module)) is not body:
                body = dissolve_composites(merged, is_refused)
    return function.with_body(body)


def vetoing(function: Function, earlier: Sequence[Candidate], withheld: Withheld) -> Veto:
    """Why an operation in `function` is not for a back end that comes after the `earlier` ones."""
    told = sizes.told_by(function.params)

    def veto(operation: Call) -> str | None:
        calls = operator_calls(operation)
        claims = (f"{c.name} takes its {name_of(call)}" for c in earlier for call in calls if not c.objection(call))
        return withheld.reason(operation) or unsupported_reason(operation, told) or next(claims, None)

    return veto


class Placement:
    """`function` is typed and has open tuples, and `handed` names the back end of calls that have one already."""

    def __init__(
        self,
        function: Function,
        candidates: list[Candidate],
        withheld: Withheld,
        effects: Effects,
        handed: Mapping[Expr, str],
    ) -> None:
        self._function, self._candidates, self._withheld = function, candidates, withheld
        self.graph = graph = Dataflow(function.body)
        self._contexts: dict[Expr, Hashable] = graph.contexts(effects)
        self._objections: defaultdict[Call, dict[str, str]] = defaultdict(dict)  # By back end.
        self._offers: dict[Call, Iterator[Candidate]] = {}
        self._takers: dict[Call, str] = {}
        told = sizes.told_by(function.params)
        for node in graph.nodes:
            if isinstance(node, Call) and node in graph.operations:
                if node in handed:
                    self._takers[node], self._offers[node] = handed[node], iter(())
                elif reason := withheld.reason(node) or unsupported_reason(node, told):
                    self._objections[node][""] = reason
                else:
                    self._offers[node] = iter(candidates)
                    self._offer(node)
        self.regions = self._resolved()

    def reasons(self) -> dict[Call, str]:
        """Why each operation that is in none of the `regions` stays on the host."""
        closer: dict[str, Mapping[Expr, str]] = {}  # What says more than that a back end lacks the operator.
        for rank, candidate in enumerate(self._candidates):
            body, veto = self._function.body, vetoing(self._function, self._candidates[:rank], self._withheld)
            verdict = Verdict(body, candidate, veto)
            said: dict[Expr, str | None] = {call: each.get(candidate.name) for call, each in self._objections.items()}
            found = {node: reason for node, reason in verdict.refusals.items() if candidate.is_stock(said.get(node))}
            closer[candidate.name] = found
            if not candidate.takes_floats:
                found |= {node: NOT_QUANTIZED for match in verdict.matches for node in match.nodes}
            if candidate.gets_integers and is_quantized(body):
                found |= Handoff(body, candidate, veto).reasons
        return {
            call: "; ".join(f"{name}: {closer[name].get(call, own)}" if name else own for name, own in each.items())
            for call, each in self._objections.items()
            if call not in self.regions
        }

    def _offer(self, call: Call) -> bool:
        """Whether one of the back ends that have not been asked yet takes `call`."""
        for candidate in self._offers[call]:
            if (objection := candidate.objection(call)) is None:
                self._takers[call] = candidate.name
                return True
            self._objections[call][candidate.name] = objection
        self._takers.pop(call, None)
        return False

    def _resolved(self) -> Regions:
        """A region that is not worth a trip to its back end is offered to the next, where it may have neighbours."""
        while True:
            regions = merge(self.graph, self._single_regions())
            busy = {regions[call] for call in self._takers if not _only_moves_data(call)}
            taken_again = False
            for call in [call for call in self._takers if regions[call] not in busy]:
                self._objections[call][self._takers[call]] = "its subgraph would only move data"
                taken_again |= self._offer(call)
            if not taken_again:
                return {node: region for node, region in regions.items() if region in busy}

    def _single_regions(self) -> Regions:
        """A region for each operation, with the tuples that it takes and the fields of the one that it gives."""
        regions: Regions = {}
        for node in self.graph.nodes:
            if isinstance(node, TupleGetItem) and node.tuple_value in regions:
                regions[node] = regions[node.tuple_value]
            elif isinstance(node, Call) and node in self._takers:
                region, parts = Region(self._takers[node], self._contexts[node]), [node, *node.args]
                for part in parts:
                    if part is node or isinstance(part, Tuple):
                        regions[part] = region
                        parts.extend(part.fields if isinstance(part, Tuple) else ())
        return regions


def _only_moves_data(call: Call) -> bool:
    """A composite counts as work whatever it holds, since its back end asked for it by name."""
    if isinstance(call.op, Function):
        return False
    return not call.args or isinstance(call.attrs, Movement | Reshaping | Annotation) or name_of(call) in _OTHER_MOVES

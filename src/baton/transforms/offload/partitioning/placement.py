"""Deciding, for one function, which back end gets each operation and which operations go together."""

from collections import defaultdict
from collections.abc import Hashable, Iterator

from baton.compiler.passes.effects import Effects
from baton.ir import Call, Expr, Function, IRModule, Tuple, TupleGetItem
from baton.ops.annotation import Annotation
from baton.ops.base import Movement
from baton.ops.shape import Reshaping
from baton.transforms.offload.partitioning import sizes
from baton.transforms.offload.partitioning.composites import dissolve_composites, merge_composites
from baton.transforms.offload.partitioning.dataflow import Dataflow, name_of
from baton.transforms.offload.partitioning.merging import merge
from baton.transforms.offload.partitioning.regions import Region, Regions
from baton.transforms.offload.partitioning.support import Candidate, Withheld, operator_calls, unsupported_reason

_OTHER_MOVES = frozenset(
    {"broadcast_to_like", "copy", "layout_transform", "nn.dropout", "repeat", "reshape_like", "reverse", "slice_like"}
    | {"split", "stack", "tile"}
)


def with_composites(function: Function, candidates: list[Candidate], withheld: Withheld, module: IRModule) -> Function:
    """`function` with the composites that their back ends take, and that rob no earlier back end of an operator."""
    body, told = function.body, sizes.told_by(function.params)
    for rank, candidate in enumerate(candidates):

        def is_refused(call: Call, rank: int = rank) -> bool:
            if not candidates[rank].knows(call):
                return False
            calls = operator_calls(call)
            is_claimed = any(earlier.objection(inner) is None for earlier in candidates[:rank] for inner in calls)
            return is_claimed or bool(
                withheld.reason(call) or unsupported_reason(call, told) or candidates[rank].objection(call)
            )

        for entry in candidate.patterns:  # One by one, so that a refused match leaves its operators to the next.
            if (merged := merge_composites(body, [entry], module)) is not body:
                body = dissolve_composites(merged, is_refused)
    return function.with_body(body)


class Placement:
    """`function` is typed and has open tuples. `regions` is the outcome, and `reasons` explains all that they lack."""

    def __init__(self, function: Function, candidates: list[Candidate], withheld: Withheld, effects: Effects) -> None:
        self.graph = graph = Dataflow(function.body)
        self._contexts: dict[Expr, Hashable] = graph.contexts(effects)
        self._objections: defaultdict[Call, list[str]] = defaultdict(list)
        self._offers: dict[Call, Iterator[Candidate]] = {}
        self._takers: dict[Call, str] = {}
        told = sizes.told_by(function.params)
        for node in graph.nodes:
            if isinstance(node, Call) and node in graph.operations:
                if reason := withheld.reason(node) or unsupported_reason(node, told):
                    self._objections[node].append(reason)
                else:
                    self._offers[node] = iter(candidates)
                    self._offer(node)
        self.regions = self._resolved()
        self.reasons = {
            call: "; ".join(objections) for call, objections in self._objections.items() if call not in self.regions
        }

    def _offer(self, call: Call) -> bool:
        """Whether one of the back ends that have not been asked yet takes `call`."""
        for candidate in self._offers[call]:
            if (objection := candidate.objection(call)) is None:
                self._takers[call] = candidate.name
                return True
            self._objections[call].append(f"{candidate.name}: {objection}")
        self._takers.pop(call, None)
        return False

    def _resolved(self) -> Regions:
        """A region that is not worth a trip to its back end is offered to the next, where it may have neighbours."""
        while True:
            regions = merge(self.graph, self._single_regions())
            busy = {regions[call] for call in self._takers if not _only_moves_data(call)}
            taken_again = False
            for call in [call for call in self._takers if regions[call] not in busy]:
                self._objections[call].append(f"{self._takers[call]}: its subgraph would only move data")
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

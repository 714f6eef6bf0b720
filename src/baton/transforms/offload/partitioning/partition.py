"""Sharing a model out among back ends in one step."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from baton import ir
from baton.base.errors import BatonError
from baton.compiler.passes.effects import Effects
from baton.ir import Call, Expr, Function, GlobalVar, IRModule
from baton.runtime.backends import Backend
from baton.transforms.offload.partitioning.dataflow import Dataflow, host_functions
from baton.transforms.offload.partitioning.handoff import is_quantized, takes_dequantize, unwrapped
from baton.transforms.offload.partitioning.linear import with_linear_layers
from baton.transforms.offload.partitioning.outlining import Outliner, add_subgraph, identifier
from baton.transforms.offload.partitioning.partition_graph import optimized
from baton.transforms.offload.partitioning.placement import Placement, with_offers_taken
from baton.transforms.offload.partitioning.preparation import folded, with_open_tuples
from baton.transforms.offload.partitioning.regions import Region, Regions, contracted
from baton.transforms.offload.partitioning.support import Candidate, Withheld, listed

Backends = str | Backend | Iterable[str | Backend]


@dataclass(frozen=True)
class Explanation:
    module: IRModule
    reasons: Mapping[Call, str]  # For each call of an operator that `module` leaves to the host, in order.


def partition(module: IRModule, backends: Backends, *, withhold: Iterable[str] = ()) -> IRModule:
    """A module with a global function for each subgraph that one of `backends` takes, named `BACKEND_0` and so on.

    `backends` are names or `Backend` objects, and the first that takes an operator gets it. `withhold` names operators
    ("nn.softmax") or layers of the model that stay on the host. Weights become constants inside the subgraphs.
    A back end that declares an `arithmetic` gets the quantized layers that it takes in integers.
    """
    return _shared_out(module, backends, withhold, with_reasons=False).module


def explain(module: IRModule, backends: Backends, *, withhold: Iterable[str] = ()) -> Explanation:
    """What `partition` gives, and why each remaining operator stayed on the host."""
    return _shared_out(module, backends, withhold, with_reasons=True)


def _shared_out(module: IRModule, backends: Backends, withhold: Iterable[str], *, with_reasons: bool) -> Explanation:
    if not isinstance(module, IRModule):
        raise BatonError(f"partitioning takes an IRModule, not {type(module).__name__}; baton.load gives one")
    candidates = _candidates(backends)
    withheld = Withheld(listed(withhold, "withhold"), module)
    module, handed = _prepared(module, candidates, withheld), dict[Expr, str]()
    for name, function in host_functions(module) if any(each.gets_integers for each in candidates) else ():
        module[name], takers = unwrapped(function)
        handed |= takers

    result, effects, numbers = module.clone(), Effects(module), Counter[str]()

    def publish(region: Region, function: Function) -> GlobalVar:
        return add_subgraph(
            result, optimized(function, region.compiler), region.compiler, region.compiler, region.number
        )

    reasons: dict[Expr, str] = {}
    for name, function in host_functions(module):
        placement = Placement(function, candidates, withheld, effects, handed)
        regions = _numbered(placement, numbers)
        done = Outliner(placement.graph, regions, function.params, bind_constants=True).outline(publish)
        result[name] = function.with_body(done[function.body])
        if with_reasons:
            reasons.update({done[call]: reason for call, reason in placement.reasons().items()})
    return _typed(result, reasons)


def _candidates(backends: Backends) -> list[Candidate]:
    given = backends if isinstance(backends, Iterable) and not isinstance(backends, str) else [backends]
    candidates = list(map(Candidate, given))
    if not candidates:
        raise BatonError("partitioning needs at least one back end")
    [(name, times)] = Counter(candidate.name for candidate in candidates).most_common(1)
    if times > 1:
        raise BatonError(f"the back end {name!r} is given twice")
    return candidates


def _prepared(module: IRModule, candidates: list[Candidate], withheld: Withheld) -> IRModule:
    module = folded(ir.infer_types(module))
    result = module.clone()
    for candidate in candidates:  # What stayed float in a quantized model is not for an integer device.
        if candidate.gets_integers and any(is_quantized(function) for _, function in host_functions(module)):
            candidate.takes_floats = takes_dequantize(candidate)
    for name, function in host_functions(module):
        body = with_offers_taken(with_linear_layers(function, candidates, withheld), candidates, withheld, module).body
        result[name] = function.with_body(with_open_tuples(Dataflow(body)))
    return ir.infer_types(result).clone()


def _numbered(placement: Placement, numbers: Counter[str]) -> Regions:
    """Each back end's regions count on from `numbers`, in the order in which they run."""
    numbered: dict[Region, Region] = {}
    for unit in contracted(placement.graph, placement.regions) or ():
        if isinstance(unit, Region):
            numbered[unit] = replace(unit, number=numbers[identifier(unit.compiler)])
            numbers[identifier(unit.compiler)] += 1
    return {node: numbered[region] for node, region in placement.regions.items()}


def _typed(module: IRModule, reasons: dict[Expr, str]) -> Explanation:
    """Inference may rebuild nodes, and the reasons are to be those of the nodes that the caller gets."""
    typed = ir.infer_types(module)
    twins = (
        pair
        for name, function in host_functions(module)
        for pair in zip(ir.post_order(function), ir.post_order(typed[name]), strict=True)
    )
    return Explanation(typed, {new: reasons[old] for old, new in twins if old in reasons and isinstance(new, Call)})

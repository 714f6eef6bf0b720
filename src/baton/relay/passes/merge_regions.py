"""Removing the marks between regions of one compiler, wherever they can be one region."""

from baton.compiler.passes.effects import Effects
from baton.ir import Expr, IRModule, rebuilt
from baton.ir.infer import vouch_for_types
from baton.transforms.offload.partitioning.dataflow import host_functions
from baton.transforms.offload.partitioning.marks import BEGIN, END, Unmarked, is_call_of
from baton.transforms.offload.partitioning.merging import merge
from baton.transforms.offload.partitioning.regions import HOST


def merge_compiler_regions(module: IRModule) -> IRModule:
    result, effects = module.clone(), Effects(module)
    for name, function in host_functions(module):
        result[name] = function.with_body(_merged(Unmarked(function.body), effects))
    return vouch_for_types(result)


def _merged(body: Unmarked, effects: Effects) -> Expr:
    # The host's regions go last: merged, they would seem to be detours between regions that have none.
    regions = merge(body.graph, body.regions(effects, with_host=True), lambda region: region.compiler != HOST)
    regions = merge(body.graph, regions, lambda region: region.compiler == HOST)
    became = {marked: regions[body.twins[node]] for node, marked in body.members.items()}

    def is_internal(node: Expr) -> bool:
        if not (is_call_of(node, BEGIN) and is_call_of(node.children[0], END)):
            return False
        return body.marked[node] in became and became[body.marked[node]] is became.get(body.marked[node.children[0]])

    done: dict[Expr, Expr] = {}
    for node in body.original.nodes:
        done[node] = done[node.children[0].children[0]] if is_internal(node) else rebuilt(node, done)
    return done[body.original.root]

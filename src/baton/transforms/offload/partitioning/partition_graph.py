"""Turning marked regions into global functions, under the names that Relay gives them."""

from functools import partial

from baton import ir
from baton.base.errors import BatonError
from baton.compiler.passes.effects import Effects
from baton.ir import Function, GlobalVar, IRModule
from baton.runtime.registry import global_functions
from baton.transforms.offload.partitioning.dataflow import host_functions
from baton.transforms.offload.partitioning.marks import Unmarked
from baton.transforms.offload.partitioning.outlining import Outliner, add_subgraph
from baton.transforms.offload.partitioning.regions import Region


def partition_graph(module: IRModule, mod_name: str = "default", *, bind_constants: bool = True) -> IRModule:
    """`module` is typed. No mark is left in the result."""
    result, effects = module.clone(), Effects(module)

    def publish(caller: str, region: Region, function: Function) -> GlobalVar:
        stem = "_".join(filter(None, ["tvmgen", mod_name, region.compiler, caller]))
        return add_subgraph(result, optimized(function, region.compiler), region.compiler, stem, region.number)

    for name, function in host_functions(module):
        body = Unmarked(function.body)
        if body.marked:
            regions = body.regions(effects, with_host=False)
            outliner = Outliner(body.graph, regions, function.params, bind_constants=bind_constants)
            result[name] = function.with_body(outliner.outline(partial(publish, name.name_hint))[body.graph.root])
    return result


def optimized(function: Function, compiler: str) -> Function:
    """What the compiler's own passes make of a new subgraph, if it has registered any."""
    name = f"relay.ext.{compiler}.optimize"
    if name not in global_functions:
        return function
    module = global_functions[name](ir.infer_types(IRModule({"main": function})).clone())
    if not isinstance(module, IRModule):
        raise BatonError(f"{name} returned {type(module).__name__}, and must return an IRModule")
    better: Function = module["main"]
    return better

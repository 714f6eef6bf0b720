"""The passes that partition a program among back ends."""

from collections.abc import Iterable
from functools import partial

from baton.ir import Function, GlobalVar, IRModule
from baton.relay.passes import compiler_functions
from baton.relay.passes.flatten_outputs import flatten_tuple_output
from baton.relay.passes.merge_regions import merge_compiler_regions
from baton.relay.passes.pack_outputs import pack_outputs
from baton.relay.transform.manager import FunctionPass, ModulePass, on_functions, on_module
from baton.transforms.offload.partitioning import composites
from baton.transforms.offload.partitioning.annotate_target import annotate_target
from baton.transforms.offload.partitioning.partition_graph import partition_graph
from baton.transforms.offload.partitioning.registry import PatternTable

__all__ = [
    "AnnotateTarget",
    "FlattenTupleOutput",
    "InlineCompilerFunctionsBoundTo",
    "MarkCompilerFunctionsAsExtern",
    "MergeCompilerRegions",
    "MergeComposite",
    "OutlineCompilerFunctionsWithExistingGlobalSymbols",
    "PackOutputs",
    "PartitionGraph",
]


def MergeComposite(pattern_table: PatternTable) -> FunctionPass:
    """Move each match of a `(name, pattern[, check])` entry into a function whose `Composite` attribute is `name`."""
    table = composites.entries(pattern_table)

    def change(function: Function, mod: IRModule) -> Function:
        return function.with_body(composites.merge_composites(function.body, table, mod))

    return on_functions("MergeComposite", 0, change)


def AnnotateTarget(targets: str | Iterable[str], include_non_call_ops: bool = True) -> ModulePass:
    """Mark each call as a region of the first target that takes it, or else of "default".

    A target takes the operators whose `target.NAME` predicate holds, and the composites named `NAME.*`. With
    `include_non_call_ops`, a tuple goes to the target of its fields.
    """
    names = [targets] if isinstance(targets, str) else list(targets)
    change = partial(annotate_target, targets=names, include_non_call_ops=include_non_call_ops)
    return on_module("AnnotateTarget", 0, change)


def MergeCompilerRegions() -> ModulePass:
    """Join neighbouring regions of one compiler, unless that makes a cycle or crosses control flow."""
    return on_module("MergeCompilerRegions", 0, merge_compiler_regions)


def PartitionGraph(mod_name: str = "default", bind_constants: bool = True) -> ModulePass:
    """Make a global function of each marked region. With `bind_constants` it holds its constants itself."""
    return on_module("PartitionGraph", 0, partial(partition_graph, mod_name=mod_name, bind_constants=bind_constants))


def FlattenTupleOutput() -> FunctionPass:
    """Replace a `compiler_end` of a tuple by one for each field. PartitionGraph has no need of it."""
    return on_functions("FlattenTupleOutput", 0, lambda function, _: flatten_tuple_output(function))


def PackOutputs(compiler_filter: str = "") -> ModulePass:
    """Make each subgraph return one flat tensor, which the host takes apart again. An empty filter means all."""
    return on_module("PackOutputs", 0, partial(pack_outputs, compiler=compiler_filter))


def OutlineCompilerFunctionsWithExistingGlobalSymbols(compiler_filter: str = "") -> ModulePass:
    """Make a global of each local function that has the attributes `Compiler` and `global_symbol`."""
    change = partial(compiler_functions.outline_compiler_functions, compiler=compiler_filter)
    return on_module("OutlineCompilerFunctionsWithExistingGlobalSymbols", 0, change)


def MarkCompilerFunctionsAsExtern(compiler_filter: str = "") -> ModulePass:
    """Replace the attributes of each subgraph by `Extern`, which says that it has been compiled elsewhere."""
    change = partial(compiler_functions.mark_as_extern, compiler=compiler_filter)
    return on_module("MarkCompilerFunctionsAsExtern", 0, change)


def InlineCompilerFunctionsBoundTo(global_vars: Iterable[GlobalVar]) -> ModulePass:
    """Undo the partitioning of these subgraphs, and of the composites in them."""
    change = partial(compiler_functions.inline_compiler_functions, names=list(global_vars))
    return on_module("InlineCompilerFunctionsBoundTo", 0, change)

"""Reading the regions that `compiler_begin` and `compiler_end` mark."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import replace
from itertools import count

from baton.base.errors import BatonError
from baton.compiler.passes.effects import Effects
from baton.ir import Call, Expr, Function, Op, rebuilt
from baton.ops.annotation import CompilerBegin, CompilerEnd
from baton.transforms.offload.partitioning.dataflow import Dataflow
from baton.transforms.offload.partitioning.merging import merge
from baton.transforms.offload.partitioning.regions import HOST, Region, Regions, Unions, contracted

BEGIN, END = CompilerBegin.op, CompilerEnd.op


def is_call_of(node: Expr, op: Op) -> bool:
    return isinstance(node, Call) and node.op is op


def marked_regions(graph: Dataflow, begin: Op = BEGIN, end: Op = END) -> Regions:
    """The region of each node that lies between marks, or is one.

    Numbers are Relay's: every begin that is not the host's takes the next, and a node keeps that of its first operand.
    """
    regions: Regions = {}
    unions, numbers = Unions[Region](), count()
    for node in graph.nodes:
        if isinstance(node, Call) and node.op is begin:
            compiler = node.attrs.compiler
            regions[node] = Region(compiler, None, -1 if compiler == HOST else next(numbers))
            continue
        operands = () if isinstance(node, Function) else graph.operands(node)
        opened = [regions[operand] for operand in operands if operand in regions and not is_call_of(operand, end)]
        compilers = {region.compiler for region in opened}
        if isinstance(node, Call) and node.op is end:
            compilers.add(node.attrs.compiler)
            if not opened:
                raise BatonError(f"a compiler_end for {node.attrs.compiler!r}{_place(node)} follows no compiler_begin")
        if len(compilers) > 1:
            first, second, *_ = sorted(compilers)
            raise BatonError(
                f"a region of {first!r} runs into one of {second!r}{_place(node)}; "
                "close each with a compiler_end of its own name"
            )
        for region in opened:
            unions.join(regions.setdefault(node, region), region)
    return {node: unions[region] for node, region in regions.items()}


def _place(node: Expr) -> str:
    return f" at {node.span}" if node.span else ""


class Unmarked:
    """A marked body, taken apart into the body without marks and a table of what they said."""

    def __init__(self, body: Expr) -> None:
        self.original = Dataflow(body)
        self.marked = marked_regions(self.original)
        self.twins: dict[Expr, Expr] = {}  # What each node of the original has become.
        for node in self.original.nodes:
            is_mark = is_call_of(node, BEGIN) or is_call_of(node, END)
            self.twins[node] = self.twins[node.children[0]] if is_mark else rebuilt(node, self.twins)
        self.graph = Dataflow(self.twins[body]) if self.marked else self.original
        self.members = {
            node: region
            for node, region in self.marked.items()
            if self.original.is_movable(node) and not is_call_of(node, BEGIN) and not is_call_of(node, END)
        }

    def regions(self, effects: Effects, *, with_host: bool) -> Regions:
        """The regions of `graph`. One that was marked across control flow, or around a cycle, is split."""
        contexts = self.original.contexts(effects)
        wanted = {node: region for node, region in self.members.items() if with_host or region.compiler != HOST}
        parts: defaultdict[Region, dict[Hashable, Region]] = defaultdict(dict)
        regions: Regions = {}
        for node, whole in wanted.items():
            if (context := contexts[node]) not in parts[whole]:
                parts[whole][context] = replace(whole, context=context)
            regions[self.twins[node]] = parts[whole][context]
        if contracted(self.graph, regions) is not None:
            return regions
        # With its marked region for a context, a node can join only what it was marked with.
        merged = merge(self.graph, {node: replace(region, context=region) for node, region in regions.items()})
        pieces = {piece: replace(regions[node]) for node, piece in merged.items()}
        return {node: pieces[piece] for node, piece in merged.items()}

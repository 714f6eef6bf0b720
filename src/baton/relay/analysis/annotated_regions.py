"""The regions that a pair of annotations marks in an expression."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from baton.ir import Expr, Function, Op
from baton.transforms.offload.partitioning.dataflow import Dataflow
from baton.transforms.offload.partitioning.marks import is_call_of, marked_regions
from baton.transforms.offload.partitioning.regions import Region

__all__ = ["AnnotatedRegionSet"]


@dataclass(eq=False)
class AnnotatedRegion:
    id: int
    target: str
    nodes: list[Expr] = field(default_factory=list)  # With its annotations.
    args: list[Expr] = field(default_factory=list)  # The annotations that begin it.
    rets: list[Expr] = field(default_factory=list)  # Those that end it.


class AnnotatedRegionSet:
    """A region holds all that is connected between calls of `region_begin_op` and calls of `region_end_op`."""

    def __init__(self, expr: Expr, region_begin_op: Op, region_end_op: Op) -> None:
        graph = Dataflow(expr.body if isinstance(expr, Function) else expr)
        self._regions: dict[Region, AnnotatedRegion] = {}
        self._homes: dict[Expr, AnnotatedRegion] = {}
        for node, marked in marked_regions(graph, region_begin_op, region_end_op).items():
            if marked not in self._regions:
                self._regions[marked] = AnnotatedRegion(len(self._regions), marked.compiler)
            region = self._homes[node] = self._regions[marked]
            region.nodes.append(node)
            if is_call_of(node, region_begin_op):
                region.args.append(node)
            elif is_call_of(node, region_end_op):
                region.rets.append(node)

    def __len__(self) -> int:
        return len(self._regions)

    def __iter__(self) -> Iterator[AnnotatedRegion]:
        return iter(self._regions.values())

    def get_region(self, expr: Expr) -> AnnotatedRegion | None:
        return self._homes.get(expr)

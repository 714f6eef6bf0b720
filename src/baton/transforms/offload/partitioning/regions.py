"""Regions, and the graph in which each of them is one node."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Generic, TypeVar

from baton.ir import Expr
from baton.transforms.offload.partitioning.dataflow import Dataflow

HOST = "default"  # Relay's name for the compiler of whatever nobody else takes.
Item = TypeVar("Item", bound=Hashable)


@dataclass(frozen=True, eq=False)
class Region:
    """Nodes that go to one compiler together. `Regions` says which they are."""

    compiler: str
    context: Hashable  # See `Dataflow.contexts`.
    number: int = 0


Regions = dict[Expr, Region]
Unit = Expr | Region


def contracted(graph: Dataflow, regions: Regions) -> dict[Unit, list[Unit]] | None:
    """The regions and the remaining nodes, each with those that feed it, and after them. None if there is a cycle."""
    feeders: dict[Unit, dict[Unit, None]] = {regions.get(node, node): {} for node in graph.nodes}
    for user, operand in graph.edges:
        if (later := regions.get(user, user)) is not (earlier := regions.get(operand, operand)):
            feeders[later][earlier] = None
    root: Unit = regions.get(graph.root, graph.root)
    order: dict[Unit, list[Unit]] = {}
    seen, stack = {root}, [(root, iter(feeders[root]))]
    while stack:
        for feeder in stack[-1][1]:
            if feeder not in seen:
                seen.add(feeder)
                stack.append((feeder, iter(feeders[feeder])))
                break
            if feeder not in order:
                return None
        else:
            unit, _ = stack.pop()
            order[unit] = list(feeders[unit])
    return order


class Unions(Generic[Item]):
    """Disjoint sets. `unions[item]` is the item that stands for its set."""

    def __init__(self) -> None:
        self._leaders: dict[Item, Item] = {}

    def __getitem__(self, item: Item) -> Item:
        path = []
        while item in self._leaders:
            path.append(item)
            item = self._leaders[item]
        for passed in path:
            self._leaders[passed] = item
        return item

    def join(self, leader: Item, follower: Item) -> None:
        if (leader := self[leader]) is not (follower := self[follower]):
            self._leaders[follower] = leader

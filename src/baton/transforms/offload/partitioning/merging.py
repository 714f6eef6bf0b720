"""Merging neighbouring regions as far as that makes no cycle.

Regions are met in the order of evaluation, and each joins those that feed it. Two may not be joined if there is also a
detour from one to the other. The search for it runs from both ends at once, so it costs what the cheaper end costs.
"""

from collections.abc import Callable, Iterator

from baton.transforms.offload.partitioning.dataflow import Dataflow
from baton.transforms.offload.partitioning.regions import Region, Regions, Unions, Unit, contracted

# Each search has some steps of its own, and then draws on a store that all share. One that runs out leaves its two
# regions apart, which is always safe, and keeps the time linear on graphs whose detours are all long.
_OWN_STEPS = 128
_SHARED_STEPS = 1_000_000

Neighbours = dict[Unit, dict[Unit, None]]


def merge(graph: Dataflow, regions: Regions, wanted: Callable[[Region], bool] = lambda _: True) -> Regions:
    """`regions`, which have no cycle, with the `wanted` ones merged. A merged region is one of its parts."""
    order = contracted(graph, regions)
    assert order is not None
    merger = _Merger()
    for unit, feeders in order.items():
        if isinstance(unit, Region) and wanted(unit):
            merger.add(unit, feeders)
            for feeder in feeders:
                if isinstance(feeder, Region) and (feeder.compiler, feeder.context) == (unit.compiler, unit.context):
                    merger.try_to_join(feeder, unit)
        elif any(map(merger.knows, feeders)):  # What no region leads to cannot lie on a detour.
            merger.add(unit, feeders)
    return {node: merger.merged(region) for node, region in regions.items()}


class _Merger:
    def __init__(self) -> None:
        self._unions = Unions[Unit]()
        self._before: Neighbours = {}
        self._after: Neighbours = {}
        self._steps = _SHARED_STEPS

    def knows(self, unit: Unit) -> bool:
        return self._unions[unit] in self._before

    def merged(self, region: Region) -> Region:
        leader = self._unions[region]
        assert isinstance(leader, Region)
        return leader

    def add(self, unit: Unit, feeders: list[Unit]) -> None:
        self._before[unit] = {self._unions[feeder]: None for feeder in feeders if self.knows(feeder)}
        self._after[unit] = {}
        for feeder in self._before[unit]:
            self._after[feeder][unit] = None

    def try_to_join(self, feeder: Region, user: Region) -> None:
        first, second = self._unions[feeder], self._unions[user]
        if first is not second and not self._may_have_detour(first, second):
            smaller, larger = sorted((second, first), key=lambda unit: len(self._before[unit]) + len(self._after[unit]))
            self._absorb(larger, smaller)

    def _may_have_detour(self, first: Unit, second: Unit) -> bool:
        searches = zip(_search(first, second, self._after), _search(second, first, self._before), strict=False)
        for step, found in enumerate(searches):
            if step >= _OWN_STEPS:
                self._steps -= 1
            if any(found) or (step >= _OWN_STEPS and self._steps < 0):
                return True
        return False

    def _absorb(self, leader: Unit, follower: Unit) -> None:
        self._unions.join(leader, follower)
        for one_way, other_way in ((self._before, self._after), (self._after, self._before)):
            for neighbour in one_way.pop(follower):
                del other_way[neighbour][follower]
                if neighbour is not leader:
                    one_way[leader][neighbour] = other_way[neighbour][leader] = None


def _search(start: Unit, goal: Unit, neighbours: Neighbours) -> Iterator[bool]:
    """For each edge on the way from `start`, whether it leads to a third unit that is next to `goal`."""
    queue, seen = [start], {start, goal}
    for unit in queue:
        for neighbour in reversed(neighbours[unit]):  # The latest are the likeliest.
            if neighbour not in seen:
                seen.add(neighbour)
                queue.append(neighbour)
            yield neighbour is not goal and goal in neighbours[neighbour]

"""The memory plan: where in the arena each intermediate tensor lives."""

import math
from bisect import insort
from collections import Counter, defaultdict
from dataclasses import dataclass
from itertools import accumulate, pairwise

from baton.base import dims
from baton.base.dims import Size
from baton.compiler.kernels.estimates import estimate
from baton.runtime.abi import ALIGNMENT

_MOST_COMPARED = 2000  # Tensors that are worth comparing each with every other.


def aligned(size: Size, alignment: int = ALIGNMENT) -> Size:
    return dims.ceildiv(size, alignment) * alignment


@dataclass(eq=False)
class Lifetime:
    """So many bytes, in use from step `first` to step `last`."""

    size: Size
    first: int
    last: int


ByteCounts = dict[Lifetime, int]
Layout = tuple[dict[Lifetime, Size], Size]


def plan(lifetimes: list[Lifetime], alignment: int = ALIGNMENT) -> Layout:
    """The offset of each, and the size of the arena. Two overlap in memory only if they do not in time."""
    fixed = {x: dims.evaluate(aligned(x.size, alignment), {}) for x in lifetimes if isinstance(x.size, int)}
    starts = _pack(fixed)
    symbolic, bottom = [item for item in lifetimes if item not in fixed], _top(fixed, starts)
    plans = _share_slots(symbolic, bottom, alignment), _pack_multiples(symbolic, bottom, alignment)
    offsets, top = min(plans, key=lambda each: estimate(each[1]))
    return {**starts, **offsets}, top


def _top(sizes: ByteCounts, starts: ByteCounts) -> int:
    return max((starts[item] + size for item, size in sizes.items()), default=0)


def _pack(sizes: ByteCounts) -> ByteCounts:
    """The best of a few orders. None can do with less than what is alive at once, so one that does that is the last."""
    changes: Counter[int] = Counter()
    for item, size in sizes.items():
        changes[item.first] += size
        changes[item.last + 1] -= size
    least = max(accumulate(changes[step] for step in sorted(changes)), default=0)
    plans = [_by_birth(sizes, 0)]
    if _top(sizes, plans[-1]) > least:
        plans.append(_by_birth(sizes, least))
    if _top(sizes, plans[-1]) > least and len(sizes) <= _MOST_COMPARED:
        plans.append(_largest_first(sizes))
    return min(plans, key=lambda starts: _top(sizes, starts))


def _by_birth(sizes: ByteCounts, ceiling: int) -> ByteCounts:
    """Each takes the tightest gap among those alive.

    Under a `ceiling` it leans on the side that stays longer, so the tensors of a chain take the two ends in turn.
    """
    alive: list[tuple[int, int, float]] = []  # Start, end and last step, by address.
    starts: ByteCounts = {}
    for item in sorted(sizes, key=lambda item: item.first):
        size = sizes[item]
        alive = [block for block in alive if block[2] >= item.first]
        walls = [(0, 0, math.inf), *alive, (ceiling, ceiling, math.inf)]
        gaps = [
            (start - end, start - size if ceiling and above > below else end)
            for (_, end, below), (start, _, above) in pairwise(walls)
            if start - end >= size
        ]
        starts[item] = min(gaps)[1] if gaps else walls[-2][1]
        insort(alive, (starts[item], starts[item] + size, item.last))
    return starts


def _largest_first(sizes: ByteCounts) -> ByteCounts:
    """Each takes the lowest place that is free for all of its life."""
    starts: ByteCounts = {}
    for item in sorted(sizes, key=lambda item: (-sizes[item], item.first)):
        start = 0
        for other in sorted(
            (x for x in starts if x.first <= item.last and item.first <= x.last), key=starts.__getitem__
        ):
            if starts[other] - start >= sizes[item]:
                break
            start = max(start, starts[other] + sizes[other])
        starts[item] = start
    return starts


def _share_slots(lifetimes: list[Lifetime], top: Size, alignment: int) -> Layout:
    """Sizes that cannot be added up as numbers reuse a whole slot that is known to be large enough."""
    offsets: dict[Lifetime, Size] = {}
    slots: list[tuple[Lifetime, Size]] = []  # The slot's size and the last step of its tenant; its offset.
    for item in sorted(lifetimes, key=lambda item: item.first):
        free = [(slot, at) for slot, at in slots if slot.last < item.first and dims.nonnegative(slot.size - item.size)]
        if not free:
            free.append((Lifetime(item.size, item.first, item.last), top))
            slots += free
            top += aligned(item.size, alignment)
        slot, offsets[item] = min(free, key=lambda choice: choice[0].size != item.size)
        slot.last = item.last
    return offsets, top


def _pack_multiples(lifetimes: list[Lifetime], top: Size, alignment: int) -> Layout:
    """Multiples of one unit, such as `batch * length`, are packed as numbers, and take one slot together."""
    by_unit: defaultdict[Size, ByteCounts] = defaultdict(dict)
    others: list[Lifetime] = []
    for item in lifetimes:
        if isinstance(item.size, dims.Dim) and (factor := math.gcd(*item.size.terms.values())) % alignment == 0:
            by_unit[item.size // factor][item] = factor
        else:
            others.append(item)
    packs: dict[Lifetime, dict[Lifetime, Size]] = {}
    for unit, factors in by_unit.items():
        starts = _pack(factors)
        whole = Lifetime(_top(factors, starts) * unit, min(x.first for x in factors), max(x.last for x in factors))
        packs[whole] = {item: start * unit for item, start in starts.items()}
    offsets, top = _share_slots([*others, *packs], top, alignment)
    for whole, members in packs.items():
        bottom = offsets.pop(whole)
        offsets.update((item, bottom + start) for item, start in members.items())
    return offsets, top

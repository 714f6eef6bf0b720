"""The memory plan: where in the arena each intermediate tensor lives."""

from bisect import insort
from dataclasses import dataclass

from baton import dims
from baton.dims import Size
from baton.runtime.abi import ALIGNMENT


def aligned(size: Size) -> Size:
    return dims.ceildiv(size, ALIGNMENT) * ALIGNMENT


@dataclass(eq=False)
class Lifetime:
    """So many bytes, in use from step `first` to step `last`."""

    size: Size
    first: int
    last: int


def plan(lifetimes: list[Lifetime]) -> tuple[dict[Lifetime, Size], Size]:
    """The offset of each, and the size of the arena. Two overlap in memory only if they do not in time."""
    offsets: dict[Lifetime, Size] = {}
    fixed = _pack([item for item in lifetimes if isinstance(item.size, int)], offsets)
    return offsets, _share_slots([item for item in lifetimes if not isinstance(item.size, int)], offsets, fixed)


def _pack(lifetimes: list[Lifetime], offsets: dict[Lifetime, Size]) -> int:
    """In order of birth, each takes the tightest gap among those alive."""
    alive: list[tuple[int, int, int]] = []  # Start, end and last step, by address.
    top = 0
    for item in sorted(lifetimes, key=lambda item: item.first):
        size = dims.evaluate(aligned(item.size), {})
        alive = [block for block in alive if block[2] >= item.first]
        ends = [0, *(end for _, end, _ in alive)]
        gaps = [(start - end, end) for end, (start, _, _) in zip(ends, alive, strict=False) if start - end >= size]
        offsets[item] = start = min(gaps)[1] if gaps else ends[-1]
        insort(alive, (start, start + size, item.last))
        top = max(top, start + size)
    return top


def _share_slots(lifetimes: list[Lifetime], offsets: dict[Lifetime, Size], top: Size) -> Size:
    """Sizes that cannot be added up as numbers reuse a whole slot that is known to be large enough."""
    slots: list[tuple[Lifetime, Size]] = []  # The slot's size and the last step of its tenant; its offset.
    for item in sorted(lifetimes, key=lambda item: item.first):
        free = [(slot, at) for slot, at in slots if slot.last < item.first and dims.nonnegative(slot.size - item.size)]
        if not free:
            free.append((Lifetime(item.size, item.first, item.last), top))
            slots += free
            top += aligned(item.size)
        slot, offsets[item] = min(free, key=lambda choice: choice[0].size != item.size)
        slot.last = item.last
    return top

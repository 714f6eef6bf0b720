"""The kinds of knob: the values that each can take, and what a value does to a schedule."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import permutations, product
from typing import Any, ClassVar

from baton.base.errors import BatonError, UnsupportedError


class InstantiationError(BatonError, ValueError):
    """A template finds that a config makes no valid kernel."""


@dataclass
class SplitEntity:
    """The extents of the loops, outermost first. The first may be -1, for whatever the others leave."""

    size: list[int]
    tag: ClassVar[str] = "sp"

    def apply(self, sch: Any, op: Any, axis: Any) -> list[Any]:
        loops = []
        for level in range(1, len(self.size)):
            outer, axis = sch[op].split(axis, math.prod(self.size[level:]))
            loops.append(outer)
        return [*loops, axis]

    def __repr__(self) -> str:
        return str(self.size)


@dataclass
class ReorderEntity:
    perm: list[int]
    tag: ClassVar[str] = "re"

    def apply(self, sch: Any, op: Any, axes: Sequence[Any]) -> list[Any]:
        ordered = [axes[position] for position in self.perm if position < len(axes)]
        sch[op].reorder(*ordered)
        return ordered

    def __repr__(self) -> str:
        return str(self.perm)


@dataclass
class AnnotateEntity:
    anns: list[Any]
    tag: ClassVar[str] = "an"

    def apply(
        self,
        sch: Any,
        op: Any,
        axes: Sequence[Any],
        axis_lens: Sequence[int] | None = None,
        max_unroll: int | None = None,
        vec_size: Sequence[int] | None = None,
        cfg: Any = None,
        source: Sequence[Sequence[Any]] | None = None,
    ) -> Sequence[Any]:
        """With `source`, each of its lists of tensors is computed at the axis that the knob has for it."""
        if source is not None:
            for tensors, position in zip(source, self.anns, strict=False):
                for tensor in tensors:
                    sch[tensor].compute_at(sch[op], axes[position])
            return axes
        for position, (axis, annotation) in enumerate(zip(axes, self.anns, strict=False)):
            length = int(axis_lens[position]) if axis_lens else None
            if annotation == "unroll":
                if length and max_unroll and length > max_unroll:
                    cfg.raise_error(f"a loop of {length} is longer than max_unroll")
                sch[op].unroll(axis)
            elif annotation == "vec":
                if length and vec_size and length not in vec_size:
                    cfg.raise_error(f"a vector of {length} is not among vec_size")
                sch[op].vectorize(axis)
            elif annotation != "none":
                raise UnsupportedError(f"the annotation {annotation!r} is not for a CPU")
        return axes

    def __repr__(self) -> str:
        return str(self.anns)


@dataclass
class OtherOptionEntity:
    val: Any
    tag: ClassVar[str] = "ot"

    def __repr__(self) -> str:
        return str(self.val)


Entity = SplitEntity | ReorderEntity | AnnotateEntity | OtherOptionEntity


def value_of(entity: Entity) -> Any:
    [value] = vars(entity).values()
    return value


def get_factors(n: int) -> list[int]:
    small = [factor for factor in range(1, math.isqrt(n) + 1) if n % factor == 0]
    return sorted({*small, *(n // factor for factor in small)})


def get_pow2s(n: int) -> list[int]:
    return [1 << power for power in range(n.bit_length())]


def splits(length: int, policy: str, parts: int, options: dict[str, Any]) -> list[SplitEntity]:
    """In the order that the indices in TVM's logs count them."""
    if policy == "candidate":
        found = [list(size) for size in options["candidate"]]
        if odd := [size for size in found if len(size) != parts]:
            raise BatonError(f"the candidate {odd[0]} does not have num_outputs={parts} parts")
    elif policy in ("factors", "power2", "verbose"):
        if length < 1:
            raise BatonError(f"the policy {policy!r} needs an axis of a known length")
        factors = {
            *(get_factors(length) if policy != "power2" else ()),
            *(get_pow2s(length) if policy != "factors" else ()),
        }
        allowed = sorted(factor for factor in factors if factor <= options.get("max_factor", length))
        whole = options.get("no_tail", policy == "factors")
        inner: list[list[int]] = [[]]
        for _ in range(parts - 1):
            inner = [[factor, *rest] for rest in inner for factor in allowed if factor * math.prod(rest) <= length]
        found = [[-1, *size] for size in inner if not (whole and length % math.prod(size))]
    else:
        raise BatonError(f"a split has the policy 'factors', 'power2', 'verbose' or 'candidate', not {policy!r}")
    return list(filter(options.get("filter"), map(SplitEntity, found)))


def orders(axes: Sequence[Any], policy: str, options: dict[str, Any]) -> list[ReorderEntity]:
    def positions(chains: Sequence[Sequence[Any]]) -> list[list[int]]:
        return [[axes.index(axis) for axis in chain] for chain in chains]

    everything = list(range(len(axes)))
    if policy in ("identity", "all", "interval_all"):
        bounds = {"identity": (0, 0), "all": (0, len(axes))}
        lower, upper = bounds.get(policy) or (options["lower"], options["upper"])
        found = [[*everything[:lower], *order, *everything[upper:]] for order in permutations(everything[lower:upper])]
    elif policy == "candidate":
        found = positions(options["candidate"])
    elif policy == "interleave":
        # The last loop of each spatial chain goes inside, among the loops of the reductions.
        spatial, reduced = positions(options["spatial"]), positions(options["reduce"])
        outer = _merges([chain[:-1] for chain in spatial])
        inner = _merges([*(chain[-1:] for chain in spatial), *reduced])
        found = [first + second for first, second in product(outer, inner)]
    else:
        raise BatonError(
            f"an order has the policy 'identity', 'all', 'interval_all', 'candidate' or 'interleave', not {policy!r}"
        )
    return list(map(ReorderEntity, found))


def _merges(chains: Sequence[Sequence[int]]) -> Iterator[list[int]]:
    """Every way of shuffling the chains together that keeps each in its order."""
    if not any(chains):
        yield []
    for number, chain in enumerate(chains):
        if chain:
            rest = [*chains[:number], chain[1:], *chains[number + 1 :]]
            yield from ([chain[0], *merge] for merge in _merges(rest))


def markings(count: int, policy: str, options: dict[str, Any]) -> list[AnnotateEntity]:
    choices = {"try_unroll": ["unroll"], "try_vec": ["vec"], "try_unroll_vec": ["unroll", "vec"]}
    if policy == "locate_cache":
        return [
            AnnotateEntity(list(each))
            for each in permutations(range(count), options["num_anchor"])
            if list(each) == sorted(each)
        ]
    if policy not in choices:
        raise BatonError(
            f"an annotation has the policy {', '.join(map(repr, choices))} or 'locate_cache', not {policy!r}"
        )
    found = product(["none", *choices[policy]], repeat=count)
    return [AnnotateEntity(list(each)) for each in found if each.count("vec") <= 1]

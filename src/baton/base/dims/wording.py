"""Conditions on sizes, as a user would say them. Their normal form is no guide, so the sizes are tried one by one."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import groupby, pairwise

from baton.base.dims.conditions import Condition
from baton.base.dims.polynomials import Dim, Symbol, substitute, symbols

_REACH = 130  # Every size is tried this far from 0, and from the one that was given.
_LADDER = [(1 << power) + step for power in range(7, 32) for step in (-1, 0, 1)]
_MOST_RANGES = 3


def in_words(condition: Condition, given: Mapping[Symbol, int] | None = None) -> str:
    """Such as "length to be at most 512". Of several sizes, each is told with the others as they are `given`."""
    free, given = sorted(symbols(condition.left - condition.right), key=str), given or {}
    is_plain = not {"*", "("} & set(str(condition))
    if len(free) > 1 and (is_plain or not given):
        return str(condition)
    allowed = {symbol: allowed_sizes([condition], symbol, given) for symbol in free[:_MOST_RANGES]}
    return ", or ".join(f"{symbol} to be {text}" for symbol, text in allowed.items() if text) or str(condition)


def allowed_sizes(conditions: Sequence[Condition], symbol: Symbol, given: Mapping[Symbol, int]) -> str:
    """Such as "from 3 to 512", or nothing if they follow no simple rule. `given` has the other symbols."""

    def holds(size: int) -> bool:
        return all(condition.holds({**given, symbol: size}) for condition in conditions)

    now = given.get(symbol, 1)
    others = {other: size for other, size in given.items() if other != symbol}
    rests = [substitute(condition.left - condition.right, others) for condition in conditions]
    factors = {abs(factor) for rest in rests if isinstance(rest, Dim) for factor in rest.terms.values()}
    roots = (a // b for a in factors for b in (1, *factors))
    sizes = {*range(_REACH), *range(now - _REACH, now + _REACH), *_LADDER, *given.values(), *roots}
    tried = _with_edges((size for size in sizes if size >= min(now, 1)), holds)
    good = [size for size, suits in tried.items() if suits]
    runs = [list(run) for suits, run in groupby(tried, tried.get) if suits]
    if len(runs) <= _MOST_RANGES:
        return " or ".join(_range(run[0], run[-1], min(tried), max(tried)) for run in runs)
    if good[0] and all(suits == (size % good[0] == 0) for size, suits in tried.items()):
        return f"a multiple of {good[0]}"
    nearest = [size for size in good if size < now][-1:] + [size for size in good if size > now][:1]
    return f"another size, such as {' or '.join(map(str, nearest))}" if given else ""


def _with_edges(sizes: Iterable[int], holds: Callable[[int], bool]) -> dict[int, bool]:
    """Whether each holds, in order, and so too for the sizes on both sides of each change."""
    tried = {size: holds(size) for size in sorted(sizes)}
    for low, high in list(pairwise(tried)):
        if (after := tried[high]) != tried[low]:
            edge = low + bisect_left(range(low, high), True, key=lambda size, after=after: holds(size) == after)  # type: ignore[misc]
            tried |= {edge - 1: not after, edge: after}
    return dict(sorted(tried.items()))


def _range(first: int, last: int, least: int, most: int) -> str:
    if first == last:
        return str(first)
    if last == most:
        return f"at least {first}"
    return f"at most {last}" if first == least else f"from {first} to {last}"

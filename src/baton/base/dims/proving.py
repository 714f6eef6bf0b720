"""Proving that a size is not negative, from the bounds of its atoms."""

from functools import lru_cache

from baton.base.dims.polynomials import ANY, Dim, Size, dot, from_terms, is_ever_negative


def nonnegative(x: Size) -> bool:
    """Whether `x >= 0` can be proved. False means only that no proof was found."""
    return x >= 0 if isinstance(x, int) else x is not ANY and _holds(x, 8)


def _holds(x: Size, depth: int) -> bool:
    return x >= 0 if isinstance(x, int) else not is_ever_negative(x) and _prove(x, depth)


@lru_cache(maxsize=1 << 14)
def _prove(x: Dim, depth: int) -> bool:
    doubtful = [
        (atoms, factor) for atoms, factor in x.terms.items() if factor < 0 or not all(a.is_nonnegative for a in atoms)
    ]
    if not doubtful or not depth:
        return not doubtful
    # Replace one atom by a bound that can only lower the sum. Later atoms go first: their bounds name earlier ones.
    for terms in (doubtful, x.terms.items()):
        candidates = [
            (atom, atoms[:i] + atoms[i + 1 :], factor)
            for atoms, factor in terms
            for i, atom in enumerate(atoms)
            if (atom.uppers if factor < 0 else atom.lowers)
            and all(other.is_nonnegative for other in atoms[:i] + atoms[i + 1 :])
        ]
        if candidates:
            atom, rest, factor = max(candidates, key=lambda candidate: candidate[0].key)
            scale = from_terms({rest: factor})
            bounds = atom.uppers if factor < 0 else atom.lowers
            # An integer is non-negative once it exceeds -1, which is worth `over - 1` after scaling.
            return any(
                _holds(dot((x, atom, bound, 1), (over, scale * -over, scale, over - 1)), depth - 1)
                for bound, over in bounds
            )
    return False

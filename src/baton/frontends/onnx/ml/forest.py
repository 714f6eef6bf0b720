"""From trees with ONNX's seven kinds of test to the one kind of `baton.tree_ensemble`."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from baton.base import dims
from baton.base.dtypes import Array
from baton.base.errors import FormatError, OpenSizeError, OpError
from baton.ir import Constant, Expr, const
from baton.ops.binary import Equal, Where
from baton.ops.indexing import Take
from baton.ops.slicing import slice_axis
from baton.ops.trees import AGGREGATES, KEY_DTYPES, TreeEnsemble, keys_of

_GROUP_SIZES = range(6, 11)  # Enough walks to hide each other's loads, and few enough to stay in registers.
_SPARSE = 4  # If the trees test less than one in so many features, those are picked out first.


class Mode(IntEnum):
    LEQ, LT, GTE, GT, EQ, NEQ, MEMBER = range(7)


@dataclass(frozen=True)
class Forest:
    """A root or a child is the number of a test, or the complement of the number of a leaf."""

    roots: Array
    modes: Array  # This and the next five have an entry for each test.
    features: Array
    thresholds: Array
    if_true: Array
    if_false: Array
    missing_is_true: Array
    members: Mapping[int, Array]  # By the number of a test of that mode.
    leaf_trees: Array  # For each leaf, the number of its tree; -1 if that is not known.
    weight_leaves: Array  # This and the next two have an entry for each weight.
    weight_targets: Array
    weights: Array


@dataclass
class _Splits:
    """Tests of `key > threshold`."""

    features: Array
    thresholds: Array
    below: Array
    above: Array
    missing_is_above: Array


def predict(x: Expr, forest: Forest, targets: int, aggregate: str) -> Expr:
    """The totals for the matrix `x`, in its type. A target that no leaf gives a value is 0."""
    dtype = x.tensor_type.dtype
    splits = _splits(forest, dtype)
    x, features = _tested(x, splits.features)
    count, negated = dims.evaluate(x.tensor_type.shape[1], {}), splits.missing_is_above
    values, value_rows, tree_targets = _values(forest, targets, aggregate, dtype)
    roots, offsets = _groups(forest.roots, tree_targets, ~len(forest.leaf_trees))

    # Each test owns two neighbouring nodes, which are copies of its children. The roots come after those.
    pairs = np.where(negated, [splits.above, splits.below], [splits.below, splits.above]).T
    slots = np.concatenate([pairs.ravel(), roots.ravel()])
    bits = max((2 * count).bit_length(), 8)  # A byte can be loaded on its own.
    word = KEY_DTYPES[dtype] if len(slots) << bits <= 2**32 else "uint64"
    thresholds = np.where(negated, ~splits.thresholds - 1, splits.thresholds)
    links = 2 * np.arange(len(features)) << bits | 1 + features + negated * count
    nodes, is_test = np.empty((len(slots), 2), word), slots >= 0
    nodes[is_test] = np.stack([thresholds.astype(word), links.astype(word)], 1)[slots[is_test]]
    nodes[~is_test] = np.stack([value_rows[~slots[~is_test]], np.flatnonzero(~is_test) << bits], 1)
    starts = pairs.size + np.arange(roots.size).reshape(roots.shape)

    ensemble = TreeEnsemble(targets, *_depths(pairs), bits, bool(negated.any()), aggregate)
    totals = ensemble(
        x, Constant(nodes), Constant(starts.astype(word)), Constant(offsets.astype(word)), Constant(values)
    )
    start = const(AGGREGATES[aggregate][1], dtype)
    return totals if aggregate == "add" else Where()(Equal()(totals, start), const(0, dtype), totals)


def _splits(forest: Forest, dtype: str) -> _Splits:
    """A threshold that is finer than the data is rounded to the side that keeps the test's answers."""
    modes, exact = forest.modes, forest.thresholds
    with np.errstate(over="ignore"):
        rounded = exact.astype(dtype)
    keys, is_upper = keys_of(rounded), np.isin(modes, [Mode.GTE, Mode.GT])
    thresholds = keys - ((rounded > exact) | (np.isin(modes, [Mode.LT, Mode.GTE]) & (rounded == exact)))
    thresholds[np.isnan(exact) & is_upper] = np.iinfo(keys.dtype).max - 1
    below, above = np.where(is_upper, [forest.if_false, forest.if_true], [forest.if_true, forest.if_false])
    splits = _Splits(forest.features, thresholds, below, above, forest.missing_is_true == is_upper)
    return _with_searches(splits, forest, dtype)


def _with_searches(splits: _Splits, forest: Forest, dtype: str) -> _Splits:
    """A test of equality or membership becomes a binary search among the ends of the members' ranges of keys."""
    added: list[tuple[int, int, int, int]] = []

    def search(feature: int, ends: list[int], outcomes: list[int]) -> tuple[int, int, int, int]:
        def part(start: int, stop: int) -> int:
            if start == stop:
                return outcomes[start]
            added.append(search(feature, ends[start:stop], outcomes[start : stop + 1]))
            return len(forest.modes) + len(added) - 1

        middle = len(ends) // 2
        return feature, ends[middle], part(0, middle), part(middle + 1, len(ends))

    for test in np.flatnonzero(forest.modes >= Mode.EQ).tolist():
        members = forest.members.get(test, forest.thresholds[test : test + 1])
        keys = np.unique(keys_of(members.astype(dtype))[members.astype(dtype) == members]).tolist()
        inside, outside = int(forest.if_true[test]), int(forest.if_false[test])
        missing = inside if forest.missing_is_true[test] or forest.modes[test] == Mode.NEQ else outside
        if forest.modes[test] == Mode.NEQ:
            inside, outside = outside, inside
        ends, outcomes = [end for key in keys for end in (key - 1, key)], [outside, *[inside, outside] * len(keys)]
        if missing != outside or not keys:
            ends, outcomes = [0, *ends], [missing, *outcomes]
        first = search(int(splits.features[test]), ends, outcomes)
        splits.thresholds[test], splits.below[test], splits.above[test] = first[1:]
        splits.missing_is_above[test] = False
    more = [*zip(*added, strict=True), [False] * len(added)] if added else [()] * 5
    return _Splits(*(np.append(a, np.array(b, a.dtype)) for a, b in zip(vars(splits).values(), more, strict=True)))


def _tested(x: Expr, features: Array) -> tuple[Expr, Array]:
    """What is needed of `x`, and the places of the `features` in that."""
    width, used = x.tensor_type.shape[1], np.unique(features)
    if used.size and (used[0] < 0 or (isinstance(width, int) and used[-1] >= width)):
        raise OpError(f"a node tests feature {used[0] if used[0] < 0 else used[-1]}, and its input has {width}")
    if not isinstance(width, int) or _SPARSE * used.size < used.max(initial=0):
        if not used.size:
            raise OpenSizeError("its number of features must be known")
        return Take(1, mode="fast")(x, Constant(used)), np.searchsorted(used, features)
    return slice_axis(x, 1, 0, int(used.max(initial=0)) + 1), features


def _depths(pairs: Array) -> tuple[int, int]:
    """That of the deepest leaf, and the mean. Tests may share a child."""
    parents = np.bincount(pairs[pairs >= 0], minlength=len(pairs))
    level, leaves = np.flatnonzero(parents == 0), []
    while level.size:
        children, counts = np.unique(pairs[level][pairs[level] >= 0], return_counts=True)
        parents[children] -= counts
        leaves.append(2 * level.size - counts.sum())
        level = children[parents[children] == 0]
    if parents.any():
        raise FormatError("one of its trees has a cycle")
    return len(leaves), round(np.average(range(len(leaves)), weights=leaves)) + 1 if leaves else 0


def _values(forest: Forest, targets: int, aggregate: str, dtype: str) -> tuple[Array, Array, Array]:
    """The distinct values, the row of them for each leaf and for a last one that adds nothing, and each tree's offset.

    A boosted classifier has trees for each class, whose leaves need only one value.
    """
    places, trees = forest.weight_targets, forest.leaf_trees[forest.weight_leaves]
    if places.size and not 0 <= places.min() <= places.max() < targets:
        raise FormatError(
            f"a leaf has a weight for target {places[(places < 0) | (places >= targets)][0]} of {targets}"
        )
    offsets = np.zeros(len(forest.roots), np.int64)
    offsets[trees] = places
    if not (is_narrow := (trees >= 0).all() and (offsets[trees] == places).all()):
        offsets[:] = 0
    combine, start = AGGREGATES[aggregate]
    values = np.full((len(forest.leaf_trees) + 1, 1 if is_narrow else targets), start, dtype)
    combine.at(values, (forest.weight_leaves, places - offsets[trees]), forest.weights.astype(dtype))
    # Most leaves of a full-grown forest are pure. They share rows, which stay in the order of their first use.
    _, firsts, rows = np.unique(values.view(f"V{values[0].nbytes}").ravel(), return_index=True, return_inverse=True)
    return values[np.sort(firsts)], np.argsort(np.argsort(firsts))[rows], offsets


def _groups(roots: Array, offsets: Array, filler: int) -> tuple[Array, Array]:
    """Equal groups of trees that have the same offset, and that offset. They are filled up with a leaf."""
    distinct, counts = np.unique(offsets, return_counts=True)
    size = min(_GROUP_SIZES, key=lambda size: (-(-counts // size)).sum() * (size + 2))
    size = min(size, int(counts.max()))
    parts = [
        np.append(roots[offsets == offset], [filler] * (-count % size))
        for offset, count in zip(distinct, counts, strict=True)
    ]
    return np.concatenate(parts).astype(np.int64).reshape(-1, size), np.repeat(distinct, -(-counts // size))

"""Converters for the tree ensembles."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from baton.base.dtypes import Array
from baton.base.errors import FormatError
from baton.frontends.onnx.ml.forest import Forest, Mode, predict
from baton.frontends.onnx.ml.scores import ML, TRANSFORMS, Floats, Strings, as_rows, best, labelled, paired, transformed
from baton.frontends.onnx.registry import Ints, Node, converts, like
from baton.frontends.onnx.values import Value
from baton.ir import Expr, const
from baton.ops.base import as_type, require_choice
from baton.ops.binary import masked
from baton.ops.shape import reshape
from baton.ops.slicing import concatenate, slice_axis

_AGGREGATES = {"AVERAGE": "add", "SUM": "add", "MIN": "min", "MAX": "max"}  # In the order of their numbers.
_LEAF = -1
_MODES = {b"LEAF": _LEAF, **{f"BRANCH_{mode.name}".encode(): mode.value for mode in Mode if mode is not Mode.MEMBER}}
_NODES = ("treeids", "nodeids", "featureids", "modes", "values", "truenodeids", "falsenodeids")
_TABLES = (
    *(f"nodes_{name}" for name in (*_NODES, "missing_value_tracks_true", "hitrates")),
    *("nodes_values_as_tensor", "nodes_hitrates_as_tensor", "base_values", "base_values_as_tensor"),
)
_WEIGHTS = ("treeids", "nodeids", "ids", "weights", "weights_as_tensor")


@converts("TreeEnsembleRegressor", domain=ML, attributes=[*_TABLES, *(f"target_{name}" for name in _WEIGHTS)])
def regressor(
    node: Node,
    x: Expr,
    *,
    n_targets: int = 1,
    aggregate_function: str = "SUM",
    post_transform: str = "NONE",
    **tables: Any,
) -> Expr:
    forest = _listed_forest(tables, "target")
    totals = _totals(x, _first_weights(forest) if n_targets == 1 else forest, n_targets, aggregate_function)
    if (base := _table(tables, "base_values", float)).size == n_targets:
        totals = totals + like(base, totals)
    return transformed(totals, post_transform).astype("float32")


def _first_weights(forest: Forest) -> Forest:
    """For one target, onnxruntime reads one weight of a leaf. skl2onnx repeats it for each class in `decision_leaf`."""
    leaves, firsts = np.unique(forest.weight_leaves, return_index=True)
    return replace(
        forest, weight_leaves=leaves, weight_targets=forest.weight_targets[firsts], weights=forest.weights[firsts]
    )


@converts("TreeEnsembleClassifier", domain=ML, attributes=[*_TABLES, *(f"class_{name}" for name in _WEIGHTS)])
def classifier(
    node: Node,
    x: Expr,
    *,
    classlabels_int64s: Ints = (),
    classlabels_strings: Strings = (),
    post_transform: str = "NONE",
    **tables: Any,
) -> tuple[Value, Expr]:
    labels = classlabels_strings or classlabels_int64s
    forest, base = _listed_forest(tables, "class"), _table(tables, "base_values", float)
    scored = np.unique(forest.weight_targets).tolist()
    if len(labels) == 2:
        winner, scores = _binary(_totals(x, forest, 2 if 1 in scored else 1), forest, base, scored, post_transform)
        labels = labels if len(scored) == 1 or classlabels_strings else (0, 1)
        return labelled(node, winner, labels), scores.astype("float32")
    if base.size > len(labels):
        raise FormatError(f"it has {base.size} base values for {len(labels)} classes")
    totals = _totals(x, forest, len(labels))
    totals = totals + like(np.pad(base, (0, len(labels) - base.size)), totals)
    handicaps = np.where(np.isin(range(len(labels)), [*scored, *range(base.size)]), 0, -np.inf)
    winner = best(totals + like(handicaps, totals))
    return labelled(node, winner, labels), transformed(totals, post_transform).astype("float32")


def _binary(totals: Expr, forest: Forest, base: Array, scored: Sequence[int], transform: str) -> tuple[Expr, Expr]:
    """Whether the second class wins, and both scores. Exporters write the second's score alone, as that of class 0.

    If no weight is negative, it is taken for a probability, and otherwise for a margin.
    """
    is_probability = len(scored) == 1 and bool((forest.weights >= 0).all())
    score = slice_axis(totals, 1, 0, 1) + float(base[-1 if 1 in scored else 0] if base.size in (1, 2) else 0)
    if 1 not in scored and base.size != 2:
        scores = paired(score, transform, is_probability=is_probability)
    else:
        other = slice_axis(totals, 1, 1, 2) if 1 in scored else score
        first, score = (-score, score) if 1 in scored and base.size == 2 else (score, other)
        kept = const([0 in scored, 1 in scored], "bool")
        scores = transformed(masked(kept, concatenate([first, score], 1)), transform)
    return reshape(score > (0.5 if is_probability else 0.0), totals.tensor_type.shape[:1]), scores


@converts("TreeEnsemble", since=5, domain=ML)
def ensemble(
    node: Node,
    x: Expr,
    *,
    tree_roots: Ints,
    nodes_modes: Array,
    nodes_featureids: Ints,
    nodes_splits: Array,
    nodes_truenodeids: Ints,
    nodes_trueleafs: Ints,
    nodes_falsenodeids: Ints,
    nodes_falseleafs: Ints,
    leaf_targetids: Ints,
    leaf_weights: Array,
    nodes_missing_value_tracks_true: Ints = (),
    nodes_hitrates: Array | None = None,
    membership_values: Array | Floats = (),
    n_targets: int = 1,
    aggregate_function: int = 1,
    post_transform: int = 0,
) -> Expr:
    tests, leaves = nodes_modes.size, len(leaf_targetids)
    missing = nodes_missing_value_tracks_true or (0,) * tests
    links = nodes_truenodeids, nodes_trueleafs, nodes_falsenodeids, nodes_falseleafs
    _require_alike("nodes", nodes_modes, nodes_featureids, nodes_splits, missing, *links)
    _require_alike("leaf", leaf_targetids, leaf_weights)

    def children(numbers: Ints, are_leaves: Ints) -> Array:
        at, is_leaf = np.array(numbers, np.int64), np.array(are_leaves, bool)
        if (wrong := at[(at < 0) | (at >= np.where(is_leaf, leaves, tests))]).size:
            raise FormatError(f"it refers to a node or leaf {wrong[0]}, and has none")
        return np.where(is_leaf, ~at, at)

    values, testing = np.asarray(membership_values, float), np.flatnonzero(nodes_modes == Mode.MEMBER).tolist()
    sets = np.split(values, np.flatnonzero(np.isnan(values)) + 1)
    if len(sets) < len(testing) or nodes_modes.max(initial=0) > Mode.MEMBER:
        raise FormatError("its modes are not valid, or it has too few sets of members for them")
    if not (0 <= aggregate_function < len(_AGGREGATES) and 0 <= post_transform < len(TRANSFORMS)):
        raise FormatError("its aggregate_function or post_transform is not one that ONNX defines")
    forest = Forest(
        roots=children(tree_roots, (0,) * len(tree_roots)),
        modes=nodes_modes,
        features=np.array(nodes_featureids, np.int64),
        thresholds=nodes_splits.astype(float),
        if_true=children(*links[:2]),
        if_false=children(*links[2:]),
        missing_is_true=np.array(missing, bool),
        members=dict(zip(testing, sets, strict=False)),
        leaf_trees=np.full(leaves, -1),
        weight_leaves=np.arange(leaves),
        weight_targets=np.array(leaf_targetids, np.int64),
        weights=leaf_weights,
    )
    totals = _totals(x, forest, n_targets, list(_AGGREGATES)[aggregate_function])
    return as_type(transformed(totals, TRANSFORMS[post_transform]), x.tensor_type.dtype)


def _totals(x: Expr, forest: Forest, targets: int, function: str = "SUM") -> Expr:
    require_choice("aggregate_function", function, _AGGREGATES)
    if targets < 1 or not forest.roots.size:
        raise FormatError("it needs at least one tree, and one target or class")
    dtype = "float64" if x.tensor_type.dtype == "float64" else "float32"
    totals = predict(as_rows(x, dtype), forest, targets, _AGGREGATES[function])
    return totals / const(len(forest.roots), dtype) if function == "AVERAGE" else totals


def _table(tables: dict[str, Any], name: str, dtype: type = np.int64) -> Array:
    return np.asarray(tables.get(f"{name}_as_tensor", tables.get(name, ())), dtype).ravel()


def _require_alike(prefix: str, *tables: Array | Sequence[Any]) -> None:
    if len(lengths := {len(table) for table in tables}) > 1:
        raise FormatError(f"its attributes {prefix}_* differ in length, from {min(lengths)} to {max(lengths)}")


def _listed_forest(tables: dict[str, Any], role: str) -> Forest:
    """The older operators list tests and leaves together, and know each by its tree and a number within that."""
    if unknown := set(tables.get("nodes_modes", ())) - _MODES.keys():
        raise FormatError(f"a node has the unknown mode {min(unknown).decode(errors='replace')!r}")
    modes = np.fromiter(map(_MODES.__getitem__, tables.get("nodes_modes", ())), np.int8)
    trees, numbers, features, if_true, if_false = (
        _table(tables, f"nodes_{name}") for name in _NODES if name.endswith("ids")
    )
    thresholds, missing = _table(tables, "nodes_values", float), _table(tables, "nodes_missing_value_tracks_true", bool)
    missing = missing if missing.size else np.zeros(modes.size, bool)
    _require_alike("nodes", modes, trees, numbers, features, if_true, if_false, thresholds, missing)
    weight_trees, weight_nodes, targets = (_table(tables, f"{role}_{name}") for name in _WEIGHTS[:3])
    _require_alike(role, weight_trees, weight_nodes, targets, weights := _table(tables, f"{role}_weights", float))
    if not modes.size:
        raise FormatError("it has no nodes")

    is_test = modes != _LEAF
    names = (trees << 32) + numbers
    order, references = np.argsort(names, kind="stable"), np.where(is_test, is_test.cumsum() - 1, -(~is_test).cumsum())

    def find(tree: Array, number: Array) -> Array:
        wanted = (tree << 32) + number
        places = order[np.searchsorted(names[order], wanted).clip(max=len(names) - 1)]
        if (lost := np.flatnonzero(names[places] != wanted)).size:
            raise FormatError(f"it refers to node {number[lost[0]]} of tree {tree[lost[0]]}, and has none")
        found: Array = references[places]
        return found

    _, firsts, tree_numbers = np.unique(trees, return_index=True, return_inverse=True)
    weighted = find(weight_trees, weight_nodes)
    on_leaf = weighted < 0  # Old exporters gave weights to tests too.
    return Forest(
        roots=references[np.sort(firsts)],
        modes=modes[is_test],
        features=features[is_test],
        thresholds=thresholds[is_test],
        if_true=find(trees[is_test], if_true[is_test]),
        if_false=find(trees[is_test], if_false[is_test]),
        missing_is_true=missing[is_test],
        members={},
        leaf_trees=np.argsort(np.argsort(firsts))[tree_numbers[~is_test]],
        weight_leaves=~weighted[on_leaf],
        weight_targets=targets[on_leaf],
        weights=weights[on_leaf],
    )

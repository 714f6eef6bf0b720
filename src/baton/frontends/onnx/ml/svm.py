"""Converters for support vector machines, which follow libsvm."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from baton.base.errors import FormatError
from baton.frontends.onnx.control import Iteration, repeat
from baton.frontends.onnx.ml.scores import ML, Floats, Strings, as_rows, best, labelled, matrix, paired, transformed
from baton.frontends.onnx.registry import Ints, Node, converts
from baton.frontends.onnx.values import Value, leaves, tensor
from baton.ir import Constant, Expr, const
from baton.ops import unary
from baton.ops.activation import Clip
from baton.ops.base import require_choice, require_shape
from baton.ops.binary import Power, Where, masked
from baton.ops.indexing import Take
from baton.ops.matmul import matmul
from baton.ops.reduction import AnyTrue, Max, Sum
from baton.ops.shape import BroadcastTo, reshape, transpose

_LEAST_PROBABILITY = 1e-7
_MOST_SWEEPS, _TOLERANCE = 100, 0.005


def _times(x: Expr, weights: np.ndarray) -> Expr:
    return matmul(x, Constant(weights.astype(np.float32, order="C")))


def _kernel(x: Expr, vectors: np.ndarray, kind: str, params: Floats) -> Expr:
    """Of each row with each vector."""
    require_choice("kernel_type", kind, ["LINEAR", "POLY", "RBF", "SIGMOID"])
    gamma, offset, degree = params or (0.0, 0.0, 0.0)
    require_shape("its input", x.tensor_type, [x.tensor_type.shape[0], vectors.shape[1]])
    if kind == "RBF":  # As a product, the distance between neighbours far from the origin would cancel.
        apart = reshape(x, (*x.tensor_type.shape, 1)) - Constant(vectors.T.copy())
        return unary.Exp()(-gamma * Sum((1,))(apart * apart))
    dots = _times(x, vectors.T)
    if kind == "POLY":
        return Power()(gamma * dots + offset, const(degree, "float32"))
    return dots if kind == "LINEAR" else unary.Tanh()(gamma * dots + offset)


@converts("SVMRegressor", domain=ML)
def regressor(
    node: Node,
    x: Expr,
    *,
    coefficients: Floats,
    rho: Floats,
    support_vectors: Floats = (),
    n_supports: int = 0,
    kernel_type: str = "LINEAR",
    kernel_params: Floats = (),
    one_class: int = 0,
    post_transform: str = "NONE",
) -> Expr:
    """onnxruntime applies no `post_transform`."""
    x = as_rows(x)
    if n_supports:
        x = _kernel(x, matrix("support_vectors", support_vectors, n_supports), kernel_type, kernel_params)
    score = _times(x, matrix("coefficients", coefficients, 1).T) + rho[0]
    return Where()(score > 0, const(1, "float32"), const(-1, "float32")) if one_class else score


@converts("SVMClassifier", domain=ML)
def classifier(
    node: Node,
    x: Expr,
    *,
    coefficients: Floats,
    rho: Floats,
    support_vectors: Floats = (),
    vectors_per_class: Ints = (),
    kernel_type: str = "LINEAR",
    kernel_params: Floats = (),
    prob_a: Floats = (),
    prob_b: Floats = (),
    classlabels_ints: Ints = (),
    classlabels_strings: Strings = (),
    post_transform: str = "NONE",
) -> tuple[Value, Expr]:
    """Each pair of classes has a score, and a vote. Without support vectors, each class has a linear score."""
    x, labels = as_rows(x), classlabels_strings or classlabels_ints
    classes = len(labels)
    if not sum(vectors_per_class):
        scores = _times(x, matrix("coefficients", coefficients, classes).T) + rho[0]
        winner = best(scores)
        if classes == 2 and not prob_a:  # onnxruntime lets any confident score count for the second class.
            top = Max((1,))(scores)
            winner = Where()(top >= 0.5 if min(coefficients) >= 0 else top > 0, const(1, "int32"), winner)
        return labelled(node, winner, labels), transformed(scores, post_transform)
    if len(vectors_per_class) != classes or len(rho) != classes * (classes - 1) // 2:
        raise FormatError(f"its vectors_per_class or its rho does not suit its {classes} classes")
    first, second = np.array(list(combinations(range(classes), 2))).T
    owners, duals = np.repeat(range(classes), vectors_per_class), matrix("coefficients", coefficients, classes - 1)
    weights = (owners == first[:, None]) * duals[second - 1] + (owners == second[:, None]) * duals[first]
    kernels = _kernel(x, matrix("support_vectors", support_vectors, len(owners)), kernel_type, kernel_params)
    scores = _times(kernels, weights.T) + Constant(np.array(rho, np.float32))
    to_first, to_second = np.eye(classes, dtype=np.float32)[[first, second]]
    wins = reshape((scores > 0).astype("float32"), (*scores.tensor_type.shape, 1))
    votes = Sum((1,))(wins * Constant(to_first - to_second)) + Constant(to_second.sum(0))
    if prob_a:
        margins = scores * Constant(np.array(prob_a, np.float32)) + Constant(np.array(prob_b, np.float32))
        scores = _coupled(node, Clip(_LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)(unary.Sigmoid()(-margins)), classes)
    elif classes == 2:
        return labelled(node, best(votes), labels), paired(
            scores, post_transform, is_probability=post_transform != "NONE"
        )
    return labelled(node, best(votes), labels), transformed(scores, post_transform)


def _coupled(node: Node, pairwise: Expr, classes: int) -> Expr:
    """The classes' probabilities, from those of the first of each pair: Wu, Lin and Weng's second method.

    It minimizes p Q p by coordinates, and each row stops on its own, well short of the exact answer. Rows lie last.
    """
    rows, upper = pairwise.tensor_type.shape[0], np.triu_indices(classes, 1)
    pairs, identity = np.zeros((classes, classes), np.int64), np.eye(classes, dtype=bool)[..., None]
    pairs[upper] = range(len(upper[0]))
    firsts = Take(0)(transpose(pairwise, (1, 0)), Constant(pairs + pairs.T))
    beats = masked(Constant(~identity), Where()(Constant(np.tri(classes, dtype=bool)[..., None]), 1 - firsts, firsts))
    diagonal = Sum((0,))(beats * beats)
    q = Where()(Constant(identity), reshape(diagonal, (classes, 1, rows)), -beats * transpose(beats, (1, 0, 2)))

    def measured(p: Expr) -> list[Expr]:
        """p, Q p, p Q p, and which rows go on."""
        qp = Sum((1,))(q * p)
        pqp = Sum((0,))(p * qp)
        return [p, qp, pqp, Max((0,))(unary.Abs()(pqp - qp)) >= _TOLERANCE / classes]

    def sweep(_number: Expr, state: Sequence[Value]) -> Iteration:
        p, qp, pqp, moving = leaves(state)

        def update(i: Expr, state: Sequence[Value]) -> Iteration:
            """p is left to add up to `total`, and is divided by it once, after the sweep."""
            qp, pqp, total = leaves(state)
            own, weight = Take(0)(qp, i), Take(0)(diagonal, i)
            step = masked(moving, (pqp / total - own) / weight)
            following = [qp + step * Take(0)(q, i), pqp + step * (step * weight + 2 * own), total + step]
            return Iteration(const(True), following, [step])

        one = BroadcastTo((rows,))(const(1, "float32"))
        [*_, total], [steps] = repeat(node, classes, const(True), [qp, pqp, one], update, [moving])
        swept = measured((p + steps) / tensor(total, "state"))
        return Iteration(AnyTrue()(swept[-1]), swept, [])

    even = measured(BroadcastTo((classes, rows))(const(1 / classes, "float32")))
    [found, *_], _ = repeat(node, _MOST_SWEEPS, const(True), even, sweep, [q, diagonal])
    return transpose(tensor(found, "state"), (1, 0))

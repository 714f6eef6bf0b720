"""Converters for the linear models."""

import numpy as np

from baton.base.errors import FormatError
from baton.frontends.onnx.ml.scores import ML, Floats, Strings, as_rows, best, labelled, matrix, paired, transformed
from baton.frontends.onnx.registry import Ints, Node, converts
from baton.frontends.onnx.values import Value
from baton.ir import Constant, Expr
from baton.ops.matmul import matmul
from baton.ops.shape import reshape


def _affine(x: Expr, coefficients: Floats, intercepts: Floats, targets: int) -> Expr:
    product = matmul(as_rows(x), Constant(matrix("coefficients", coefficients, targets).T.copy()))
    return product + Constant(np.array(intercepts, np.float32)) if len(intercepts) == targets else product


@converts("LinearRegressor", domain=ML)
def regressor(
    node: Node,
    x: Expr,
    *,
    coefficients: Floats,
    intercepts: Floats = (),
    targets: int = 1,
    post_transform: str = "NONE",
) -> Expr:
    return transformed(_affine(x, coefficients, intercepts, targets), post_transform)


@converts("LinearClassifier", domain=ML)
def classifier(
    node: Node,
    x: Expr,
    *,
    coefficients: Floats,
    intercepts: Floats = (),
    classlabels_ints: Ints = (),
    classlabels_strings: Strings = (),
    multi_class: int = 0,
    post_transform: str = "NONE",
) -> tuple[Value, Expr]:
    """`multi_class` only says how the model was trained."""
    labels = classlabels_strings or classlabels_ints
    count = len(intercepts) or len(labels)
    scores = _affine(x, coefficients, intercepts, count)
    if count > 1:
        if len(labels) < count:
            raise FormatError(f"it has {len(labels)} labels for {count} classes")
        return labelled(node, best(scores), labels), transformed(scores, post_transform)
    wins = reshape(scores > 0, scores.tensor_type.shape[:1])
    if len(labels) == 2:
        return labelled(node, wins, labels), paired(scores, post_transform, is_probability=True)
    return labelled(node, wins, (b"0", b"1") if classlabels_strings else (0, 1)), transformed(scores, post_transform)

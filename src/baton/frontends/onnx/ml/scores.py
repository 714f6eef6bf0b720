"""What the predictors share: their input, the transforms of their scores, and their labels."""

import math

import numpy as np

from baton.base.errors import FormatError, OpError
from baton.frontends.onnx.registry import Ints, Node, converts, like
from baton.frontends.onnx.values import Maps, Text, Value
from baton.ir import Constant, Expr
from baton.ops import unary
from baton.ops.activation import Softmax
from baton.ops.base import as_type, require_choice, require_shape
from baton.ops.binary import Where
from baton.ops.indexing import Take
from baton.ops.reduction import ArgMax, Max, Sum
from baton.ops.shape import reshape

ML = "ai.onnx.ml"
TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")  # In the order of their numbers.
Floats = tuple[float, ...]
Strings = tuple[bytes, ...]

_WINITZKI = 0.147  # The constant of his approximation of the inverse error function.
_NEARLY_ZERO = 1e-7


def as_rows(x: Expr, dtype: str = "float32") -> Expr:
    """A vector is one row."""
    shape = x.tensor_type.shape
    if len(shape) not in (1, 2):
        raise OpError(f"its input has {len(shape)} axes, and must have 1 or 2")
    return as_type(x if len(shape) == 2 else reshape(x, (1, *shape)), dtype)


def matrix(name: str, numbers: Floats, rows: int) -> np.ndarray:
    if rows < 1 or not numbers or len(numbers) % rows:
        raise FormatError(f"its {len(numbers)} {name} do not make {rows} equal rows")
    return np.array(numbers, np.float32).reshape(rows, -1)


def transformed(scores: Expr, transform: str) -> Expr:
    """Only the probit changes a lone score."""
    require_choice("post_transform", transform, TRANSFORMS)
    if transform == "PROBIT":
        return _probit(scores)
    if transform == "NONE" or scores.tensor_type.shape[1] == 1:
        return scores
    if transform == "SOFTMAX_ZERO":
        powers = unary.Exp()(scores - Max((1,), True)(scores))
        powers = Where()(unary.Abs()(scores) > _NEARLY_ZERO, powers, like(0, scores))
        return powers / Sum((1,), True)(powers)
    return Softmax(1)(scores) if transform == "SOFTMAX" else unary.Sigmoid()(scores)


def _probit(p: Expr) -> Expr:
    x = 2 * p - 1
    log = unary.Log()((1 - x) * (1 + x))
    middle = 2 / (math.pi * _WINITZKI) + 0.5 * log
    size = math.sqrt(2) * unary.Sqrt()(unary.Sqrt()(middle * middle - log / _WINITZKI) - middle)
    return Where()(x < 0, -size, size)


def paired(score: Expr, transform: str, *, is_probability: bool) -> Expr:
    """The scores of two classes, from a column with that of the second."""
    require_choice("post_transform", transform, TRANSFORMS)
    both = score * like([-1, 1], score)
    if transform == "LOGISTIC":
        return transformed(both, transform)
    both = both + like([1, 0], score) if is_probability else both
    return transformed(both, transform) if transform == "PROBIT" else both


def best(scores: Expr) -> Expr:
    """The first of the highest in each row."""
    return ArgMax((1,))(scores)


def labelled(node: Node, winners: Expr, labels: Ints | Strings) -> Value:
    if not labels:
        raise FormatError("it has no class labels")
    is_text = isinstance(labels[0], bytes)
    table = node.vocabulary.encode(labels) if is_text else np.array(labels, np.int64)
    numbers = winners.astype("int64")
    numbers = numbers if np.array_equal(table, range(len(table))) else Take(0)(Constant(table), numbers)
    return Text(numbers) if is_text else numbers


@converts("ZipMap", domain=ML)
def zip_map(node: Node, x: Expr, *, classlabels_int64s: Ints = (), classlabels_strings: Strings = ()) -> Maps:
    rows, keys = as_rows(x), tuple(label.decode() for label in classlabels_strings) or classlabels_int64s
    if not keys:
        raise FormatError("it has no class labels")
    require_shape("its input", rows.tensor_type, [rows.tensor_type.shape[0], len(keys)])
    return Maps(rows, keys)

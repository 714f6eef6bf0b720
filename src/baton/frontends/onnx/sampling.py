"""Converters for ONNX's random operators.

A node draws afresh on each run and in each iteration of a loop. With a seed, every run makes the same draws.
"""

import math
import zlib
from functools import reduce

import numpy as np

from baton.base import dtypes
from baton.base.errors import OpError
from baton.frontends.onnx.reader import element_type
from baton.frontends.onnx.registry import Node, converts, like
from baton.ir import Expr, const
from baton.ops import unary
from baton.ops.activation import Softmax
from baton.ops.base import as_type, require_rank
from baton.ops.binary import LogicalOr, Where
from baton.ops.creation import Zeros
from baton.ops.dynamic import broadcast_like
from baton.ops.ordering import SearchSorted
from baton.ops.sampling import Entropy, Twister, Uniform, subkey
from baton.ops.scan import CumSum
from baton.ops.shape import reshape
from baton.ops.slicing import slice_axis


def _key(node: Node, seed: float | None) -> Expr:
    if seed is None:
        return Entropy(zlib.crc32(ascii(list(node.outputs)).encode()))()
    key: Expr = const(np.float64(seed).view(np.uint64), "uint64")
    return reduce(subkey, node.naming.iterations, key)


def _uniform(key: Expr, shape_like: Expr, dtype: str) -> Expr:
    """At least as fine as `dtype`."""
    return Uniform("float64" if dtype == "float64" else "float32")(key, shape_like)


def _template(x: Expr | None, shape: tuple[int, ...], dtype: int) -> tuple[Expr, str]:
    """A tensor with the result's shape, and the result's element type."""
    x = Zeros(shape, "float32")() if x is None else x
    if (name := element_type(dtype) if dtype else x.tensor_type.dtype) not in dtypes.FLOATS:
        raise OpError(f"it draws floats, not {name} values")
    return x, name


@converts("RandomUniform", "RandomUniformLike")
def random_uniform(
    node: Node,
    x: Expr | None = None,
    *,
    shape: tuple[int, ...] = (),
    dtype: int = 0,
    low: float = 0.0,
    high: float = 1.0,
    seed: float | None = None,
) -> Expr:
    x, name = _template(x, shape, dtype)
    return as_type(low + _uniform(_key(node, seed), x, name) * (high - low), name)


@converts("RandomNormal", "RandomNormalLike")
def random_normal(
    node: Node,
    x: Expr | None = None,
    *,
    shape: tuple[int, ...] = (),
    dtype: int = 0,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
) -> Expr:
    """By the method of Box and Muller."""
    (x, name), key = _template(x, shape, dtype), _key(node, seed)
    radius = unary.Sqrt()(-2 * unary.Log()(1 - _uniform(key, x, name)))
    return as_type(mean + scale * (radius * unary.Cos()(math.tau * _uniform(key + 1, x, name))), name)


@converts("Bernoulli", since=15)
def bernoulli(node: Node, p: Expr, *, dtype: int = 0, seed: float | None = None) -> Expr:
    u = _uniform(_key(node, seed), p, p.tensor_type.dtype)
    return (u < p.astype(u.tensor_type.dtype)).astype(element_type(dtype) if dtype else p.tensor_type.dtype)


@converts("Multinomial")
def multinomial(node: Node, logits: Expr, *, dtype: int = 6, sample_size: int = 1, seed: float | None = None) -> Expr:
    require_rank("input", logits.tensor_type, 2, exactly=True)
    (batch, classes), totals = logits.tensor_type.shape, CumSum(1)(Softmax()(logits.astype("float64")))
    u = _uniform(_key(node, seed), Zeros((batch, sample_size), "bool")(), "float64")
    bounds, whole = slice_axis(totals, 1, 0, classes - 1), slice_axis(totals, 1, classes - 1, classes)
    return SearchSorted(True, element_type(dtype))(bounds, u * whole)


@converts("Dropout")
def dropout_with_numeric_mask(node: Node, x: Expr, *, ratio: float = 0.5) -> list[Expr]:
    return [x, broadcast_like(like(1, x), x)]


@converts("Dropout", since=10)
def dropout(
    node: Node,
    x: Expr,
    rate: Expr | None = None,
    training: Expr | None = None,
    *,
    ratio: float = 0.5,
    seed: int | None = None,
) -> list[Expr]:
    """With a seed and outside loops, it drops the same elements as ONNX's reference implementation."""
    if training is None or ((mode := node.known(training)) is not None and mode.dtype == bool and not mode.any()):
        return [x, broadcast_like(const(True), x)]
    training, dtype = reshape(training, ()), x.tensor_type.dtype
    u = _uniform(_key(node, seed), x, dtype) if seed is None or node.naming.iterations else Twister(seed % 2**32)(x)
    rate = like(ratio, u) if rate is None else reshape(rate, ()).astype(u.tensor_type.dtype)
    kept, wide = LogicalOr()(u >= rate, unary.LogicalNot()(training)), as_type(x, dtypes.accumulator(dtype))
    scale = Where()(training, 1 / (1 - rate), like(1, rate)).astype(wide.tensor_type.dtype)
    return [as_type(wide * kept.astype(wide.tensor_type.dtype) * scale, dtype), kept]

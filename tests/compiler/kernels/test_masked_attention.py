"""Attention skips the positions at either end that a mask hides from a whole block of queries."""

import functools

import numpy as np
import pytest
from support import random_array

import baton
from baton import ir
from baton.base import dims
from baton.ops.attention import Attention

LOWEST = np.finfo(np.float32).min
MASKS = {
    "causal": lambda q, p: p <= q + p.size - q.size,
    "window": lambda q, p: abs(p - q) < 20,
    "padded on the right": lambda q, p: (p < p.size // 3) & (q >= 0),
    "causal, padded on the left": lambda q, p: (p <= q) & (p >= 70),
    "nothing seen": lambda q, p: p + q < 0,
}


@functools.cache
def compiled(attention, precision, is_shared):
    queries, positions = dims.Symbol("queries"), dims.Symbol("positions")
    shapes = (2, queries, 32), (2, 32, positions), (2, positions, 32), (1 if is_shared else queries, positions)
    variables = [ir.var(name, shape=shape) for name, shape in zip("qkvb", shapes, strict=True)]
    return baton.compile(ir.IRModule.from_expr(attention(*variables)), precision=precision)


@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.parametrize(
    ("fill", "zero_rows", "precision", "is_shared"),
    [(LOWEST, "", "float32", False), (-np.inf, "blind", "fast", False), (-np.inf, "all", "float32", True)],
)
def test_a_mask_of_any_shape_gives_numpys_answer(mask, fill, zero_rows, precision, is_shared):
    attention, rng = Attention(0.2, zero_rows=zero_rows), np.random.default_rng(0)
    for queries, positions in [(150, 150), (21, 203), (131, 5)]:
        is_seen = MASKS[mask](np.arange(queries)[:, None], np.arange(positions))[-1 if is_shared else 0 :]
        shapes = (2, queries, 32), (2, 32, positions), (2, positions, 32)
        inputs = {name: random_array(rng, shape) for name, shape in zip("qkv", shapes, strict=True)}
        inputs["b"] = np.where(is_seen, 0, fill).astype("float32")
        with np.errstate(all="ignore"):
            expected = attention.reference(*inputs.values())
        [actual] = compiled(attention, precision, is_shared).run(inputs).values()
        np.testing.assert_allclose(actual, expected, atol=3e-3 if precision == "fast" else 1e-5)

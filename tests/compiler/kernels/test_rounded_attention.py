"""Attention in int16 is near the float answer, and gives way to floats where it would not be."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import random_array

import baton
from baton import ir
from baton.base import dims, target
from baton.ops.attention import Attention

pytestmark = pytest.mark.skipif(target.host().arch != "x86_64", reason="only x86 has int16 products")

MACHINES = ["llvm", "llvm -mattr=-avx512f", "llvm -mcpu=x86-64"]


def operands(rng, queries=200, features=64, positions=150, outputs=40):
    shapes = (2, queries, features), (1, features, positions), (2, positions, outputs), (queries, positions)
    return {name: random_array(rng, shape) for name, shape in zip("qkvb", shapes, strict=True)}


def compiled(attention, inputs, machine="llvm", threads=2, positions=None):
    sizes = {inputs["b"].shape[-1]: positions} if positions else {}
    variables = [ir.var(name, shape=[sizes.get(n, n) for n in x.shape]) for name, x in inputs.items()]
    model = baton.compile(ir.IRModule.from_expr(attention(*variables)), machine, threads, precision="fast")
    return lambda inputs: model.run(inputs)["out0"]


def error(actual, attention, inputs):
    with np.errstate(all="ignore"):
        expected = attention.reference(*inputs.values())
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(np.isfinite(actual), finite)
    return np.abs(actual[finite] - expected[finite]).max(initial=0)


@settings(max_examples=settings().max_examples // 2)
@given(st.integers(48, 210), st.integers(32, 99), st.integers(1, 191), st.integers(1, 70), st.sampled_from(MACHINES))
def test_it_is_near_numpy(queries, features, positions, outputs, machine):
    rng = np.random.default_rng([queries, features, positions, outputs])
    inputs = operands(rng, queries, features, positions, outputs)
    inputs["b"][rng.random(inputs["b"].shape) < 0.3] = inputs["b"][5] = -np.inf
    attention = Attention(features**-0.5, rng.choice([0.0, 3.0]), True, str(rng.choice(["", "blind", "all"])))
    assert error(compiled(attention, inputs, machine)(inputs), attention, inputs) < 3e-3


def test_it_rounds_at_any_length_and_gives_the_same_bits_on_any_number_of_threads():
    rng, attention = np.random.default_rng(0), Attention(1 / 8)
    one, three = (compiled(attention, operands(rng), threads=n, positions=dims.Symbol("n")) for n in (1, 3))
    for inputs in (operands(rng, positions=n) for n in (7, 64, 1001)):
        assert 1e-5 < error(one(inputs), attention, inputs) < 3e-3
        assert one(inputs).tobytes() == three(inputs).tobytes()
    assert not one(operands(rng, positions=0)).any()


def test_what_a_mask_hides_does_no_harm_and_large_logits_keep_their_digits():
    rng, attention = np.random.default_rng(1), Attention(1 / 8, masking=True)
    run = compiled(attention, operands(rng))
    for name, spot, value in [
        ("v", np.s_[:, 9], 1e6),
        ("v", np.s_[0, 9, 3], np.nan),
        ("k", np.s_[..., 9], np.nan),
        ("k", np.s_[..., 9], 1e30),
        ("k", np.s_[:, 0], 3000),
        ("q", np.s_[:, 7], np.inf),
    ]:
        inputs = operands(rng)
        inputs["b"][:, 9], inputs[name][spot] = -np.inf, value
        assert error(run(inputs), attention, inputs) < 3e-3


def test_a_long_tail_of_small_weights_still_counts():
    rng, attention = np.random.default_rng(2), Attention(1e-6)
    inputs = operands(rng, positions=2000)
    inputs["b"][:], inputs["v"][:] = -11.5, 1
    inputs["b"][:, 0] = inputs["v"][:, 0] = 0  # The others have 2% between them, and a third of a step each.
    assert error(compiled(attention, inputs)(inputs), attention, inputs) < 3e-4

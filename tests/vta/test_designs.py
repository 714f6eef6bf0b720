"""A program for a board keeps to what that board's design executes, and still gives NumPy's answer."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import baton
from baton import relay, te, topi, vta
from baton.ops import interpreter
from baton.vta.errors import LoweringError
from baton.vta.instructions import Operation
from baton.vta.simulator import machine

RNG = np.random.default_rng(0)
SHIFTS = {"pynq": (-16, 15), "ultra96": (-16, 15), "de10nano": (-31, 31)}
DATA, WEIGHT = RNG.integers(-128, 128, (8, 2, 1, 16), "int8"), RNG.integers(-128, 128, (4, 2, 16, 16), "int8")
SUMS = np.einsum("ncbi,ocji->nobj", DATA.astype("int32"), WEIGHT.astype("int32"))
COUNTS = np.arange(64, dtype="int32").reshape(1, 4, 1, 16) % 32


@pytest.fixture(params=SHIFTS)
def board(request, monkeypatch):
    """With few accumulators, and a simulator that has only what the board has."""
    (least, most), shift = SHIFTS[request.param], machine._OPERATIONS[Operation.SHR]

    def limited(value, count):
        assert least <= count.min() and count.max() <= most
        return shift(value, count)

    monkeypatch.delitem(machine._OPERATIONS, Operation.MUL)
    monkeypatch.setitem(machine._OPERATIONS, Operation.SHR, limited)
    with vta.Environment(vta.get_env().cfg_dict | {"TARGET": request.param, "LOG_ACC_BUFF_SIZE": 11}) as env:
        yield env


def finished(tail, *operands):
    """The low byte of `tail` of the sums."""
    tensors = [te.placeholder(each.shape, each.dtype.name) for each in (DATA, WEIGHT, *operands)]
    result = topi.cast(tail(vta.top.dense_packed(*tensors[:2]), *tensors[2:]), "int8")
    output = np.zeros(SUMS.shape, "int8")
    vta.build(vta.top.schedule_dense_packed([result]), [*tensors, result])(DATA, WEIGHT, *operands, output)
    return output


@given(factor=st.integers(-9, 9) | st.integers(-(2**31), 2**31 - 1), count=st.integers(0, 31))
def test_any_factor_and_any_shift(board, factor, count):
    actual = finished(lambda x: topi.right_shift(topi.multiply(x, factor), count))
    np.testing.assert_array_equal(actual, (SUMS * np.int32(factor) >> count).astype("int8"))


@pytest.mark.parametrize(
    "formula",
    [
        lambda x, n: (x << 17) >> 24,
        lambda x, n: (x * 40503) >> n,
        lambda x, n: (x - n) >> 9,
        lambda x, n: (7 - x + n) * 10 >> 12,
        lambda x, n: (-x + n) >> 16,
    ],
)
def test_formulas_in_one_stage(board, formula):
    def tail(x, n):
        return te.compute(x.shape, lambda a, b, c, d: formula(x[a, b, c, d], n[0, b, c, d]))

    def loaded(x, n):
        return topi.add(tail(x, n), n)

    np.testing.assert_array_equal(finished(loaded, COUNTS), (formula(SUMS, COUNTS) + COUNTS).astype("int8"))


def test_what_cannot_be_expanded_is_refused(board):
    with pytest.raises(LoweringError, match="multiplies two tensors"):
        finished(topi.multiply, COUNTS)
    with pytest.raises(LoweringError, match="loads accumulators only from int32"):
        finished(lambda x, n: topi.add(x, topi.cast(n, "int32")), COUNTS.astype("int8"))


@pytest.mark.parametrize(
    ("tail", "passes"),
    [
        (lambda y, n: relay.right_shift(y * relay.const(-100_003), relay.const(n)).astype("int8"), 1),
        (lambda y, n: relay.right_shift(y, relay.const(n % 16)).astype("int8"), 1),
        (lambda y, n: (y * relay.const(n)).astype("int8"), 4),  # The host multiplies, so it needs every byte.
        (lambda y, n: y, 4),
    ],
)
def test_layers_are_offloaded(board, tail, passes):
    x, weight = RNG.integers(-128, 128, (2, 16), "int8"), RNG.integers(-128, 128, (32, 16), "int8")
    sums = relay.nn.dense(relay.var("x", shape=x.shape, dtype="int8"), relay.const(weight), out_dtype="int32")
    module = baton.IRModule.from_expr(tail(sums, np.arange(32, dtype="int32")))
    vta.simulator.clear_stats()
    np.testing.assert_equal(
        baton.compile(baton.partition(module, ["vta"])).run({"x": x}), interpreter.run(module, {"x": x})
    )
    assert vta.simulator.stats()["gemm_counter"] == 4 * passes

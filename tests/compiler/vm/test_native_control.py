"""Branches and loops over tensors are part of one native call."""

import signal
import threading
from collections import Counter

import numpy as np
import programs
import pytest
from ir.loops import looping
from support import assert_close

import baton
from baton import ir, relay
from baton.base import dims
from baton.relay.loops import while_loop
from baton.runtime.model import time_steps

N = relay.var("n", shape=(), dtype="int32")


def compiled(params, body, native=True):
    model = baton.compile(ir.IRModule.from_expr(relay.Function(params, body)))
    assert is_one_call(model) == native
    return model


def is_one_call(model):
    routines = getattr(model._artifact, "routines", ())
    operations = Counter(instruction.op for routine in routines for instruction in routine.code)
    return operations["region"] <= 1 and operations.keys() <= {"region", "constant", "tuple", "return"}


def repeated(state, iteration):
    """The state after `n` iterations."""
    start = [relay.const(0), *state]
    loop = while_loop(lambda i, *_: i < N, start, lambda i, *rest: [i + 1, *iteration(i, *rest)])(*start)
    return relay.Tuple([relay.TupleGetItem(loop, 1 + position) for position in range(len(state))])


def agrees_with_the_interpreter(case):
    model = baton.compile(case.module)
    expected = relay.create_executor("debug", case.module).evaluate()(**case.inputs)
    for actual, wanted in zip(model.run(case.inputs).values(), expected, strict=True):
        assert_close(actual, wanted.numpy(), 1e-4 if actual.dtype.kind == "f" else 0)
    return model


@pytest.mark.parametrize("seed", range(12))
def test_random_nests_are_one_call_and_match_the_interpreter(seed):
    assert is_one_call(agrees_with_the_interpreter(looping.draw(seed, depth=2)))


@pytest.mark.parametrize("seed", range(8))
def test_native_pieces_mix_with_other_recursion(seed):
    agrees_with_the_interpreter(programs.draw(seed, ("let", "tuple", "if", "loop", "global"), depth=3))


def test_state_that_rotates_survives_any_number_of_iterations_and_saving(tmp_path):
    state = [relay.var(name, shape=(dims.Symbol("length"),)) for name in "abc"]
    compiled([N, *state], repeated(state, lambda _, a, b, c: [b, c, a])).save(tmp_path / "loop.baton")
    model = baton.load_compiled(tmp_path / "loop.baton")
    for iterations, length in [(0, 2), (1, 70), (2, 0), (10_000, 5)]:
        rows = np.arange(3 * length, dtype="float32").reshape(3, length)
        outputs = model.run({"n": iterations, **dict(zip("abc", rows.copy(), strict=True))})
        np.testing.assert_array_equal(list(outputs.values()), np.roll(rows, -iterations, 0))


@pytest.fixture(scope="module")
def squares():
    def write(i, rows):
        return [relay.scatter_nd(rows, relay.reshape(i, (1, 1)), relay.reshape(i * i, (1,)))]

    rows = relay.var("rows", shape=(dims.Symbol("length"),), dtype="int32")
    return compiled([N, rows], repeated([rows], write))


def test_a_carried_buffer_is_updated_in_place_and_the_input_is_not(squares):
    rows = np.full(4_000_000, -1, "int32")  # A copy of it in each iteration would take minutes.
    [result] = squares.run({"n": 40_000, "rows": rows}).values()
    np.testing.assert_array_equal(result[:40_001], [*np.arange(40_000) ** 2, -1])
    assert (rows == -1).all()


def test_a_fault_in_a_later_iteration_is_reported(squares):
    with pytest.raises(baton.BatonError, match=r"index 3 .*scatter_nd"):
        squares.run({"n": 9, "rows": np.zeros(3, "int32")})


def test_what_does_not_change_is_computed_once_and_the_profile_counts_iterations():
    x, a, b = (relay.var(name, shape=(8, 8)) for name in "xab")
    model = compiled([N, x, a, b], repeated([x], lambda _, h: [relay.nn.dense(h, relay.nn.dense(a, b))]))
    inputs = dict(zip("xab", np.random.default_rng(0).standard_normal((3, 8, 8), "float32") / 3, strict=True))
    weight = (inputs["a"] @ inputs["b"].T).T
    assert_close(model.run(inputs | {"n": 3})["out0"], inputs["x"] @ weight @ weight @ weight, 1e-4)
    work = sorted(flops for _, flops, _ in time_steps(model, inputs | {"n": 5}, 2))
    assert work[-2:] == [2 * 8**3, 5 * 2 * 8**3]


def test_a_loop_of_no_iterations_does_not_fault():
    divisor = relay.var("divisor", shape=(), dtype="int32")
    model = compiled([N, divisor], repeated([divisor], lambda _, s: [s + relay.sum(relay.const([6, 6]) / divisor)]))
    assert model.run({"n": 0, "divisor": 0})["out0"] == 0
    assert model.run({"n": 2, "divisor": 3})["out0"] == 11
    with pytest.raises(baton.BatonError, match="zero"):
        model.run({"n": 1, "divisor": 0})


def test_an_arm_needs_its_sizes_only_if_it_runs():
    x = relay.var("x", shape=(dims.Symbol("{length}"),))
    model = compiled([N, x], relay.If(N > 0, relay.sum(x * relay.const([1.0, 2.0, 3.0])), relay.sum(x)))
    assert model.run({"n": 0, "x": np.ones(5)})["out0"] == 5
    assert model.run({"n": 1, "x": np.ones(3)})["out0"] == 6
    with pytest.raises(baton.BatonError, match=r"do not suit multiply.*\{length\}"):
        model.run({"n": 1, "x": np.ones(5)})


def test_state_that_grows_is_left_to_the_machine():
    x = relay.var("x", shape=(relay.Any(),))
    model = compiled([N, x], repeated([x], lambda _, s: [relay.concatenate([s, s], 0)]), native=False)
    np.testing.assert_array_equal(model.run({"n": 2, "x": [1, 2]})["out0"], [1, 2] * 4)


def test_branches_nest_to_any_depth():
    body = N
    for level in range(60):
        body = relay.If(N > 0, body, N - 1) if level else body + 7
    model = compiled([N], body, native=False)
    assert [model.run({"n": n})["out0"] for n in (0, 1)] == [-1, 8]


def test_a_signal_stops_a_loop_that_has_no_end():
    model = compiled([N], while_loop(lambda i: relay.not_equal(i, N), [N], lambda i: [i + 2])(relay.const(0)))

    def stop(*_):
        raise TimeoutError("enough")

    previous, timer = signal.signal(signal.SIGINT, stop), threading.Timer(0.2, signal.raise_signal, [signal.SIGINT])
    try:
        with pytest.raises(TimeoutError, match="enough"):
            timer.start()
            model.run({"n": 1})
    finally:
        timer.join()
        signal.signal(signal.SIGINT, previous)
    assert model.run({"n": 6})["out0"] == 6

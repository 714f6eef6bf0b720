"""A model that is one native call with branches has its call laid out too."""

import signal
import threading

import numpy as np
import onnx
import pytest

import baton

HEADER = '<ir_version: 9, opset_import: ["" : 18]>'
CHOICE = """g (float[n] a, float[2] unused, float[2] old, bool flag) => (float[2] new, float[n] y) {
    y, new = If(flag) <
        then_branch = t () => (p, q) { p = Neg(a)  q = Add(old, old) },
        else_branch = e () => (r, s) { r = Abs(a)  k = Constant<value_float=1.0>()  s = Add(old, k) }> }"""
LOOP = """g (float[2] a, int64 n) => (float[2] y) {
    y = Loop(n, "", a) <body = b (int64 i, bool go, float[2] v) => (more, w) { more = Identity(go)  w = Neg(v) }> }"""


@pytest.mark.parametrize("state", [None, {"old": "new"}])
def test_each_call_takes_its_own_branch(state):
    model = baton.compile(onnx.parser.parse_model(HEADER + CHOICE), state=state)
    random, old = np.random.default_rng(0), np.zeros(2, "float32")
    for _ in range(40):
        a, flag = random.standard_normal(3, np.float32), np.array(random.random() < 0.5)
        outputs = model.run({"flag": flag, "a": a, "unused": a[:2]} | ({} if state else {"old": old}))
        old = 2 * old if flag else old + 1
        expected = ({} if state else {"new": old}) | {"y": -a if flag else abs(a)}
        np.testing.assert_equal(list(outputs.items()), list(expected.items()))
    assert model._session._is_bound if state else model._bindings


def test_a_loop_stays_open_to_signals():
    model = baton.compile(onnx.parser.parse_model(HEADER + LOOP))
    for n in range(3):
        assert model.run({"a": np.ones(2, "float32"), "n": np.array(n)})["y"][0] == (-1) ** n
    assert model._bindings

    def stop(*_):
        raise TimeoutError("enough")

    previous, timer = signal.signal(signal.SIGINT, stop), threading.Timer(0.1, signal.raise_signal, [signal.SIGINT])
    try:
        with pytest.raises(TimeoutError, match="enough"):
            timer.start()
            model.run({"a": np.ones(2, "float32"), "n": np.array(2**62)})
    finally:
        timer.join()
        signal.signal(signal.SIGINT, previous)
    assert model.run({"a": np.ones(2, "float32"), "n": np.array(5)})["y"][0] == -1

"""Layers with too few outputs, in all or in a group, to fill a vector."""

import numpy as np
import pytest
from compiler.kernels.layers import conv, dense, op, operators
from compiler.kernels.test_bounds import fenced
from compiler.kernels.test_transposition import TARGETS
from ops.drawing import Draw
from support import assert_close

import baton
from baton import ir
from baton.base import dims, target
from baton.compiler.options import scope
from baton.ops import interpreter


def own_weights(d, left, right):
    return op("nn.batch_matmul", d.tensor(left), d.tensor(right), transpose_b=False)


LAYERS = {
    "one column": ("inner", lambda d: dense(d, 83, 67, 1)),
    "blocks of K": ("inner", lambda d: dense(d, 11, 9001, 2)),
    "own weights": ("inner", lambda d: own_weights(d, (3, 1, 13, 37), (2, 37, 2))),
    "end of a vocoder": ("inner", lambda d: conv(d, (2, 32, 301), (1, 32, 7), padding=3)),
    "image": ("inner", lambda d: conv(d, (2, 19, 13, 11), (2, 19, 3, 2), strides=(1, 2), dilation=2, padding=2)),
    "blocks of taps": ("inner", lambda d: conv(d, (1, 70, 10, 11), (1, 70, 9, 9), padding=1)),
    "groups of one output": ("inner", lambda d: conv(d, (1, 51, 5, 7), (3, 17, 3, 3), groups=3, padding=1)),
    "pairs": ("depthwise", lambda d: conv(d, (2, 38, 9, 21), (38, 2, 3, 3), groups=19, strides=2, padding=1)),
    "fours": ("depthwise", lambda d: conv(d, (1, 20, 30), (20, 4, 5), groups=5, dilation=2, padding=3)),
    "depthwise volume": (
        "depthwise",
        lambda d: conv(d, (2, 19, 5, 6, 11), (38, 1, 2, 3, 3), groups=19, strides=(2, 1, 1), padding=1),
    ),
    "long depthwise": ("depthwise", lambda d: conv(d, (1, 17, 45), (17, 1, 31), groups=17, padding=15)),
}


def using(algorithm):
    return scope(lambda *_: {"algorithm": algorithm})


@pytest.mark.parametrize(("symbolic", "machine"), [(False, TARGETS[0]), (True, TARGETS[0]), (False, TARGETS[-1])])
@pytest.mark.parametrize("name", LAYERS)
def test_is_right_and_stays_within_its_memory(name, symbolic, machine):
    (algorithm, build), d = LAYERS[name], Draw(name, np.random.default_rng(0), "float32", symbolic=symbolic)
    module = ir.IRModule.from_expr(build(d))
    with using(algorithm):
        labels = operators(module, target.parse(machine))
        model = baton.compile(module, machine, threads=2)
    assert symbolic or any(algorithm in label for label in labels)
    for side in ("start", "end"):
        result = model.run({key: fenced(array, side) for key, array in d.inputs.items()})["out0"]
        assert_close(result, interpreter.run(module, d.inputs)["out0"])


@pytest.mark.parametrize("machine", TARGETS)
@pytest.mark.parametrize(("outputs", "inputs", "groups"), [(3, 36, 1), (36, 4, 9)])
def test_the_default_keeps_what_is_not_finite_to_its_windows_at_any_size(outputs, inputs, groups, machine):
    rng = np.random.default_rng(1)
    data = ir.var("x", shape=(1, inputs * groups, dims.Symbol("h"), dims.Symbol("w")))
    weight = ir.const(rng.standard_normal((outputs, inputs, 3, 3), np.float32))
    module = ir.IRModule.from_expr(op("nn.conv2d", data, weight, groups=groups, padding=1))
    one, three = (baton.compile(module, machine, threads=n) for n in (1, 3))
    for size in [(1, 1), (5, 9), (47, 61)]:
        x = rng.standard_normal((1, inputs * groups, *size), np.float32)
        x[0, 5, 0, 0], x[0, -1, -1, -1] = np.nan, np.inf
        result = one.run({"x": x})["out0"]
        np.testing.assert_allclose(result, interpreter.run(module, {"x": x})["out0"], atol=1e-3)
        np.testing.assert_array_equal(result, three.run({"x": x})["out0"])


@pytest.mark.parametrize("machine", TARGETS)
def test_every_float16_is_read_as_its_value(machine):
    x = np.arange(1 << 16, dtype="uint16").view("float16")
    module = ir.IRModule.from_expr(ir.var("x", shape=x.shape, dtype="float16").astype("float32"))
    np.testing.assert_array_equal(baton.compile(module, machine).run({"x": x})["out0"], x.astype("float32"))


def test_a_depthwise_volume_of_bytes_is_exact():
    rng = np.random.default_rng(2)
    x, weight = rng.integers(0, 256, (1, 19, 4, 5, 9), "uint8"), rng.integers(-128, 128, (19, 1, 3, 3, 3), "int8")
    data = ir.var("x", shape=x.shape, dtype="uint8")
    padded = op("nn.pad", data, ir.const(7, "uint8"), pad_width=[(0, 0)] * 2 + [(1, 1)] * 3)
    module = ir.IRModule.from_expr(op("nn.conv3d", padded, ir.const(weight), groups=19, out_dtype="int32"))
    assert "baton.depthwise_conv" in operators(module, target.host())
    np.testing.assert_equal(baton.compile(module).run({"x": x}), interpreter.run(module, {"x": x}))

"""Groups that share a parallel loop give what they give apart."""

import numpy as np
import pytest
from compiler.kernels.layers import op
from support import assert_close, random_array

import baton
from baton import ir
from baton.base import dims, target
from baton.compiler.options import Options
from baton.compiler.pipeline import optimize
from baton.ops import interpreter

RNG = np.random.default_rng(0)


def constant(*shape):
    return ir.const(random_array(RNG, shape) / np.float32(np.sqrt(shape[-1])))


def chains(module):
    """The number of results of each chain."""
    nodes = ir.post_order(optimize(ir.infer_types(module)["main"], Options(target.host(), "exact")))
    found = [node for node in nodes if isinstance(node, ir.Function) and "BlockRows" in node.attrs]
    return [len(chain.body.fields) if isinstance(chain.body, ir.Tuple) else 1 for chain in found]


def check(module, shapes):
    one, three = (baton.compile(module, threads=threads, exact=True) for threads in (1, 3))
    for shape in shapes:
        inputs = {"x": random_array(RNG, shape)}
        for name, expected in interpreter.run(module, inputs).items():
            assert_close(one.run(inputs)[name], expected)
            assert one.run(inputs)[name].tobytes() == three.run(inputs)[name].tobytes()


def block(x):
    """A layer norm, two layers, a residual and a softmax. The norm's result is needed outside as well."""
    normed = op("nn.layer_norm", x, constant(24), constant(24))
    hidden = op("nn.relu", op("nn.dense", normed, constant(70, 24)))
    result = op("nn.softmax", op("nn.dense", hidden, constant(24, 70)) + normed)
    return ir.IRModule.from_expr(ir.Tuple([result, normed]))


@pytest.mark.parametrize(("batch", "values"), [(2, [2]), (dims.Symbol("batch"), [0, 1, 5])])
def test_a_chain_has_several_heavy_operators_and_several_results(batch, values):
    module = block(ir.var("x", shape=(batch, 201, 24)))
    assert chains(module) == [2]
    check(module, [(value, 201, 24) for value in values])


def test_lines_of_a_depthwise_convolution_go_straight_into_the_next_layer():
    spread = op("nn.conv2d", ir.var("x", shape=(2, 20, 19, 23)), constant(20, 1, 3, 3), padding=1, groups=20)
    mixed = op("nn.conv2d", op("nn.relu", spread), constant(9, 20, 1, 1))
    module = ir.IRModule.from_expr(op("transpose", mixed, (0, 2, 3, 1)))
    assert chains(module) == [1]
    check(module, [(2, 20, 19, 23)])


def test_a_layer_that_needs_all_rows_of_the_one_before_is_not_chained_to_it():
    first = op("nn.dense", ir.var("x", shape=(400, 24)), constant(24, 24))
    second = op("nn.dense", first, constant(24, 24))
    for other in op("mean", first, axis=[0]), op("reverse", first, 0):
        module = ir.IRModule.from_expr(second + other)
        assert not chains(module)
        check(module, [(400, 24)])


def inverted_residual(x, inputs, **window):
    wide = op("nn.relu", op("nn.conv2d", x, constant(1, 1, inputs, 96), data_layout="NHWC", kernel_layout="HWIO"))
    filters = constant(*window.pop("size"), 1, 96)
    spread = op("nn.conv2d", wide, filters, groups=96, data_layout="NHWC", kernel_layout="HWIO", **window)
    return op("nn.conv2d", spread, constant(1, 1, 96, inputs), data_layout="NHWC", kernel_layout="HWIO"), wide


def windows_inside(module):
    """How many depthwise convolutions read what their own chain computes."""
    nodes = ir.post_order(optimize(ir.infer_types(module)["main"], Options(target.host(), "exact")))
    depthwise = [x for x in nodes if isinstance(x, ir.Call) and getattr(x.attrs, "algorithm", "") == "depthwise"]
    return sum(isinstance(call.args[0], ir.Call) for call in depthwise)


@pytest.mark.parametrize(
    ("batch", "window"),
    [
        (1, {"size": (3, 3), "padding": 1}),
        (3, {"size": (3, 3), "strides": 2, "padding": (0, 0, 1, 1)}),
        (dims.Symbol("batch"), {"size": (3, 2), "dilation": 2}),
        (2, {"size": (2, 2), "strides": 3}),
    ],
)
def test_the_layer_before_a_window_computes_its_halo(batch, window):
    module = ir.IRModule.from_expr(inverted_residual(ir.var("x", shape=(batch, 131, 47, 4)), 4, **window)[0])
    assert windows_inside(module) == 1
    check(module, [(size, 131, 47, 4) for size in ([batch] if isinstance(batch, int) else [0, 2])])


def test_lines_that_tasks_would_repeat_are_never_a_result():
    results = inverted_residual(ir.var("x", shape=(1, 131, 47, 4)), 4, size=(3, 3), padding=1)
    assert windows_inside(ir.IRModule.from_expr(ir.Tuple(results))) == 0

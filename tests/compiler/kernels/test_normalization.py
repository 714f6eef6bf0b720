"""Every norm is one kernel, in whichever layout its data arrives."""

import numpy as np
import pytest
from compiler.passes.graphs import calls, conv, operators, random_inputs, var, weight
from support import check_against_interpreter

import baton
from baton import ir
from baton.base.dims import Symbol
from baton.base.target import host
from baton.compiler.options import Options
from baton.compiler.passes.fuse import is_anchor
from baton.compiler.pipeline import optimize
from baton.ops.activation import Relu
from baton.ops.convolution import Conv1D, Conv3D
from baton.ops.normalization import GroupNorm, InstanceNorm, LayerNorm, Standardize
from baton.ops.reduction import Mean
from baton.ops.shape import reshape
from baton.ops.unary import Sqrt

GAMMA, BETA = weight(12), ir.Constant(weight(12).value[::-1].copy())


def exported_group_norm(x):
    shape = x.tensor_type.shape
    ones, zeros = ir.const(np.ones(3), "float32"), ir.const(np.zeros(3), "float32")
    groups = InstanceNorm()(reshape(x, (shape[0], 3, -1)), ones, zeros)
    return reshape(groups, shape) * weight(12, *[1] * (len(shape) - 2))


NORMS = {
    "group": lambda x: GroupNorm(num_groups=4)(x, GAMMA, BETA),
    "one group": lambda x: GroupNorm(num_groups=1)(x, GAMMA, BETA),
    "a group for each channel": lambda x: GroupNorm(num_groups=12)(x, GAMMA, BETA),
    "exported group": exported_group_norm,
    "instance": lambda x: InstanceNorm()(x, GAMMA, BETA),
    "layer": lambda x: LayerNorm(1)(x, GAMMA, BETA),
    "rms": lambda x: x / Sqrt()(Mean((1,), keepdims=True)(x * x) + 1e-5),
}
LAYERS = {
    1: (lambda x: Conv1D()(x, weight(12, 12, 1)), (2, 12, 9)),
    2: (lambda x: conv(x, 12), (Symbol("n"), 12, Symbol("h"), Symbol("w"))),
    3: (lambda x: Conv3D()(x, weight(12, 12, 1, 1, 1)), (1, 12, 2, 3, 5)),
}


@pytest.mark.parametrize("rank", LAYERS)
@pytest.mark.parametrize("name", NORMS)
def test_between_convolutions_the_channels_stay_last(name, rank):
    layer, shape = LAYERS[rank]
    expr = layer(Relu()(NORMS[name](layer(var(*shape)))))
    body = optimized(expr)
    groups = [node.op.body for node in ir.post_order(body, enter_functions=False) if isinstance(node, ir.Call)]
    assert sum(operators(group).count("transpose") for group in groups) == 2
    assert sum(is_anchor(call) for group in groups for call in calls(group)) == 3
    [norm] = [operators(group) for group in groups if "baton.standardize" in operators(group)]
    assert "nn.relu" in norm
    if rank == 2:
        check_against_interpreter(expr, random_inputs(expr))


def optimized(expr):
    main = ir.infer_types(ir.IRModule.from_expr(expr))["main"]
    return optimize(main, Options(host())).body


@pytest.mark.parametrize(
    ("shape", "norm"),
    [
        ((1, 301, 299, 6), Standardize((1, 2, 3), groups=2, group_axis=3)),
        ((2, 700, 70), Standardize((1,))),
        ((2, 700, 70), Standardize((1,), centered=False)),
        ((1, 6, 150, 33), Standardize((1, 2, 3), groups=3, group_axis=1)),
        ((5, 4, 30, 9), Standardize((0, 2, 3))),
        ((40, 1000), Standardize((1,), centered=False)),
    ],
)
def test_a_large_mean_does_not_cancel_and_threads_change_nothing(shape, norm):
    x = np.random.default_rng(0).normal(500, 1, shape).astype("float32")
    expr = norm(var(*shape) * 2)
    [alone], [shared] = (
        baton.compile(ir.IRModule.from_expr(expr), threads=threads).run({"x": x}).values() for threads in (1, 3)
    )
    np.testing.assert_array_equal(alone, shared)
    np.testing.assert_allclose(alone, norm.reference(x * 2), rtol=0, atol=5e-5)  # Half a step at 1000 is 3e-5.

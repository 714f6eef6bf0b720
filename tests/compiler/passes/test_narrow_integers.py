"""Widened bytes are neither stored nor summed in 64 bits."""

import numpy as np
import pytest
from compiler.passes.graphs import apply, operators, var

import baton
from baton import ir
from baton.compiler.passes.narrow_means import narrow_means
from baton.ops.pooling import AvgPool2D
from baton.ops.reduction import Max, Mean


def subdivided(*shape):
    return (var(*shape, dtype="int8").astype("int32") - 127) * 2**14


@pytest.mark.parametrize(
    ("average", "size", "last"),
    [
        (Mean((2, 3)), 7, "divide"),
        (Mean((2, 3)), 30, "cast"),
        (AvgPool2D((15, 15)), 15, "divide"),
        (AvgPool2D((3, 2), padding=1, count_include_pad=True), 7, "divide"),
        (AvgPool2D((3, 2), padding=1), 7, "nn.avg_pool2d"),
        (AvgPool2D((12, 12)), 15, "nn.avg_pool2d"),
    ],
)
def test_a_mean_of_bytes_keeps_its_bits(average, size, last):
    assert operators(apply(average(subdivided(1, 3, size, size)), narrow_means))[-1] == last


def test_a_widened_tensor_with_two_users_is_not_stored(tmp_path):
    x = subdivided(64, 64)
    module = ir.IRModule.from_expr(ir.Tuple([Max((0,))(x), Max((1,))(x)]))
    assert baton.export_c(module, tmp_path)["arena_bytes"] < 64 * 64
    data = np.random.default_rng(0).integers(-128, 128, (64, 64), np.int8)
    expected = [(data.max(axis).astype(np.int32) - 127) * 2**14 for axis in (0, 1)]
    np.testing.assert_equal(list(baton.compile(module).run({"x": data}).values()), expected)

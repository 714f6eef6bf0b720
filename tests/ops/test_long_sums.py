"""A float32 sum keeps its accuracy over millions of terms."""

import numpy as np
import pytest
from ops.drawing import Draw

import baton.ops
from baton import ir


@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize(
    ("shape", "axes"),
    [((2_000_003,), [0]), ((700_001, 3), [0]), ((1009, 2, 1013), [0, 2]), ((5, 2, 4099, 11), [0, 2]), ((3, 0), [1])],
)
def test_long_sums(shape, axes, symbolic):
    d = Draw("sum", np.random.default_rng(0), "float32", symbolic=symbolic)
    total = d.call(d.tensor(shape, low=99, high=101), axes)
    actual = baton.compile(ir.IRModule.from_expr(total), threads=2).run(d.inputs)["out0"]
    np.testing.assert_allclose(actual, d.inputs["x0"].sum(tuple(axes), np.float64), rtol=3e-6)

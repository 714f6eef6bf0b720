"""A small model with open shapes lays out its call for those that keep coming."""

import numpy as np

import baton
from baton import ir
from baton.base import dims


def test_runs_of_one_shape_may_follow_each_other():
    x, rng = ir.var("x", shape=(dims.Symbol("n"), 3)), np.random.default_rng(0)
    model = baton.compile(ir.IRModule.from_expr(x * x))
    given = [rng.standard_normal((rows, 3), np.float32) for rows in [*[2] * 40, 5, 2, *[5] * 40, 2, *[0] * 40, 5]]
    results = [model.run({"x": data})["out0"] for data in given]
    for data, result in zip(given, results, strict=True):
        np.testing.assert_array_equal(result, data * data, strict=True)

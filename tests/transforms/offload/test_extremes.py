"""onnxruntime's reductions pass over a NaN. Offloading to it must not."""

import numpy as np
import pytest

import baton
from baton import relay

pytest.importorskip("onnxruntime")


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("axis", [0, 1, None])
def test_a_nan_is_the_extreme(dtype, axis):
    data = np.array([[1, np.nan, 3, 0], [np.nan, 1, np.nan, 3], [1, 2, 3, np.nan], [2, 1, np.inf, 0]], dtype)
    names, x = ("max", "min", "argmax", "argmin"), relay.var("x", shape=data.shape, dtype=dtype)
    module = baton.IRModule.from_expr(relay.Tuple([getattr(relay, name)(x, axis) for name in names]))
    parts = baton.partition(module, ["onnxruntime"])
    assert len(parts.functions) > 1
    for name, result in zip(names, baton.compile(parts).run({"x": data}).values(), strict=True):
        np.testing.assert_equal(result, getattr(np, name)(data, axis))

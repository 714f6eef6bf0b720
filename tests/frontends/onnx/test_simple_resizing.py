"""Nearest pixels at whole scales, and at halves and quarters, need no arithmetic in float32."""

import numpy as np
import pytest
from support import onnx_model, run_onnxruntime

import baton


@pytest.mark.parametrize("rounding", ["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"])
@pytest.mark.parametrize("transformation", ["half_pixel", "asymmetric"])
@pytest.mark.parametrize("scales", [(2, 0.5), (3, 0.25), (7, 6)])
def test_open_sizes_pick_the_pixels_of_onnxruntime(scales, transformation, rounding):
    node = f'y = Resize<coordinate_transformation_mode="{transformation}", nearest_mode="{rounding}">(x, , s)'
    model = onnx_model(node, {"x": ("float32", ("h", "w"))}, ["y"], {"s": np.float32(scales)})
    compiled = baton.compile(model)
    for shape in (1, 5), (6, 8), (3001, 7), (2, 3001):
        inputs = {"x": np.arange(np.prod(shape), dtype="float32").reshape(shape)}
        np.testing.assert_array_equal(compiled.run(inputs)["y"], run_onnxruntime(model, inputs)["y"])

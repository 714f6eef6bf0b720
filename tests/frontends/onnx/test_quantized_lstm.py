import numpy as np
import onnx
import pytest
from support import onnx_model, run_onnxruntime

import baton


@pytest.mark.parametrize(("columns", "dtype", "zero"), [((), "uint8", 120), ((32,), "int8", 0)])
def test_a_dynamically_quantized_lstm(columns, dtype, zero):
    random = np.random.default_rng(0)
    inputs, plain, weights = {"x": random.standard_normal((5, 3, 6), np.float32)}, {}, {}
    for name, depth in {"w": 6, "r": 8}.items():
        codes, scale = random.integers(-60, 60, (2, depth, 32)), random.uniform(0.004, 0.008, (2, *columns))
        plain[name] = (codes * scale.reshape(2, 1, -1)).swapaxes(1, 2).astype("float32")
        weights[name], weights[f"{name}s"] = (codes + zero).astype(dtype), scale.astype("float32")
        weights[f"{name}z"] = np.full(scale.shape, zero, dtype)
    attributes = '<hidden_size=8, direction="bidirectional">'
    nodes = f'y, h = com.microsoft.DynamicQuantizeLSTM{attributes}(x, w, r, "", "", "", "", "", ws, wz, rs, rz)'
    model = onnx_model(nodes, inputs, ["y", "h"], weights)
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    outputs = baton.compile(model).run(inputs)
    for reference, tolerance in (
        (onnx_model(f"y, h = LSTM{attributes}(x, w, r)", inputs, ["y", "h"], plain), 1e-5),
        (model, 2e-2),
    ):
        for name, expected in run_onnxruntime(reference, inputs).items():
            np.testing.assert_allclose(outputs[name], expected, atol=tolerance)

"""Helpers that tests share."""

import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import baton
from baton import ir
from baton.base import dtypes
from baton.ops import interpreter

ROOT = Path(__file__).parents[1]
TOLERANCE = {"bfloat16": 2e-2, "float16": 3e-3, "float32": 2e-5, "float64": 1e-11}
runs_c = pytest.mark.skipif(sys.platform == "win32", reason="the target 'c' does not run on Windows")


def random_array(rng, shape, dtype="float32"):
    if dtype == "bool":
        return np.asarray(rng.random(shape) < 0.5)
    if dtype in dtypes.INTEGERS:
        return np.asarray(rng.integers(-9 if dtype in dtypes.SIGNED else 0, 10, shape), dtype)
    return np.asarray(rng.standard_normal(shape)).astype(dtypes.to_numpy(dtype))


def assert_close(actual, expected, tolerance=None):
    """Integers must be equal; floats must agree relative to the largest finite value, and on NaN and infinity."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if expected.dtype.name not in dtypes.FLOATS:
        np.testing.assert_array_equal(actual, expected)
        return
    tolerance = tolerance or TOLERANCE[expected.dtype.name]
    actual, expected = dtypes.widen(actual), dtypes.widen(expected)
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale)


def check_against_interpreter(expr, inputs, tolerance=None, **options):
    """Compile `expr`, a function of its free variables, and compare it with the NumPy references."""
    module = ir.IRModule.from_expr(expr)
    model = baton.compile(module, **{"threads": 2} | options)
    actual, expected = model.run(inputs), interpreter.run(module, inputs)
    assert list(actual) == list(expected)
    for name in expected:
        assert_close(actual[name], expected[name], tolerance)
    return model


def onnx_model(nodes, inputs, outputs, weights=None, opset=17):
    """A model from nodes in ONNX's text syntax. `inputs` maps names to arrays, or to `(dtype, shape)`."""
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": {opset}]> main () => () {{ {nodes} }}')
    for name, value in inputs.items():
        dtype, shape = value if isinstance(value, tuple) else (value.dtype, value.shape)
        code = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, code, shape))
    model.graph.output.extend(onnx.helper.make_empty_tensor_value_info(name) for name in outputs)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(a), n) for n, a in (weights or {}).items())
    return model


def run_onnxruntime(model, inputs):
    import onnxruntime  # It crashes under QEMU, where other helpers are needed.

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    return dict(zip((output.name for output in session.get_outputs()), session.run(None, inputs), strict=True))

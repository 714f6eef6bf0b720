import numpy as np
import pytest
from support import onnx_model

import baton

WEIGHT = np.random.default_rng(0).standard_normal((96, 80)).astype("float32")


@pytest.fixture(scope="session")
def network():
    return onnx_model("h = MatMul(x, w)  y = Relu(h)", {"x": ("float32", ["rows", 96])}, ["y"], {"w": WEIGHT})


@pytest.fixture(scope="session")
def model(network):
    return baton.compile(network, threads=2)


@pytest.fixture
def check():
    """Run a model of `network` on a number of rows, and compare with NumPy."""

    def run(model, rows=37):
        x = np.random.default_rng(rows).standard_normal((rows, 96)).astype("float32")
        np.testing.assert_allclose(model.run({"x": x})["y"], np.maximum(x @ WEIGHT, 0), atol=1e-4)

    return run

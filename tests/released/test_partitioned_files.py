"""A partitioned model that a release wrote. It is never written again: every later release has to open it."""

from pathlib import Path

import numpy as np
import pytest

import baton
from baton.base import target
from baton.runtime import storage

VERSION_3 = Path(__file__).with_name("partitioned_v3.baton")  # For any x86-64 CPU.
WEIGHT = np.sin(np.arange(12, dtype="float32")).reshape(3, 4)


def test_version_3_is_read():
    assert [subgraph.backend for subgraph in storage.read(VERSION_3).subgraphs] == ["ccompiler", "onnxruntime"]


@pytest.mark.skipif(target.host().arch != "x86_64", reason="the file holds x86-64 code")
def test_version_3_runs():
    x = np.random.default_rng(0).standard_normal((5, 4)).astype("float32")
    actual = baton.load_compiled(VERSION_3).run({"x": x})["out0"]
    np.testing.assert_allclose(actual, np.tanh(x * WEIGHT[0] + x) @ WEIGHT.T, atol=1e-5)

"""The four models of MLPerf Tiny."""

import numpy as np
import pytest
from frontends.tflite.building import Reference

import baton


@pytest.mark.parametrize("name", ["ad01_int8", "kws_ref_model", "pretrainedResnet_quant", "vww_96_int8"])
def test_mlperf_tiny_gives_the_bits_of_the_reference_kernels(test_data, name):
    path = test_data / "mlperf-tiny" / f"{name}.tflite"
    model, reference, rng = baton.compile(path), Reference(path.read_bytes()), np.random.default_rng(0)
    for spread in (1, 2, 4, 16) * 5:  # Full-range noise alone drives most of these models to one answer.
        inputs = {name: x // spread for name, x in reference.random_inputs(rng).items()}
        np.testing.assert_equal(model.run(inputs), reference.run(inputs))

"""Relay files that releases wrote. They are never written again: every later release has to open them."""

from pathlib import Path

import numpy as np
import pytest

import baton

VERSION_1 = Path(__file__).with_name("fold_v1")


@pytest.mark.parametrize("suffix", [".relay", ".json"])
def test_version_1_runs(suffix):
    module = baton.load(VERSION_1.with_suffix(suffix), params=VERSION_1.with_suffix(".params"))
    assert (module.attrs["origin"], module["main"].attrs["Note"]) == ("test", 'a "b"')
    x = np.arange(-6, 6, dtype="float32").reshape(4, 3)
    leaky = np.where(x > 0, x, x / 8)
    total = x + leaky / 2 + (leaky * [2, 4, -1] + [0.5, -1, 2]) / 2
    outputs = baton.compile(module).run({"x": x})
    np.testing.assert_array_equal(outputs["out0"], total[:, 1:])
    assert outputs["out1"] == 2

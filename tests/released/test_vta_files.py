"""Kernels and a model for VTA that an earlier release saved."""

from pathlib import Path

import numpy as np
import pytest

import baton
import baton.vta
from baton.base import target
from baton.relay.backend.library import load_module

DATA = (np.arange(32, dtype=np.int8) - 9).reshape(2, 16)


@pytest.mark.parametrize("name", ["vta_kernel_v1.json", "cpu_kernel_v1.json"])
def test_a_kernel_of_version_1_runs(name):
    result = np.zeros_like(DATA)
    load_module(Path(__file__).with_name(name))["halve"](DATA, result)
    assert np.array_equal(result, DATA >> 1)


@pytest.mark.skipif(target.host().arch != "x86_64", reason="the file is for x86-64")
def test_a_subgraph_of_version_1_runs():
    narrow, wide = baton.load_compiled(Path(__file__).with_name("vta_v1.baton")).run({"x": DATA}).values()
    sums = DATA.astype(np.int32) @ DATA.T
    assert np.array_equal(narrow, np.clip((sums + np.array([5, -5])) >> 4, 0, 127)) and np.array_equal(wide, -sums)

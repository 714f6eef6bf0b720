"""Files that releases wrote. They are never written again: every later release has to open them."""

from pathlib import Path

import numpy as np
import pytest
from compiler.vm.samples import recurrent_answer

import baton
from baton.base import target
from baton.runtime import storage

VERSION_1 = Path(__file__).with_name("softmax_v1.baton")  # softmax(x @ WEIGHT), for any x86-64 CPU.
VERSION_2 = VERSION_1.with_name("program_v2.baton")  # Bytecode, with a region that is compiled for each shape.
WEIGHT = np.sin(np.arange(64 * 40, dtype="float32")).reshape(64, 40)


def test_version_1_is_read():
    assert [str(spec) for spec in storage.read(VERSION_1).outputs] == ["float32[rows, 40]"]


@pytest.mark.skipif(target.host().arch != "x86_64", reason="the file holds x86-64 code")
@pytest.mark.parametrize("rows", [1, 300])
def test_version_1_runs(rows):
    x = np.random.default_rng(rows).standard_normal((rows, 64)).astype("float32")
    powers = np.exp(x.astype("float64") @ WEIGHT)
    actual = baton.load_compiled(VERSION_1, threads=2).run({"x": x})["y"]
    np.testing.assert_allclose(actual, powers / powers.sum(1, keepdims=True), atol=1e-5)


@pytest.mark.skipif(target.host().arch != "x86_64", reason="the file holds x86-64 code")
def test_version_2_runs():
    x = np.random.default_rng(0).standard_normal((5, 8)).astype("float32")
    state, counter, ones, sums = baton.load_compiled(VERSION_2).run({"x": x, "steps": 3, "sizes": [1, 2]}).values()
    np.testing.assert_allclose(state, recurrent_answer(x, 3), atol=1e-4)
    np.testing.assert_allclose(sums, x.sum(1)[::-1], atol=1e-5)
    assert (counter, ones.tolist()) == (13, [[1, 1]])


@pytest.mark.skipif(target.host().arch != "x86_64", reason="the file holds x86-64 code")
def test_a_native_loop_runs():
    model = baton.load_compiled(VERSION_1.with_name("collatz_v2.baton"))  # A branch in a loop, which calls the runtime.
    assert [model.run({"n": n})["out0"] for n in (1, 6, 27)] == [0, 8, 111]


@pytest.mark.skipif(target.host().arch != "x86_64", reason="the file holds x86-64 code")
def test_version_4_keeps_its_state():
    model = baton.load_compiled(VERSION_1.with_name("state_v4.baton"))  # The total so far, which starts as [3, 4].
    assert [model.run({"x": [10, 20]})["out0"].tolist() for _ in range(3)] == [[3, 4], [13, 24], [23, 44]]


@pytest.mark.skipif(target.host().arch != "x86_64", reason="the file holds x86-64 code")
def test_version_5_keeps_its_strings_and_maps():
    outputs = baton.load_compiled(VERSION_1.with_name("strings_v5.baton")).run({"word": [["rain"], ["sun"]]})
    assert outputs["label"].tolist() == ["wet", "dry"]
    assert outputs["chances"] == [{"dry": 0, "wet": 1}, {"dry": 0.75, "wet": 0.25}]

"""A pipeline that a release exported. It is never written again: every later release has to open it."""

from pathlib import Path

import numpy as np
import pytest

from baton.base import target
from baton.relay.backend.pipeline_executor import PipelineModule

VERSION_1 = Path(__file__).with_name("pipeline_v1")  # data * data, and then + bias, for any x86-64 CPU.


@pytest.mark.skipif(target.host().arch != "x86_64", reason="the folder holds x86-64 code")
def test_version_1_runs():
    with PipelineModule.load_library(VERSION_1 / "config") as pipeline:
        pipeline.set_input("data", np.float32([1, 2, 3]))
        pipeline.run()
        pipeline.set_params("weights", {"bias": np.zeros(3)})
        pipeline.run()
        assert [pipeline.get_output()[0].numpy().tolist() for _ in range(2)] == [[11, 24, 39], [1, 4, 9]]

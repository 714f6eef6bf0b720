"""Tuning records, a task's loops and a cached network that an earlier release saved."""

from pathlib import Path

import numpy as np
from transforms.tuning.models import configs_used, dense

import baton
from baton import autotvm, meta_schedule, relay
from baton.base import target
from baton.compiler.codegen.llvm.emit import emit
from baton.ops import interpreter

HERE = Path(__file__).parent
TARGET = "llvm -mtriple=x86_64-linux-gnu -mcpu=haswell"
CONFIG = {"algorithm": "direct", "vectors": 1, "block_rows": 0, "chunk": 0}


def test_records_of_version_1_open_whole_and_apply(monkeypatch):
    records, used = baton.TuningRecords.load(HERE / "tuning_v1.json"), configs_used(monkeypatch)
    assert [(record.kind, record.seconds, record.error) for record in records] == [
        ("trial", None, "the worker crashed"),
        ("trial", 1e-6, None),
        ("choice", 1e-6, None),
        ("retrial", 1e-6, None),
    ]
    baton.compile(dense(), TARGET, tuning=records)
    assert used == [CONFIG]


def test_an_autotvm_log_of_a_built_in_template_applies(monkeypatch):
    used = configs_used(monkeypatch)
    baton.compile(dense(), TARGET, tuning=HERE / "autotvm_v1.log")
    with autotvm.apply_history_best(HERE / "autotvm_v1.log"):
        baton.compile(dense(), TARGET)
    assert used == [CONFIG] * 2


def test_loops_of_version_1_open_whole():
    function = meta_schedule.load_json((HERE / "loops_v1.json").read_text())["main"]
    assert meta_schedule.is_spatial(function) and [buffer.size for buffer in function.code.buffers] == [16, 16]
    assert "fadd" in emit(function.code, target.parse(TARGET)).text


def test_a_network_of_version_1_opens_whole():
    module, weights, inputs = meta_schedule.testing.relay_workload._load_cache(HERE, "network_v1.json")
    given = {"data": np.array([1, 2], "float32"), "w": relay.load_param_dict(weights)["w"].numpy()}
    assert inputs == ("data", [2], "float32") and interpreter.run(module, given)["out0"].tolist() == [3, 8]

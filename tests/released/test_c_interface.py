"""Firmware and build scripts that were written against an earlier release's C."""

import json
from pathlib import Path

from export.c.building import STRICT, call, tool

import baton
from baton import ir, relay

HERE = Path(__file__).parent


def test_version_1_of_the_header_and_the_description_holds(tmp_path):
    x = relay.var("sensor/x", shape=(3,), dtype="int32")
    baton.export_c(ir.IRModule.from_expr(relay.const([6, 12, 18]) / x), tmp_path, prefix="kws")
    released, now = (json.loads(path.read_text()) for path in (HERE / "c_model_v1.json", tmp_path / "model.json"))
    assert {key: now[key] for key in released} == released
    call(tool("gcc"), *STRICT, "-I.", HERE / "firmware_v1.c", "model.c", "-o", "firmware", cwd=tmp_path)
    call(tmp_path / "firmware")


def test_version_2_of_the_header_and_the_description_holds(tmp_path):
    baton.export_c(HERE / "state_v1.relay", tmp_path, prefix="kws")
    released, now = (json.loads(path.read_text()) for path in (HERE / "c_model_v2.json", tmp_path / "model.json"))
    assert released.keys() <= now.keys()
    assert all(now[key] == released[key] for key in ("format", "version", "inputs", "outputs", "state"))
    call(tool("gcc"), *STRICT, "-I.", HERE / "firmware_v2.c", "model.c", "-o", "firmware", cwd=tmp_path)
    call(tmp_path / "firmware")

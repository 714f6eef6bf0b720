import os
import shutil
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Before anything imports onnxruntime.
os.environ["BATON_VERIFY"] = "1"
os.environ["BATON_MODEL_CACHE_MB"] = "0"  # Or whether a test compiles its file would depend on the tests before it.

# Seeded, so that a run is repeatable. HYPOTHESIS_PROFILE=thorough searches afresh, and for longer.
COMMON = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("quick", max_examples=10, derandomize=True, **COMMON)
settings.register_profile("thorough", max_examples=100, **COMMON)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


def pytest_configure(config):
    """Keep the user's kernel cache out of it."""
    if not hasattr(config, "workerinput"):
        os.environ["BATON_CACHE_DIR"] = folder = tempfile.mkdtemp(prefix="baton-tests-")
        config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))


@pytest.fixture(scope="session")
def test_data():
    """The folder of reference files that are not part of the project."""
    if not os.environ.get("BATON_TEST_DATA"):
        pytest.skip("set BATON_TEST_DATA to the folder that holds relay/interop and cases")
    return Path(os.environ["BATON_TEST_DATA"])


@pytest.fixture
def command_line(tmp_path, monkeypatch, capsys):
    """Run the `baton` command in `tmp_path`. Gives its status, its output and its errors."""
    from baton.cli import main

    monkeypatch.chdir(tmp_path)

    def run(line):
        monkeypatch.setattr(sys, "argv", ["baton", *line.split()])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return run


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _without_skip((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _without_skip((yield))


def _without_skip(report):
    if report.skipped and os.environ.get("BATON_TEST_NO_SKIPS"):
        report.outcome, report.longrepr = "failed", f"skipped, with BATON_TEST_NO_SKIPS set: {report.longrepr}"
    return report

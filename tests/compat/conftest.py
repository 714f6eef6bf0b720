"""Each test has a process of its own, because the alias changes what `import tvm` means for good."""

import subprocess
import sys
import textwrap

import pytest


@pytest.fixture
def python(tmp_path):
    def run(source, *command):
        (tmp_path / "test_script.py").write_text(textwrap.dedent(source))
        done = subprocess.run([sys.executable, *command], cwd=tmp_path, capture_output=True, text=True)
        return done.returncode, done.stdout + done.stderr

    return run


@pytest.fixture
def passes(python):
    def run(source):
        status, output = python(source, "-m", "baton.compat", "test_script.py")
        assert status == 0, output
        return output

    return run

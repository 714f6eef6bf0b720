"""docs/architecture.md stays true: its examples run, and it names the packages and files that there are."""

import re
import subprocess
import sys
from pathlib import Path
from pkgutil import iter_modules

import pytest

import baton

TESTS, SOURCE = Path(__file__).parent, Path(baton.__file__).parent
PAGE = (TESTS.parent / "docs/architecture.md").read_text("utf-8")
SECTIONS = dict(section.split("\n", 1) for section in PAGE.split("\n## "))


@pytest.mark.parametrize("heading", ["Adding an operator", "Adding a pass", "Adding a back end"])
def test_example_runs(heading, tmp_path):
    """Each checks its own result, and has a process to itself because it registers names."""
    [example] = re.findall(r"```python\n(.*?)```", SECTIONS[heading], re.DOTALL)
    done = subprocess.run([sys.executable, "-c", example], capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 0, done.stderr


def test_every_package_has_a_row_that_leads_to_its_tests():
    listed = set()
    for packages, _, tests in re.findall(r"^\| (`.*) \|(.*)\|(.*)\|$", SECTIONS["The layers"], re.MULTILINE):
        names, places = (re.findall(r"`(.*?)`", cell) for cell in (packages, tests))
        listed.update(names)
        places += names if not places or "also" in tests else []
        assert [place for place in places if not (TESTS / place).exists()] == []
    assert listed == {module.name for module in iter_modules([str(SOURCE)]) if not module.name.startswith("_")}


def test_the_files_that_it_names_exist():
    paths, roots = re.findall(r"`(\w+/[\w/.]+)`", PAGE), (SOURCE, SOURCE.parent, TESTS.parent)
    assert {path for path in paths if not any((root / path).exists() for root in roots)} == {"relay/interop"}

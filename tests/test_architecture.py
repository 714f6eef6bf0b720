"""docs/architecture.md describes the tree that there is. test_manual.py runs its examples."""

import re
import tomllib
from pathlib import Path

from support import ROOT

import baton

SOURCE = Path(baton.__file__).parent
PAGE = (ROOT / "docs/architecture.md").read_text("utf-8")


def layers():
    [tree] = re.findall(r"```text\nsrc/baton/\n(.*?)```", PAGE, re.DOTALL)
    return [{Path(name).stem for name in line.strip().split("  ")[0].split()} for line in tree.splitlines()]


def test_the_tree_shows_the_layers_that_import_linter_holds():
    contracts = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["tool"]["importlinter"]["contracts"]
    assert layers() == [set(layer.split(" | ")) for layer in contracts[0]["layers"]]


def test_the_folders_of_tests_mirror_the_packages():
    folders = {path.relative_to(ROOT / "tests").parts[0] for path in ROOT.glob("tests/*/**/test_*.py")}
    assert folders - {"released"} == set().union(*layers())


def test_it_lists_every_call_that_reaches_upward():
    callers = {path for path in SOURCE.rglob("*.py") if "resolve_name(" in path.read_text("utf-8")}
    assert callers == {SOURCE / name for name in re.findall(r"^\| `(runtime/\S+\.py)` \|", PAGE, re.MULTILINE)}


def test_the_files_that_it_names_exist():
    paths = re.findall(r"`(\w+/[\w/.]+)`", PAGE)
    assert [path for path in paths if not (SOURCE / path).exists() and not (ROOT / path).exists()] == []

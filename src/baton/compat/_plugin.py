"""The pytest plugin: `tvm.testing`'s fixtures, and placeholders, so that one unused import does not sink a file."""

from __future__ import annotations

import os
import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_file_location
from pathlib import Path
from typing import Any, NoReturn

import pytest

from baton.base.errors import UnsupportedError
from baton.compat import install
from baton.compat._aliases import Finder, lacking
from baton.compat._api.testing import targets
from baton.runtime import ndarray

_REFERENCES = "tvm.topi.testing"


class _Placeholder:
    def __init__(self, path: str) -> None:
        self._path = path

    def __getattr__(self, name: str) -> Any:
        if name.startswith(("_", "pytest")):
            raise AttributeError(name)
        return _Placeholder(f"{self._path}.{name}")

    def __call__(self, *args: object, **kwargs: object) -> NoReturn:
        raise UnsupportedError(lacking(self._path))

    def __mro_entries__(self, bases: object) -> tuple[type, ...]:
        return (type("Missing", (), {"__init__": lambda *_, **__: self()}),)

    def __repr__(self) -> str:
        return f"<missing {self._path}>"


class _References:
    """Finds TVM's NumPy references in the checkout that TVM_SOURCE names, so that they stay an independent answer."""

    def find_spec(self, fullname: str, path: object = None, target: object = None) -> ModuleSpec | None:
        file = Path(os.environ.get("TVM_SOURCE", ""), "python", *_REFERENCES.split("."), "__init__.py")
        found = fullname == _REFERENCES and "TVM_SOURCE" in os.environ and file.exists()
        return spec_from_file_location(fullname, file) if found else None


def _stand_in(path: str) -> Any:
    return import_module(path) if path == _REFERENCES else _Placeholder(path)


install()
sys.meta_path.insert(0, _References())
Finder.stand_in = _stand_in


@pytest.fixture
def dev() -> ndarray.Device:
    return ndarray.cpu()


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "gpu: the test also uses a GPU where there is one")
    config.addinivalue_line("markers", "tvm_targets(kind, targets): which targets the test fails on or leaves out")


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    _parametrize_together(metafunc)
    marks = list(metafunc.definition.iter_markers("parametrize"))
    taken = {name.strip() for mark in marks for name in _names(mark)}
    if "target" in metafunc.fixturenames and "target" not in taken and "target" not in metafunc._arg2fixturedefs:
        metafunc.parametrize("target", [name for name, _ in targets.enabled_targets()])


def _names(mark: pytest.Mark) -> list[str]:
    names = mark.args[0] if mark.args else mark.kwargs["argnames"]
    return names.split(",") if isinstance(names, str) else list(names)


def _parametrize_together(metafunc: pytest.Metafunc) -> None:
    """The fixtures from one call of `tvm.testing.parameters` take their values from the same row."""
    tables: dict[Any, dict[str, int]] = {}
    for name, definitions in metafunc._arg2fixturedefs.items():
        if definitions and (column := getattr(definitions[-1].func, "column", None)):
            tables.setdefault(column[0], {})[name] = column[1]
    for table, columns in tables.items():
        rows = [[row[index] for index in columns.values()] for row in table.rows]
        metafunc.parametrize(list(columns), rows, ids=table.ids, indirect=True)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    target = getattr(getattr(item, "callspec", None), "params", {}).get("target")
    if not isinstance(target, str):
        return
    if not targets.device_enabled(target):
        pytest.skip(f"Baton does not run the target {target!r}")
    for mark in item.iter_markers("tvm_targets"):
        if target.split()[0] in mark.args[1] and mark.args[0] == "excluded":
            pytest.skip(f"the test excludes {target!r}")
        elif target.split()[0] in mark.args[1]:
            item.add_marker(pytest.mark.xfail(reason=f"known to fail on {target!r}"))

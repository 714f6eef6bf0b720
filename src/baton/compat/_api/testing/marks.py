"""The fixtures and marks of `tvm.testing`. `pytest -p baton.compat` acts on them."""

import inspect
import platform
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import pytest

uses_gpu = pytest.mark.gpu


def slow(function: Any) -> Any:
    return function


def requirement(feature: str) -> Any:
    """The mark `requires_<feature>`."""
    if feature == "package":
        return lambda *names: pytest.mark.skipif(not all(map(find_spec, names)), reason=f"needs {', '.join(names)}")
    present = feature == "llvm" or (feature == "x86" and platform.machine() == "x86_64")
    return pytest.mark.skipif(not present, reason=f"Baton does not have {feature}")


def parametrize_targets(*targets: Any) -> Any:
    if not targets:
        return parametrize_targets
    if callable(targets[0]):  # A bare decorator: the plugin gives every test that takes `target` all the targets.
        return targets[0]
    return pytest.mark.parametrize("target", targets)


def exclude_targets(*targets: str) -> Any:
    return pytest.mark.tvm_targets("excluded", targets)


def known_failing_targets(*targets: str) -> Any:
    return pytest.mark.tvm_targets("failing", targets)


def _reader() -> Callable[..., Any]:
    def value(*_instance: object, request: pytest.FixtureRequest) -> Any:  # In a class body it is a method.
        return request.param

    return value


def parameter(*values: Any, ids: Iterable[str] | None = None, by_dict: Mapping[str, Any] | None = None) -> Any:
    """A fixture that takes each of the values in turn."""
    if by_dict is not None:
        values, ids = tuple(by_dict.values()), by_dict
    return pytest.fixture(params=values, ids=list(ids) if ids else None, scope="session")(_reader())


@dataclass(eq=False)
class _Table:
    rows: tuple[Any, ...]
    ids: list[str] | None


def parameters(*value_sets: Any, ids: Iterable[str] | None = None) -> list[Any]:
    """A fixture for each column. Together they take each row in turn."""
    table, readers = _Table(value_sets, list(ids) if ids else None), [_reader() for _ in value_sets[0]]
    for index, reader in enumerate(readers):
        vars(reader)["column"] = table, index
    return [pytest.fixture(reader) for reader in readers]


def fixture(func: Any = None, *, cache_return_value: bool = False) -> Any:
    return fixture if func is None else pytest.fixture(func)


def main() -> None:
    """Run the tests of the file that calls this."""
    sys.exit(pytest.main(["-p", "baton.compat", inspect.stack()[1].filename, *sys.argv[1:]]))

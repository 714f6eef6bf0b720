"""The modules under `tvm` and `vta`. Each is a view of some of Baton's.

`tvm.a.b` shows `baton.compat._api.a.b`, and behind it whatever its parent's modules call `b`. So `tvm.relay` shows the
older spellings in `_api.relay`, and then `baton.relay`. A module that `_submodules` lists shows what its parent does.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from difflib import SequenceMatcher, get_close_matches
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, spec_from_file_location
from pkgutil import iter_modules
from types import ModuleType
from typing import Any, ClassVar

from baton.base.errors import UnsupportedError
from baton.compat._submodules import SUBMODULES

_ROOTS = {"tvm": "baton.compat._api", "vta": "baton.vta"}
_BEHIND = {"tvm.autotvm": "baton.autotvm", "tvm.meta_schedule": "baton.meta_schedule", "tvm.relay": "baton.relay"}
_BEHIND |= {"tvm.te": "baton.te", "tvm.topi": "baton.topi", "tvm.driver.tvmc": "baton.tvmc"}
_BEHIND |= {"tvm.auto_scheduler": "baton.auto_scheduler"}
_ABSENT = object()


class MissingName(UnsupportedError, AttributeError):
    pass


class MissingModule(UnsupportedError, ModuleNotFoundError):
    pass


def _member(source: ModuleType, name: str) -> Any:
    value = getattr(source, name, _ABSENT)
    if value is _ABSENT and hasattr(source, "__path__") and find_spec(f"{source.__name__}.{name}"):
        return import_module(f"{source.__name__}.{name}")
    # Many of TVM's packages keep their names in a module of the same name, such as `nn.nn`.
    return source if value is _ABSENT and source.__name__.endswith(f".{name}") else value


def _is_ours(value: object) -> bool:
    return isinstance(value, ModuleType) and value.__name__.startswith("baton.")


class Alias(ModuleType):
    __sources__: Sequence[ModuleType] = ()

    def __getattr__(self, name: str) -> Any:
        if name == "__all__":
            listed = (getattr(source, "__all__", vars(source)) for source in self.__sources__)
            return [key for names in listed for key in names if not key.startswith("_")]
        if name.startswith("__") and name != "__version__":
            raise AttributeError(name)
        path = f"{self.__name__}.{name}"
        for source in self.__sources__:
            if (value := _member(source, name)) is not _ABSENT:
                return import_module(path) if _is_ours(value) else value
        if path in SUBMODULES:
            return import_module(path)
        if Finder.stand_in and not name.lstrip("_").startswith("pytest"):
            return Finder.stand_in(path)
        raise MissingName(lacking(path))

    def __dir__(self) -> list[str]:
        names = {name for source in self.__sources__ for name in vars(source)}
        names.update(
            entry.name for source in self.__sources__ for entry in iter_modules(getattr(source, "__path__", []))
        )
        return sorted(name for name in names if name.isidentifier() and not name.startswith("_"))


def lacking(path: str) -> str:
    """Say that `path` is missing, and name what it may be a slip for, in the last module on the way that exists."""
    parent, _, name = path.rpartition(".")
    while not getattr(sys.modules.get(parent), "__sources__", ()):
        parent, _, name = parent.rpartition(".")
    known = () if parent == "tvm.contrib" and len(name) < 8 else dir(sys.modules[parent])  # cblas, cublas: libraries.
    nearest = [match for match in get_close_matches(name, known) if _is_slip(name, match)]
    return f"Baton has no {path}" + (f"; the nearest that it has is {parent}.{nearest[0]}" if nearest else "")


def _is_slip(name: str, meant: str) -> bool:
    """Whether they differ by one letter, or two that changed places. Further apart, TVM's names mean other things."""
    name, meant = (each.lower().replace("_", "") for each in (name, meant))
    shared = sum(block.size for block in SequenceMatcher(None, name, meant).get_matching_blocks())
    same_numbers = list(filter(str.isdigit, name)) == list(filter(str.isdigit, meant))
    return name == meant or (same_numbers and shared >= max(len(name) - 1, len(meant) - 1, 4))


class Finder:
    stand_in: ClassVar[Callable[[str], Any] | None] = None  # Under pytest, makes what takes a missing name's place.

    def find_spec(self, fullname: str, path: object = None, target: object = None) -> ModuleSpec | None:
        parent, _, name = fullname.rpartition(".")
        if fullname in _ROOTS:
            sources = [import_module(_ROOTS[fullname])]
        elif isinstance(above := sys.modules.get(parent), Alias):
            if name == "__main__":  # `python -m` wants code to run, which an alias does not have.
                real = find_spec(f"{above.__sources__[0].__name__}.__main__")
                return real and spec_from_file_location(fullname, real.origin)
            members = [_member(source, name) for source in above.__sources__]
            members += above.__sources__ if fullname in SUBMODULES else []
            members += [import_module(_BEHIND[fullname])] if fullname in _BEHIND else []
            sources = list(dict.fromkeys(filter(_is_ours, members)))
        else:
            return None
        if not sources and not Finder.stand_in:
            raise MissingModule(lacking(fullname))
        return ModuleSpec(fullname, self, loader_state=sources, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        alias = Alias(spec.name, spec.loader_state[0].__doc__ if spec.loader_state else None)
        alias.__sources__ = spec.loader_state
        alias.__file__ = spec.loader_state[0].__file__ if spec.loader_state else None  # Scripts print it.
        return alias

    def exec_module(self, module: ModuleType) -> None:
        """An alias has no code of its own."""

"""Which executor and runtime `relay.build` is asked for."""

from collections.abc import Mapping
from typing import Any, ClassVar

from baton.errors import UnsupportedError


class _Choice:
    _names: ClassVar[tuple[str, ...]]

    def __init__(self, name: str, options: Mapping[str, Any] | None = None) -> None:
        if name not in self._names:
            kind = type(self).__name__.lower()
            raise UnsupportedError(f"Baton has no {kind} named {name!r}; it has {', '.join(self._names)}")
        self.name, self._options = name, dict(options or {})

    @classmethod
    def list_registered(cls) -> list[str]:
        return list(cls._names)

    def __contains__(self, name: str) -> bool:
        return name in self._options

    def __getitem__(self, name: str) -> Any:
        return self._options[name]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r}, {self._options})"


class Executor(_Choice):
    _names = ("graph",)


class Runtime(_Choice):
    _names = ("cpp",)

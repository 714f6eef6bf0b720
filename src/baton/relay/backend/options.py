"""Which executor and runtime `relay.build` is asked for."""

from collections.abc import Mapping
from typing import Any, ClassVar

from baton.base.errors import ArgumentError, UnsupportedError

_FLAG, _NUMBER, _TEXT = "runtime.BoxBool", "runtime.BoxInt", "runtime.String"  # TVM's names for the types.
_DEFAULTS = {"aot": {"link-params": True}, "graph": {"link-params": False}}


class _Choice:
    _kinds: ClassVar[Mapping[str, Mapping[str, str]]]  # Each one's options, and their types.

    def __init__(self, name: str, options: Mapping[str, Any] | None = None) -> None:
        known = self.list_registered_options(name)
        self.name, self._options = name, dict(options or {})
        if name in ("aot", "crt"):  # No option of the others has an effect.
            for option, value in self._options.items():
                _check(name, option, value, known)

    @classmethod
    def list_registered(cls) -> list[str]:
        return list(cls._kinds)

    @classmethod
    def list_registered_options(cls, name: str) -> dict[str, str]:
        if name not in cls._kinds:
            raise UnsupportedError(
                f"Baton has no {cls.__name__.lower()} named {name!r}; it has {', '.join(cls._kinds)}"
            )
        return dict(cls._kinds[name])

    @property
    def _settled(self) -> dict[str, Any]:
        return _DEFAULTS.get(self.name, {}) | self._options

    def get(self, name: str, default: Any = None) -> Any:
        return self._settled.get(name, default)

    def __contains__(self, name: str) -> bool:
        return name in self._settled

    def __getitem__(self, name: str) -> Any:
        return self._settled[name]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Choice) and (self.name, self._settled) == (other.name, other._settled)

    def __hash__(self) -> int:
        return hash(self.name)

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r}, {self._options})"


def _check(owner: str, option: str, value: Any, known: Mapping[str, str]) -> None:
    if option not in known:
        raise ArgumentError(f"{owner!r} has no option {option!r}; it has {', '.join(known)}")
    is_valid, wanted = {
        _FLAG: (value in (False, True), "True or False"),
        _NUMBER: (isinstance(value, int) and value > 0 and value.bit_count() == 1, "a power of two"),
        _TEXT: (value in ("c", "packed"), '"c" or "packed"'),
    }[known[option]]
    if not is_valid:
        raise ArgumentError(f"the option {option!r} is {value!r}, and must be {wanted}")


class Executor(_Choice):
    _kinds: ClassVar = {
        "graph": {"link-params": _FLAG},
        "aot": {
            "link-params": _FLAG,
            "unpacked-api": _FLAG,
            "interface-api": _TEXT,
            "workspace-byte-alignment": _NUMBER,
            "constant-byte-alignment": _NUMBER,
        },
    }


class Runtime(_Choice):
    _kinds: ClassVar = {"cpp": {"system-lib": _FLAG}, "crt": {"system-lib": _FLAG}}

"""Targets as Relay programs write them."""

from __future__ import annotations

import json
import shlex
from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from baton.base import target as machines
from baton.base.errors import ArgumentError, BatonError, UnsupportedError
from baton.runtime.ndarray import CPU
from baton.te.ignored import warn_ignored

_DECISIVE = ("mtriple", "mcpu", "mattr")  # The other options chose among TVM's schedules and libraries.
_OLDER = {"target": "mtriple"}


@dataclass(frozen=True)
class TargetKind:
    name: str


class Target:
    """Any target can be described, so that programs can ask about it. Only `llvm` and `c` can be compiled for."""

    def __init__(self, target: str | Mapping[str, Any] | Target, host: str | Target | None = None) -> None:
        options = _options(target)
        kind, host = options.pop("kind", ""), options.pop("host", host)
        self.kind: TargetKind = TargetKind(kind)
        self.attrs: dict[str, Any] = {_OLDER.get(name, name): value for name, value in options.items()}
        for name in self.attrs.keys() & {"mattr", "libs", "keys"}:
            self.attrs[name] = self.attrs[name].split(",") if isinstance(self.attrs[name], str) else self.attrs[name]
        self.host: Target | None = Target(host) if host else getattr(target, "host", None)

    @staticmethod
    def current(allow_none: bool = True) -> Target | None:
        if not _entered.get() and not allow_none:
            raise UnsupportedError("there is no current target; enter one with `with Target(...)`")
        return (None, *_entered.get())[-1]

    @property
    def device_name(self) -> str:
        return str(self.attrs.get("device", ""))

    @property
    def keys(self) -> list[str]:
        default = [*filter(None, [self.device_name]), "cpu" if self.kind.name in ("llvm", "c") else self.kind.name]
        return list(self.attrs.get("keys", default))

    @property
    def libs(self) -> list[str]:
        return list(self.attrs.get("libs", ()))

    @property
    def mattr(self) -> list[str]:
        return list(self.attrs.get("mattr", ()))

    @property
    def mcpu(self) -> str:
        return str(self.attrs.get("mcpu", ""))

    @property
    def model(self) -> str:
        return str(self.attrs.get("model", "unknown"))

    def export(self) -> dict[str, Any]:
        """What `Target` makes this one from."""
        return {"kind": self.kind.name, **self.attrs} | ({"host": self.host.export()} if self.host else {})

    def get_target_device_type(self) -> int:
        resolve(self)  # Refuses any other device.
        return CPU

    @staticmethod
    def canon_target_and_host(target: Any, target_host: Any = None) -> tuple[Target, Target | None]:
        joined = describe(target).with_host(target_host)
        return joined, joined.host

    check_and_update_host_consist = canon_target_and_host

    def with_host(self, host: str | Target | None = None) -> Target:
        return Target(self, host)

    def __enter__(self) -> Target:
        _entered.set((*_entered.get(), self))
        return self

    def __exit__(self, *_: object) -> None:
        _entered.set(_entered.get()[:-1])

    def __repr__(self) -> str:
        return shlex.join([self.kind.name, *(_flag(name, value) for name, value in self.attrs.items())])


_entered: ContextVar[tuple[Target, ...]] = ContextVar("targets", default=())


def _options(target: Any) -> dict[str, Any]:
    if isinstance(target, Mapping):
        return dict(target)
    if not isinstance(target, str | Target):
        raise ArgumentError(f'a target is a string such as "llvm", a dict or a Target, not {type(target).__name__}')
    try:
        if str(target).lstrip().startswith("{"):
            return dict(json.loads(str(target)))
        kind, *flags = shlex.split(str(target)) or [""]
    except ValueError as error:
        raise BatonError(f"the target {target!r} cannot be read: {error}") from error
    return {name.lstrip("-"): value or True for name, _, value in (f.partition("=") for f in flags)} | {"kind": kind}


def _flag(name: str, value: Any) -> str:
    return f"-{name}" if value is True else f"-{name}={','.join(value) if isinstance(value, list | tuple) else value}"


def describe(target: Any) -> Target:
    """One target from a string, a `Target`, a list of one, or a dict from device to target. None is the current one."""
    if isinstance(target, list | tuple) or (isinstance(target, Mapping) and "kind" not in target):
        listed = list(map(describe, target.values() if isinstance(target, Mapping) else target))
        return next((each for each in listed if each.kind.name != "llvm"), listed[0] if listed else Target("llvm"))
    return Target(target or Target.current() or "llvm")


def check_host(target: Any, target_host: Any) -> None:
    """The host has no effect, so parameters that land in its place would be lost without a word."""
    if isinstance(target_host, Mapping) and target_host and "kind" not in target_host:
        raise ArgumentError("the third argument is target_host; give the parameters by keyword, as params=...")
    if not backend_of(described := describe(target)) and (host := target_host or described.host):
        asked, used = describe(host).attrs, described.attrs
        differs = {f"the host's -{name}": asked.get(name) not in (None, used.get(name)) for name in _DECISIVE}
        warn_ignored("all the code is compiled for the target, so give it there", **differs)


def resolve(target: Any) -> machines.Target:
    return machines.parse(as_string(target))


def backend_of(target: Any) -> str:
    """`ext_dev -device=NAME` is the host together with the back end of that name."""
    described = describe(target)
    return described.device_name if described.kind.name == "ext_dev" else ""


def for_bytecode(target: Any) -> Any:
    """The VM runs in this process, where C has no advantage, so for the target "c" it gets this machine's own code."""
    return "llvm" if resolve(target).scalar else target


def as_string(target: Any) -> str:
    """The target as `baton.compile` takes it."""
    described = describe(target)
    if backend_of(described):
        described = described.host or Target("llvm")
    if described.kind.name not in ("llvm", "stackvm", "c"):
        raise UnsupportedError(f"Baton does not compile for the target {described.kind.name!r}; use 'llvm' or 'c'")
    flags = (_flag(name, value) for name, value in described.attrs.items() if name in _DECISIVE)
    return shlex.join(["c" if described.kind.name == "c" else "llvm", *flags])

"""Functions whose body depends on the current target, as an operator's strategy or schedule may."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial, update_wrapper
from typing import Any

from baton.base.errors import BatonError
from baton.te.targets import Target

_named: dict[str, GenericFunc] = {}


class GenericFunc:
    """A call goes to what is registered for the first of the current target's keys, and otherwise to the default."""

    def __init__(self, fdefault: Callable[..., Any] | None = None) -> None:
        self.dispatch_dict: dict[str, Callable[..., Any]] = {}
        self.fdefault: Callable[..., Any] | None = None
        if fdefault:
            self.set_default(fdefault)

    def set_default(self, func: Callable[..., Any], allow_override: bool = False) -> GenericFunc:
        if self.fdefault and not allow_override:
            raise BatonError("the function already has a default; pass allow_override=True to replace it")
        self.fdefault = func
        update_wrapper(self, func, updated=())
        return self

    def register(self, key: str | Iterable[str], func: Callable[..., Any] | None = None, override: bool = False) -> Any:
        """Without `func`, this is a decorator."""
        if func is None:
            return partial(self.register, key, override=override)
        keys = [key] if isinstance(key, str) else list(key)
        if not override and (taken := self.dispatch_dict.keys() & keys):
            raise BatonError(f"a function is already registered for {min(taken)!r}; pass override=True to replace it")
        self.dispatch_dict.update(dict.fromkeys(keys, func))
        return func

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        target = Target.current()
        registered = filter(None, map(self.dispatch_dict.get, target.keys if target else ()))
        if (function := next(registered, self.fdefault)) is None:
            raise BatonError(f"the function has no default, and nothing is registered for the target {target}")
        return function(*args, **kwargs)


def get_native_generic_func(name: str) -> GenericFunc:
    """The one that the whole process shares under `name`."""
    return _named.setdefault(name, GenericFunc())


def override_native_generic_func(func_name: str) -> Callable[[Callable[..., Any]], GenericFunc]:
    """A decorator that makes a function the default of the generic function `func_name`."""
    return partial(get_native_generic_func(func_name).set_default, allow_override=True)

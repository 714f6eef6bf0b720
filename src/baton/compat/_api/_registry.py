"""Functions by global name."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

from baton.base.errors import BatonError
from baton.compat._api.contrib import cblas
from baton.runtime.registry import global_functions as _functions

_functions["tir.schedule.IsSpatialPrimFunc"] = lambda func: import_module("baton.meta_schedule").is_spatial(func)
_functions["tvm.contrib.cblas.matmul"] = _functions["tvm.contrib.cblas.batch_matmul"] = cblas.multiply


class _RegistryError(BatonError, ValueError):
    pass


def register_func(func_name: Any, f: Callable[..., Any] | None = None, override: bool = False) -> Any:
    """Without `f` this is a decorator, and without a name it takes the function's own."""
    if callable(func_name):
        return register_func(func_name.__name__, func_name)
    if f is None:
        return lambda function: register_func(func_name, function, override)
    if func_name in _functions and not override:
        raise _RegistryError(f"a function is already registered as {func_name!r}; pass override=True to replace it")
    _functions[func_name] = f
    return f


def get_global_func(name: str, allow_missing: bool = False) -> Callable[..., Any] | None:
    if name not in _functions and not allow_missing:
        raise _RegistryError(f"no function is registered as {name!r}; Baton does not have TVM's built-in ones")
    return _functions.get(name)


def list_global_func_names() -> list[str]:
    return list(_functions)


def remove_global_func(name: str) -> None:
    _functions.pop(name, None)

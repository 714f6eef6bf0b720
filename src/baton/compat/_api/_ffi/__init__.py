"""`tvm._ffi`."""

from baton.compat._api import _registry as registry
from baton.compat._api import error as base
from baton.compat._api._registry import get_global_func, register_func

"""`tvm.testing`. Its fixtures and marks load pytest, so they are imported when they are first asked for."""

import sys
from importlib import import_module
from typing import Any

from baton.compat._api.testing.targets import assert_allclose, device_enabled, enabled_targets

utils = sys.modules[__name__]


def __getattr__(name: str) -> Any:
    if name.startswith("_"):
        raise AttributeError(name)
    marks = import_module(f"{__name__}.marks")
    return marks.requirement(name.removeprefix("requires_")) if name.startswith("requires_") else getattr(marks, name)

"""The parameters that were bound when a model was built. Programs give them again, which is harmless if they agree."""

from collections.abc import Container, Mapping
from typing import Any

import numpy as np
import xxhash

from baton.base.errors import InputError
from baton.ir import Constant, IRModule
from baton.runtime.storage import Compiled
from baton.te.ignored import warn_ignored


def digests(module: IRModule, params: Mapping[str, Any] | None) -> dict[str, str]:
    """Of those `params` that `main` takes."""
    names = {param.name_hint for param in module["main"].params} if params and "main" in module else set()
    return {name: _digest(value) for name, value in (params or {}).items() if name in names}


def check_given(compiled: Compiled, inputs: Container[str], given: Mapping[str, Any]) -> None:
    """Refuse a new value for a bound parameter. Of one that was bound before the build, not even the name is known."""
    for name, value in given.items():
        if name in compiled.frozen and _digest(value) != compiled.frozen[name]:
            raise InputError(
                f"{name!r} was bound to another value when the model was built; "
                "build it again, or leave it out of `params` so that it stays an input"
            )
    warn_ignored(
        "the model has no such input, and a parameter that was bound before the build keeps the value it had then",
        **{repr(name): name not in inputs and name not in compiled.frozen for name in given},
    )


def _digest(value: Any) -> str:
    array = np.asarray(value.value if isinstance(value, Constant) else value)
    if array.dtype.hasobject:  # An expression, which no array equals.
        return ""
    return f"{array.dtype.name}{list(array.shape)}:{xxhash.xxh3_128_hexdigest(array.ravel().view(np.uint8).data)}"

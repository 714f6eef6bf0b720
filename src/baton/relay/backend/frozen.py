"""The parameters that were bound when a model was built. Programs give them again, which is harmless if they agree."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xxhash

from baton.base.errors import InputError
from baton.ir import Constant, IRModule
from baton.runtime.storage import Compiled


def digests(module: IRModule, params: Mapping[str, Any] | None) -> dict[str, str]:
    """Of those `params` that `main` takes."""
    names = {param.name_hint for param in module["main"].params} if params and "main" in module else set()
    return {name: _digest(value) for name, value in (params or {}).items() if name in names}


def refuse_changes(compiled: Compiled, given: Mapping[str, Any]) -> None:
    for name, value in given.items():
        if name in compiled.frozen and _digest(value) != compiled.frozen[name]:
            raise InputError(
                f"{name!r} was bound to another value when the model was built; "
                "build it again, or leave it out of `params` so that it stays an input"
            )


def _digest(value: Any) -> str:
    array = np.asarray(value.value if isinstance(value, Constant) else value)
    if array.dtype.hasobject:  # An expression, which no array equals.
        return ""
    return f"{array.dtype.name}{list(array.shape)}:{xxhash.xxh3_128_hexdigest(array.ravel().view(np.uint8).data)}"

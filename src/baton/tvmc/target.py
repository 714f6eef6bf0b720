"""`tvmc`'s targets, which may name a library of kernels before the host."""

import re
from collections.abc import Mapping
from typing import Any

from baton.base.errors import UnsupportedError
from baton.te.targets import Target, describe

_BETWEEN_TARGETS = re.compile(r",\s*(?=(?:c|llvm|cmsis-nn)(?:[\s,]|$))")  # Other commas are within an option.
_CMSIS, _USUAL_CORE = "cmsis-nn", "cortex-m4"


def resolve(target: Any, options: Mapping[str, Mapping[str, Any]] | None = None) -> Target:
    """One target, with the `options` for its kind. `cmsis-nn,c` is C with Baton's own Cortex-M kernels."""
    *libraries, host = (
        Target(each.export() | dict((options or {}).get(each.kind.name, {})))
        for each in map(describe, _BETWEEN_TARGETS.split(target) if isinstance(target, str) else [target])
    )
    for library in libraries:
        if (library.kind.name, host.kind.name) != (_CMSIS, "c"):
            asked = f"{library.kind.name},{host.kind.name}"
            raise UnsupportedError(f"the only composite target is '{_CMSIS},c', and this is {asked!r}")
        core = {name: value for name, value in library.attrs.items() if name in ("mcpu", "mattr")}
        host = Target({"mcpu": _USUAL_CORE} | host.export() | core)
    return host

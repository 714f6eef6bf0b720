"""`tvm.relay.op.contrib.cmsisnn`."""

from collections.abc import Mapping
from typing import Any

from baton.ir import IRModule
from baton.relay.backend.preparation import prepare


def partition_for_cmsisnn(
    mod: IRModule, params: Mapping[str, Any] | None = None, mod_name: str = "default", **opts: Any
) -> IRModule:
    """Only binds the parameters: the target's `-mcpu` brings Baton's own Cortex-M kernels to every layer."""
    return prepare(mod, params)

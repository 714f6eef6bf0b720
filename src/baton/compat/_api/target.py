"""`tvm.target`."""

import llvmlite.binding as _llvm

from baton.relay.backend.targets import Target, TargetKind
from baton.runtime.ndarray import Device as _Device

create = Target


def current_target(allow_none: bool = True) -> Target | None:
    return Target.current(allow_none)


def arm_cpu(model: str = "unknown", options: str | None = None) -> Target:
    return Target(f"llvm -device=arm_cpu -model={model} {options or ''}")


class VirtualDevice:
    """Where a value is kept and computed. Annotations record it; everything runs on the CPU."""

    def __init__(self, device: _Device | None = None, target: Target | None = None, memory_scope: str = "") -> None:
        self.device, self.target, self.memory_scope = device or _Device(), target, memory_scope

    def __str__(self) -> str:
        return str(self.device)


class codegen:
    @staticmethod
    def llvm_version_major(allow_none: bool = False) -> int:
        return int(_llvm.llvm_version_info[0])

"""`tvm.target`."""

from dataclasses import dataclass
from typing import Any

import llvmlite.binding as _llvm

from baton.compat._api._boards import arm_cpu, micro, rasp, stm32
from baton.relay.backend.generic_functions import GenericFunc, get_native_generic_func, override_native_generic_func
from baton.runtime.ndarray import Device as _Device
from baton.te.targets import Target, TargetKind

create, generic_func = Target, GenericFunc


def current_target(allow_none: bool = True) -> Target | None:
    return Target.current(allow_none)


def vta(model: str = "unknown", options: str | None = None) -> Target:
    return Target(f"ext_dev -device=vta -keys=vta,cpu -model={model} {options or ''}")


def cuda(model: str = "unknown", arch: str | None = None, options: str | None = None) -> Target:
    return Target(f"cuda -model={model} {f'-arch={arch}' if arch else ''} {options or ''}")


@dataclass(frozen=True)
class CompilationConfig:
    primitive_targets: list[Target]
    host_target: Target


def make_compilation_config(ctxt: object, target: Any, target_host: Any = None) -> CompilationConfig:
    listed = target if isinstance(target, list | tuple) else [target]
    listed = list(target.values()) if isinstance(target, dict) and "kind" not in target else listed
    primitive = [Target(each) for each in listed]
    return CompilationConfig(primitive, Target(target_host or primitive[0].host or "llvm"))


class VirtualDevice:
    """Where a value is kept and computed. Annotations record it; everything runs on the CPU."""

    def __init__(self, device: _Device | None = None, target: Target | None = None, memory_scope: str = "") -> None:
        self.device, self.target, self.memory_scope = device or _Device(), target, memory_scope

    @property
    def device_type_int(self) -> int:
        return self.device.device_type

    def __str__(self) -> str:
        return str(self.device)


class codegen:
    @staticmethod
    def llvm_version_major(allow_none: bool = False) -> int:
        return int(_llvm.llvm_version_info[0])

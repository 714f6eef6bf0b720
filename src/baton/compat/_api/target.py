"""`tvm.target`."""

import llvmlite.binding as _llvm

from baton.relay.backend.targets import Target, TargetKind

create = Target


def current_target(allow_none: bool = True) -> Target | None:
    return Target.current(allow_none)


def arm_cpu(model: str = "unknown", options: str | None = None) -> Target:
    return Target(f"llvm -device=arm_cpu -model={model} {options or ''}")


class codegen:
    @staticmethod
    def llvm_version_major(allow_none: bool = False) -> int:
        return int(_llvm.llvm_version_info[0])

"""Placing a program on devices, of which Baton has one."""

from typing import Any

from baton import ir
from baton.base.errors import UnsupportedError
from baton.ir import Call, Expr, Function
from baton.ops.annotation import DeviceCopy, OnDevice
from baton.relay.transform.manager import Pass, on_module

__all__ = ["PlanDevices"]


@ir.rule(OnDevice, DeviceCopy)
def _drop_mark(call: Call) -> Expr:
    """on_device(x), device_copy(x) -> x"""
    return call.args[0]


def PlanDevices(config: Any = None) -> Pass:
    """Put everything on the CPU, which leaves no use for `on_device` and `device_copy`."""
    for target in getattr(config, "primitive_targets", ()):
        if "cpu" not in target.keys:
            raise UnsupportedError(f"Baton plans for the CPU only, and not for the target {target.kind.name!r}")

    def unmarked(function: Function) -> Function:
        return function.with_body(ir.rewrite(function.body, ir.Rules(_drop_mark)))

    return on_module("PlanDevices", 0, lambda mod: mod.map_functions(unmarked))

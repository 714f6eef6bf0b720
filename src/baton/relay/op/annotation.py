"""Operators that mark a value for later passes."""

from collections.abc import Callable, Sequence
from typing import Any

from baton.ir import Expr, Function
from baton.ops import annotation
from baton.relay.op._building import builder
from baton.runtime.ndarray import Device

__all__ = [
    "bitpack_end",
    "bitpack_start",
    "cast_hint",
    "checkpoint",
    "compiler_begin",
    "compiler_end",
    "debug",
    "device_copy",
    "function_on_device",
    "on_device",
    "stop_fusion",
]

stop_fusion = builder("annotation.stop_fusion")
checkpoint = builder("annotation.checkpoint")
compiler_begin = builder("annotation.compiler_begin")
compiler_end = builder("annotation.compiler_end")
cast_hint = builder("annotation.cast_hint")
bitpack_start = builder("annotation.bitpack_start")
bitpack_end = builder("annotation.bitpack_end")


def _name(device: Any) -> str:
    return str(Device() if device in ("cpu", "llvm") else device)


def on_device(body: Expr, device: Any, constrain_result: bool = False, constrain_body: bool = True) -> Expr:
    """Say where `body` is to be computed. Baton keeps the mark, and computes everything on the CPU."""
    return annotation.OnDevice(_name(device), constrain_result, constrain_body)(body)


def function_on_device(function: Function, param_devices: Sequence[Any], result_device: Any) -> Function:
    """Say where a function's parameters and result are kept."""
    devices = {"param_virtual_devices": tuple(map(_name, param_devices)), "result_virtual_device": _name(result_device)}
    return function.with_attrs(devices)


def device_copy(data: Expr, src_device: Any, dst_device: Any) -> Expr:
    return annotation.DeviceCopy(_name(src_device), _name(dst_device))(data)


def debug(expr: Expr, debug_func: Callable[[Any], object] | None = None) -> Expr:
    """`expr` itself. The "debug" executor calls `debug_func` with its value; compiled code does not."""
    if debug_func is None:
        return annotation.Debug()(expr)
    name = f"callback_{id(debug_func):x}"
    annotation.Debug.callbacks[name] = debug_func
    return annotation.Debug(name)(expr)

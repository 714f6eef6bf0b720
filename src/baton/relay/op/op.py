"""Looking operators up, and registering things for them."""

from collections.abc import Callable
from typing import Any

import baton.ops as _ops  # noqa: F401  Registers the operators.
from baton.base.errors import ArgumentError, UnsupportedError
from baton.ir import Fusion as OpPattern
from baton.ir import Op
from baton.relay.op.declared import DeclaredOp, register
from baton.relay.op.strategy import COMPUTE, SCHEDULE, STRATEGY, OpStrategy
from baton.topi.generic import default_schedule
from baton.transforms.autodiff.trace import REGISTERED

__all__ = [
    "Op",
    "OpPattern",
    "OpStrategy",
    "get",
    "register",
    "register_alter_op_layout",
    "register_broadcast_schedule",
    "register_compute",
    "register_convert_op_layout",
    "register_fake_quantization_to_integer",
    "register_gradient",
    "register_infer_correct_layout",
    "register_injective_schedule",
    "register_legalize",
    "register_mixed_precision_conversion",
    "register_op_attr",
    "register_optional_fake_quantization_to_integer",
    "register_pattern",
    "register_reduce_schedule",
    "register_schedule",
    "register_stateful",
    "register_strategy",
]

get = Op.get


def register_op_attr(op_name: str, attr_key: str, value: Any = None, level: int = 10) -> Any:
    """Store `value` for passes to find. Without `value`, this is a decorator."""

    def store(given: Any) -> Any:
        get(op_name).set_attr(attr_key, given, level)
        return given

    return store if value is None else store(value)


Hook = Callable[..., Any] | None


def _register_hook(op_name: str, attr_key: str, hook: Hook, level: int) -> Any:
    if hook is not None and not callable(hook):
        raise ArgumentError(f"what is registered for {op_name} must be a function, not {hook!r}")
    return register_op_attr(op_name, attr_key, hook, level)


def register_pattern(op_name: str, pattern: int, level: int = 10) -> Any:
    return register_op_attr(op_name, "TOpPattern", pattern, level)


def _register_kernel(op_name: str, attr_key: str, value: Hook, level: int) -> Any:
    if not isinstance(get(op_name), DeclaredOp):
        raise UnsupportedError(f"{op_name} has its own kernel; declare an operator with `register`, and legalize to it")
    return _register_hook(op_name, attr_key, value, level)


def register_compute(op_name: str, compute: Hook = None, level: int = 10) -> Any:
    """`compute(attrs, inputs, out_type)` gives the results as `te` tensors. With no type rule, `out_type` is None."""
    return _register_kernel(op_name, COMPUTE, compute, level)


def register_schedule(op_name: str, schedule: Hook = None, level: int = 10) -> Any:
    """`schedule(attrs, outs, target)` gives the schedule of the operator's compute."""
    return _register_kernel(op_name, SCHEDULE, schedule, level)


def register_strategy(op_name: str, fstrategy: Hook = None, level: int = 10) -> Any:
    """`fstrategy(attrs, inputs, out_type, target)` gives an `OpStrategy`."""
    return _register_kernel(op_name, STRATEGY, fstrategy, level)


def register_injective_schedule(op_name: str, level: int = 10) -> Any:
    """Choose the generic schedule, which is also what an operator without one gets."""
    return register_schedule(op_name, lambda attrs, outs, target: default_schedule(outs), level)


register_broadcast_schedule = register_reduce_schedule = register_injective_schedule


def register_stateful(op_name: str, stateful: bool, level: int = 10) -> Any:
    return register_op_attr(op_name, "TOpIsStateful", stateful, level)


def register_gradient(op_name: str, fgradient: Hook = None, level: int = 10) -> Any:
    """`fgradient(call, grad)` gives a list with the gradient of each input. It takes the place of Baton's own."""
    return _register_hook(op_name, REGISTERED, fgradient, level)


def register_legalize(op_name: str, legal_op: Hook = None, level: int = 10) -> Any:
    return _register_hook(op_name, "FTVMLegalize", legal_op, level)


def register_alter_op_layout(op_name: str, alter_layout: Hook = None, level: int = 10) -> Any:
    return _register_hook(op_name, "FTVMAlterOpLayout", alter_layout, level)


def register_convert_op_layout(op_name: str, convert_layout: Hook = None, level: int = 10) -> Any:
    return _register_hook(op_name, "FTVMConvertOpLayout", convert_layout, level)


def register_infer_correct_layout(op_name: str, infer_layout: Hook = None, level: int = 10) -> Any:
    return _register_hook(op_name, "FInferCorrectLayout", infer_layout, level)


def register_fake_quantization_to_integer(op_name: str, func: Hook = None, level: int = 10) -> Any:
    """`func(call, type_map)` gets a call whose arguments are integers, and returns `[expression, affine type]`."""
    return _register_hook(op_name, "FTVMFakeQuantizationToInteger", func, level)


def register_optional_fake_quantization_to_integer(op_name: str, func: Hook = None, level: int = 10) -> Any:
    return _register_hook(op_name, "FTVMOptionalFakeQuantizationToInteger", func, level)


def register_mixed_precision_conversion(op_name: str, func: Hook = None, level: int = 10) -> Any:
    return _register_hook(op_name, "FTVMMixedPrecisionConversionType", func, level)

"""Looking operators up, and registering things for them."""

from collections.abc import Callable
from typing import Any

import baton.ops as _ops  # noqa: F401  Registers the operators.
from baton.autodiff.trace import REGISTERED
from baton.ir import Fusion as OpPattern
from baton.ir import Op
from baton.relay.op.declared import register

__all__ = [
    "Op",
    "OpPattern",
    "get",
    "register",
    "register_alter_op_layout",
    "register_convert_op_layout",
    "register_fake_quantization_to_integer",
    "register_gradient",
    "register_infer_correct_layout",
    "register_legalize",
    "register_mixed_precision_conversion",
    "register_op_attr",
    "register_optional_fake_quantization_to_integer",
    "register_pattern",
    "register_stateful",
]

get = Op.get


def register_op_attr(op_name: str, attr_key: str, value: Any = None, level: int = 10) -> Any:
    """Store `value` for passes to find. Without `value`, this is a decorator."""

    def store(given: Any) -> Any:
        get(op_name).set_attr(attr_key, given, level)
        return given

    return store if value is None else store(value)


Hook = Callable[..., Any] | None


def register_pattern(op_name: str, pattern: int, level: int = 10) -> Any:
    return register_op_attr(op_name, "TOpPattern", pattern, level)


def register_stateful(op_name: str, stateful: bool, level: int = 10) -> Any:
    return register_op_attr(op_name, "TOpIsStateful", stateful, level)


def register_gradient(op_name: str, fgradient: Hook = None, level: int = 10) -> Any:
    """`fgradient(call, grad)` gives a list with the gradient of each input. It takes the place of Baton's own."""
    return register_op_attr(op_name, REGISTERED, fgradient, level)


def register_legalize(op_name: str, legal_op: Hook = None, level: int = 10) -> Any:
    return register_op_attr(op_name, "FTVMLegalize", legal_op, level)


def register_alter_op_layout(op_name: str, alter_layout: Hook = None, level: int = 10) -> Any:
    return register_op_attr(op_name, "FTVMAlterOpLayout", alter_layout, level)


def register_convert_op_layout(op_name: str, convert_layout: Hook = None, level: int = 10) -> Any:
    return register_op_attr(op_name, "FTVMConvertOpLayout", convert_layout, level)


def register_infer_correct_layout(op_name: str, infer_layout: Hook = None, level: int = 10) -> Any:
    return register_op_attr(op_name, "FInferCorrectLayout", infer_layout, level)


def register_fake_quantization_to_integer(op_name: str, func: Hook = None, level: int = 10) -> Any:
    """`func(call, type_map)` gets a call whose arguments are integers, and returns `[expression, affine type]`."""
    return register_op_attr(op_name, "FTVMFakeQuantizationToInteger", func, level)


def register_optional_fake_quantization_to_integer(op_name: str, func: Hook = None, level: int = 10) -> Any:
    return register_op_attr(op_name, "FTVMOptionalFakeQuantizationToInteger", func, level)


def register_mixed_precision_conversion(op_name: str, func: Hook = None, level: int = 10) -> Any:
    return register_op_attr(op_name, "FTVMMixedPrecisionConversionType", func, level)

"""Making a function's parameters constants."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from baton import ir
from baton.base.errors import ArgumentError, BatonError, InputError
from baton.ir import Expr, Function, IRModule, TensorType, Type, Var
from baton.relay.expr import bind
from baton.runtime.artifact import TensorSpec
from baton.runtime.inputs import checked


def bind_params_by_name(func: Function, params: Mapping[str, Any]) -> Function:
    """`func` with the named parameters made constants. Names that it lacks are passed over.

    A value keeps its own shape and element type, as in TVM, if the function is then well typed and gives the type that
    it gave before. Otherwise it is converted to its parameter's element type, and must have its shape.
    """
    if not isinstance(func, Function):
        raise ArgumentError(f'parameters are bound in a function, such as mod["main"], not in {type(func).__name__}')
    if not isinstance(params, Mapping) or not all(isinstance(name, str) for name in params):
        raise ArgumentError("params must be a dict from names, which are strings, to arrays")
    names = [param.name_hint for param in func.params]
    if twice := [name for name in params if names.count(name) > 1]:
        raise InputError(f"several parameters are named {twice[0]!r}, so a value cannot be bound by that name")
    values = {param: params[param.name_hint] for param in func.params if param.name_hint in params}
    bound: Function = _as_they_are(func, values) or bind(func, {p: _converted(p, v) for p, v in values.items()})
    return bound


def _as_they_are(func: Function, values: Mapping[Var, Any]) -> Function | None:
    """None if that is not safe, or if no value differs from its parameter."""
    if all(_agrees(param.type_annotation, value) for param, value in values.items()):
        return None
    try:
        bound: Function = bind(func, {p: v if isinstance(v, Expr) else _constant(v) for p, v in values.items()})
    except BatonError:
        return None
    result = _result_type(bound)
    return bound if result is not None and _result_type(func) in (None, result) else None


def _constant(value: Any) -> Expr:
    """`const` narrows 64-bit numbers, which is right for Python's and would lose some of an array's."""
    return ir.const(value, getattr(value, "dtype", None))


def _agrees(declared: Type | None, value: Any) -> bool:
    if isinstance(value, Expr) or not isinstance(declared, TensorType):
        return True
    return (getattr(value, "shape", None), str(getattr(value, "dtype", ""))) == (declared.shape, declared.dtype)


def _result_type(func: Function) -> Type | None:
    try:
        result: Type = ir.infer_types(IRModule({"main": func}))["main"].ret_type
    except BatonError:
        return None
    return result


def _converted(param: Var, value: Any) -> Expr:
    if isinstance(value, Expr):
        return value
    if isinstance(type_ := param.type_annotation, TensorType):
        value = checked(TensorSpec(param.name_hint, type_.shape, type_.dtype), value)
    elif np.asarray(value).dtype.kind in "OUS":
        raise InputError(f"parameter {param.name_hint!r} needs an array of numbers, not {type(value).__name__}")
    return ir.Constant(np.array(value))

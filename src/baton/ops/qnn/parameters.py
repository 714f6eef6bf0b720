"""Scales and zero points: each is one number for a whole tensor, or a vector with one for each channel."""

from collections.abc import Collection

import numpy as np

from baton.base import dims, dtypes
from baton.base.dims import Size, stretches
from baton.base.dtypes import BYTES, Array
from baton.base.errors import OpError
from baton.ir import Constant, Expr, TensorType
from baton.ops.base import as_type, axis_of
from baton.ops.shape import along, reshape

QUANTIZED = (*BYTES, "int16", "uint16", "int32")


def require_dtype(name: str, dtype: str, accepted: Collection[str] = QUANTIZED) -> None:
    if dtype not in accepted:
        raise OpError(f"{name} is {dtype or 'not given'}, and must be one of {', '.join(accepted)}")


def require_parameters(name: str, scale: TensorType, zero_point: TensorType, *lengths: Size) -> None:
    """`lengths` are those that a vector may have."""
    for part, type_, accepted in ("scale", scale, dtypes.FLOATS), ("zero point", zero_point, dtypes.INTEGERS):
        require_dtype(f"the {part} of {name}", type_.dtype, accepted)
        if type_.size != 1 and not (type_.rank == 1 and any(stretches(type_.size, n) for n in lengths)):
            vector = "".join(f", or a vector of {n}, one for each channel" for n in lengths[:1] if n != 1)
            raise OpError(
                f"the {part} of {name} has shape {dims.format_shape(type_.shape)}, and should be one number{vector}"
            )


def require_along(name: str, data: TensorType, axis: int, scale: TensorType, zero_point: TensorType) -> None:
    """`axis` counts only if a parameter is a vector."""
    is_single = data.rank == 0 or scale.size == zero_point.size == 1
    require_parameters(name, scale, zero_point, 1 if is_single else data.shape[axis_of(axis, data.rank)])


def known(parameter: Expr) -> Array | None:
    return parameter.value if isinstance(parameter, Constant) else None


def is_zero(parameter: Expr) -> bool:
    return isinstance(parameter, Constant) and not parameter.value.any()


def is_same(a: Expr, b: Expr) -> bool:
    """Whether two parameters are sure to be equal. One number equals a vector that is full of it."""
    if not (isinstance(a, Constant) and isinstance(b, Constant)):
        return a is b
    is_comparable = 1 in (a.value.size, b.value.size) or a.value.shape == b.value.shape
    return is_comparable and bool((a.value == b.value).all())


def converted(parameter: Expr, dtype: str) -> Expr:
    """A constant stays one, so that an expansion can go by its value."""
    if parameter.tensor_type.dtype == dtype:
        return parameter
    if isinstance(parameter, Constant):
        return Constant(parameter.value.astype(dtypes.to_numpy(dtype)))
    return parameter.astype(dtype)


def times(a: Expr, b: Expr) -> Expr:
    return Constant(np.asarray(a.value * b.value)) if isinstance(a, Constant) and isinstance(b, Constant) else a * b


def spread(parameter: Expr, data: Expr, axis: int, dtype: str) -> Expr:
    """`parameter` as `dtype`, shaped to broadcast along `axis` of `data`."""
    parameter = converted(parameter, dtype)
    shaped = reshape(parameter, ()) if parameter.tensor_type.size == 1 else along(parameter, axis, data)
    if isinstance(parameter, Constant) and shaped is not parameter:
        return Constant(parameter.value.reshape(shaped.tensor_type.concrete_shape))
    return shaped


def centered(data: Expr, zero_point: Expr, axis: int = -1, dtype: str = "int32") -> Expr:
    """`data - zero_point`, as `dtype`."""
    wide = as_type(data, dtype)
    return wide if is_zero(zero_point) else wide - spread(zero_point, data, axis, dtype)

"""The older spelling of `resize2d`."""

from typing import Any

from baton.ir import Expr
from baton.relay.op.image import resize2d


def resize(
    data: Expr,
    size: Any,
    layout: str = "NCHW",
    method: str = "bilinear",
    coordinate_transformation_mode: str = "half_pixel",
    rounding_method: str = "",
    bicubic_alpha: float = -0.5,
    bicubic_exclude: int = 0,
    out_dtype: str | None = None,
) -> Expr:
    modes = layout, method.removeprefix("bi"), coordinate_transformation_mode, rounding_method
    return resize2d(data, size, None, *modes, bicubic_alpha, bicubic_exclude, out_dtype=out_dtype)

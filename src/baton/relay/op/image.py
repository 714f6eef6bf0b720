"""Resampling images."""

from collections.abc import Callable
from typing import Any

from baton.base.errors import UnsupportedError
from baton.ir import Expr
from baton.ops.dynamic_image import DynamicResize2D
from baton.ops.resize import Resize, Resize1D, Resize2D, Resize3D, Resizing
from baton.relay.op._building import as_expr, builder, plain

__all__ = ["affine_grid", "crop_and_resize", "dilation2d", "grid_sample", "resize1d", "resize2d", "resize3d"]


def _resize_function(definition: type[Resize]) -> Callable[..., Expr]:
    def resize(
        data: Expr,
        size: Any,
        roi: Any = None,
        layout: str = definition.layout,
        method: str = "linear",
        coordinate_transformation_mode: str = "half_pixel",
        rounding_method: str = "",
        cubic_alpha: float = -0.5,
        cubic_exclude: int = 0,
        extrapolation_value: float = 0.0,
        out_dtype: str | None = None,
    ) -> Expr:
        """The spatial axes, resampled to `size`. In two dimensions, `size` and `roi` may be expressions."""
        modes = layout, method, coordinate_transformation_mode, rounding_method
        options = Resizing(None, None, *modes, cubic_alpha, int(cubic_exclude), extrapolation_value, out_dtype or "")
        given = {"size": plain(size), "roi": plain(roi)}
        if not any(isinstance(value, Expr) for value in given.values()):
            return definition.adopt(vars(options) | given)(data)
        if definition is not Resize2D:
            raise UnsupportedError(f"{definition.op.name} needs a constant size and roi; resize2d takes any")
        box = as_expr([0] * 4 if roi is None else roi, "float32")
        return DynamicResize2D.adopt(options)(data, as_expr(size, "int64"), box)

    resize.__name__ = resize.__qualname__ = f"resize{definition.rank}d"
    return resize


resize1d = _resize_function(Resize1D)
resize2d = _resize_function(Resize2D)
resize3d = _resize_function(Resize3D)
crop_and_resize = builder("image.crop_and_resize")
affine_grid = builder("image.affine_grid")
grid_sample = builder("image.grid_sample")
dilation2d = builder("image.dilation2d")

"""Resizing and sampling images."""

from collections.abc import Callable, Sequence
from typing import Any

from baton.base.dims import Size
from baton.ir.te.tensor import Tensor
from baton.ops.window import spatial_letters
from baton.topi.derive import derive

__all__ = ["affine_grid", "crop_and_resize", "grid_sample", "resize1d", "resize2d", "resize3d"]


def _resize(rank: int) -> Callable[..., Any]:
    def function(
        data: Tensor,
        roi: Sequence[float] | None,
        size: Sequence[Size],
        layout: str = f"NC{spatial_letters(rank)}",
        method: str = "linear",
        coordinate_transformation_mode: str = "half_pixel",
        rounding_method: str = "",
        bicubic_alpha: float = -0.5,
        bicubic_exclude: int = 0,
        extrapolation_value: float = 0.0,
        out_dtype: str | None = None,
    ) -> Any:
        return derive(
            f"image.resize{rank}d",
            data,
            name="resize",
            size=size,
            roi=roi,
            layout=layout,
            method=method,
            coordinate_transformation_mode=coordinate_transformation_mode,
            rounding_method=rounding_method,
            cubic_alpha=bicubic_alpha,
            cubic_exclude=bicubic_exclude,
            extrapolation_value=extrapolation_value,
            out_dtype=out_dtype,
        )

    function.__name__ = function.__qualname__ = f"resize{rank}d"
    return function


resize1d, resize2d, resize3d = map(_resize, (1, 2, 3))


def crop_and_resize(
    data: Tensor,
    boxes: Tensor,
    box_indices: Tensor,
    crop_size: Sequence[int],
    layout: str = "NCHW",
    method: str = "bilinear",
    extrapolation_value: float | None = None,
    out_dtype: str | None = None,
) -> Any:
    options: dict[str, Any] = {"layout": layout, "method": method, "extrapolation_value": extrapolation_value or 0.0}
    return derive(
        "image.crop_and_resize", data, boxes, box_indices, crop_size=crop_size, out_dtype=out_dtype, **options
    )


def affine_grid(data: Tensor, target_shape: Sequence[int]) -> Any:
    return derive("image.affine_grid", data, target_shape=target_shape)


def grid_sample(
    data: Tensor,
    grid: Tensor,
    method: str = "bilinear",
    layout: str = "NCHW",
    padding_mode: str = "zeros",
    align_corners: bool = True,
) -> Any:
    options: dict[str, Any] = {"method": method, "padding_mode": padding_mode, "align_corners": align_corners}
    return derive("image.grid_sample", data, grid, layout=layout, **options)

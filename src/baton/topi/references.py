"""NumPy answers for tests of kernels, which the interpreter works out from the operators' references."""

from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from baton import ir
from baton.base.dtypes import Array
from baton.ops import interpreter
from baton.ops.base import require_choice
from baton.ops.masking import MatrixSetDiag
from baton.ops.window import spatial_letters
from baton.topi.nn.products import Pair
from baton.topi.nn.utils import Padding, sides_of

__all__ = [
    "adaptive_pool",
    "affine_grid_python",
    "batch_to_space_nd_python",
    "conv1d_ncw_python",
    "conv1d_transpose_ncw_python",
    "conv2d_transpose_nchw_python",
    "conv2d_transpose_nhwc_python",
    "conv3d_ncdhw_python",
    "conv3d_ndhwc_python",
    "conv3d_transpose_ncdhw_python",
    "correlation_nchw_python",
    "crop_and_resize_python",
    "deformable_conv2d_nchw_python",
    "deformable_conv2d_nhwc_python",
    "depth_to_space_python",
    "gather_python",
    "grid_sample_python",
    "l2_normalize_python",
    "lrn_python",
    "matrix_set_diag",
    "nll_loss",
    "one_hot",
    "poolnd_python",
    "reorg_python",
    "resize1d_python",
    "resize2d_python",
    "resize3d_python",
    "roi_align_nchw_python",
    "roi_align_nhwc_python",
    "roi_pool_nchw_python",
    "searchsorted_ref",
    "sequence_mask",
    "space_to_batch_nd_python",
    "space_to_depth_python",
    "strided_set_python",
    "strided_slice_python",
]


def _answer(operator: str, *inputs: ArrayLike, **attrs: Any) -> Array:
    op = ir.Op.get(operator)
    constants = dict(zip(op.definition.inputs, (ir.const(np.asarray(each)) for each in inputs), strict=True))
    return np.array(interpreter.evaluate(op.build(**constants, **attrs)))


def _convolved(operator: str, data: Array, weight: Array, stride: Pair, padding: Padding, **attrs: Any) -> Array:
    sides = sides_of(padding, weight.shape[2:], data.ndim - 2)
    return _answer(operator, data, weight.astype(data.dtype), strides=stride, padding=sides, **attrs)


def conv1d_ncw_python(a_np: Array, w_np: Array, stride: Pair, padding: Padding, dilation: Pair) -> Array:
    sides = sides_of(padding, [(w_np.shape[2] - 1) * int(np.max(dilation)) + 1], 1)
    return _convolved("nn.conv1d", a_np, w_np, stride, sides, dilation=dilation)


def conv3d_ncdhw_python(a_np: Array, w_np: Array, stride: Pair, padding: Padding, groups: int = 1) -> Array:
    return _convolved("nn.conv3d", a_np, w_np, stride, padding, groups=groups)


def conv3d_ndhwc_python(a_np: Array, w_np: Array, stride: Pair, padding: Padding, groups: int = 1) -> Array:
    volumes = conv3d_ncdhw_python(np.moveaxis(a_np, -1, 1), w_np.transpose(4, 3, 0, 1, 2), stride, padding, groups)
    return np.moveaxis(volumes, 1, -1)


def conv2d_transpose_nchw_python(
    a_np: Array, w_np: Array, stride: Pair, padding: Padding, output_padding: Pair, groups: int = 1
) -> Array:
    """For any number of spatial axes."""
    operator = f"nn.conv{a_np.ndim - 2}d_transpose"
    return _convolved(operator, a_np, w_np, stride, padding, output_padding=output_padding, groups=groups)


conv1d_transpose_ncw_python = conv3d_transpose_ncdhw_python = conv2d_transpose_nchw_python


def conv2d_transpose_nhwc_python(
    a_nhwc: Array, weight: Array, weight_format: str, stride: Pair, padding: Padding, output_padding: Pair = (0, 0)
) -> Array:
    require_choice("weight_format", weight_format, ("HWIO", "HWOI", "OIHW", "IOHW"))
    inputs_first = weight.transpose([weight_format.index(letter) for letter in "IOHW"])
    planes = conv2d_transpose_nchw_python(np.moveaxis(a_nhwc, -1, 1), inputs_first, stride, padding, output_padding)
    return np.moveaxis(planes, 1, -1)


def deformable_conv2d_nchw_python(
    a_np: Array,
    offset_np: Array,
    w_np: Array,
    stride: Pair,
    padding: Padding,
    dilation: Pair,
    deformable_groups: int,
    groups: int,
) -> Array:
    window = {"strides": stride, "padding": sides_of(padding, w_np.shape[2:], 2), "dilation": dilation}
    return _answer(
        "nn.deformable_conv2d", a_np, offset_np, w_np, deformable_groups=deformable_groups, groups=groups, **window
    )


def deformable_conv2d_nhwc_python(
    a_np: Array,
    offset_np: Array,
    w_np: Array,
    stride: Pair,
    padding: Padding,
    dilation: Pair,
    deformable_groups: int,
    groups: int,
) -> Array:
    arrays = np.moveaxis(a_np, -1, 1), np.moveaxis(offset_np, -1, 1), w_np.transpose(3, 2, 0, 1)
    planes = deformable_conv2d_nchw_python(*arrays, stride, padding, dilation, deformable_groups, groups)
    return np.moveaxis(planes, 1, -1)


def correlation_nchw_python(
    data1: Array,
    data2: Array,
    kernel_size: int,
    max_displacement: int,
    stride1: int,
    stride2: int,
    padding: Pair,
    is_multiply: bool,
) -> Array:
    steps = {"max_displacement": max_displacement, "stride1": stride1, "stride2": stride2}
    return _answer(
        "nn.correlation", data1, data2, kernel_size=kernel_size, padding=padding, is_multiply=is_multiply, **steps
    )


def poolnd_python(
    np_data: Array,
    kernel: Sequence[int],
    strides: Sequence[int],
    dilation: Sequence[int],
    padding_before: Sequence[int],
    padding_after: Sequence[int],
    pool_type: str,
    count_include_pad: bool = True,
    ceil_mode: bool = False,
    dtype: str = "float32",
    layout: str | None = None,
) -> Array:
    require_choice("pool_type", pool_type, ("max", "avg"))
    attrs: dict[str, Any] = {"pool_size": kernel, "strides": strides, "dilation": dilation, "ceil_mode": ceil_mode}
    attrs |= {"padding": (*padding_before, *padding_after), "layout": layout or f"NC{spatial_letters(len(kernel))}"}
    attrs |= {"count_include_pad": count_include_pad} if pool_type == "avg" else {}
    return _answer(f"nn.{pool_type}_pool{len(kernel)}d", np_data, **attrs).astype(dtype)


def adaptive_pool(np_data: Array, out_size: Pair, pool_type: str, layout: str) -> Array:
    require_choice("pool_type", pool_type, ("max", "avg"))
    return _answer(f"nn.adaptive_{pool_type}_pool{np.size(out_size)}d", np_data, output_size=out_size, layout=layout)


def lrn_python(a_np: Array, size: int, axis: int, bias: float, alpha: float, beta: float) -> Array:
    return _answer("nn.lrn", a_np, size=size, axis=axis, bias=bias, alpha=alpha, beta=beta)


def l2_normalize_python(a_np: Array, eps: float, axis: Sequence[int] | None = None) -> Array:
    return _answer("nn.l2_normalize", a_np, eps=eps, axis=axis)


def nll_loss(
    predictions: Array, targets: Array, weights: Array, reduction: str = "mean", ignore_index: int = -100
) -> Array:
    return _answer("nn.nll_loss", predictions, targets, weights, reduction=reduction, ignore_index=ignore_index)


def _resized(rank: int) -> Callable[..., Array]:
    def function(
        data: Array,
        scale: Sequence[float],
        layout: str = f"NC{spatial_letters(rank)}",
        method: str = "nearest_neighbor",
        coordinate_transformation_mode: str = "align_corners",
    ) -> Array:
        size = [
            round(data.shape[layout.index(axis)] * by) for axis, by in zip(spatial_letters(rank), scale, strict=True)
        ]
        modes = {"method": method, "coordinate_transformation_mode": coordinate_transformation_mode}
        return _answer(f"image.resize{rank}d", data, size=size, layout=layout, rounding_method="", **modes)

    function.__name__ = function.__qualname__ = f"resize{rank}d_python"
    return function


resize1d_python, resize2d_python, resize3d_python = map(_resized, (1, 2, 3))


def crop_and_resize_python(
    image: Array,
    boxes: Array,
    box_indices: Array,
    crop_size: Sequence[int],
    layout: str,
    method: str = "bilinear",
    extrapolation_value: float = 0,
) -> Array:
    attrs = {"crop_size": crop_size, "layout": layout, "method": method, "extrapolation_value": extrapolation_value}
    return _answer("image.crop_and_resize", image, boxes, box_indices, **attrs)


def affine_grid_python(data: Array, target_shape: Sequence[int]) -> Array:
    return _answer("image.affine_grid", data, target_shape=target_shape)


def grid_sample_python(
    data: Array,
    grid: Array,
    method: str = "bilinear",
    layout: str = "NCHW",
    padding_mode: str = "zeros",
    align_corners: bool = True,
) -> Array:
    attrs = {"method": method, "layout": layout, "padding_mode": padding_mode, "align_corners": align_corners}
    return _answer("image.grid_sample", data, grid, **attrs)


def roi_align_nchw_python(
    a_np: Array,
    rois_np: Array,
    pooled_size: Pair,
    spatial_scale: float,
    sample_ratio: int,
    mode: str | bytes | int = b"avg",
) -> Array:
    """`mode` is "avg" or "max", as text, as bytes, or as 0 or 1."""
    name = mode.decode() if isinstance(mode, bytes) else mode if isinstance(mode, str) else ("avg", "max")[mode]
    attrs = {"pooled_size": pooled_size, "spatial_scale": spatial_scale, "sample_ratio": sample_ratio, "mode": name}
    return _answer("vision.roi_align", a_np, rois_np, **attrs)


def roi_align_nhwc_python(
    a_np: Array,
    rois_np: Array,
    pooled_size: Pair,
    spatial_scale: float,
    sample_ratio: int,
    mode: str | bytes | int = b"avg",
) -> Array:
    planes = roi_align_nchw_python(np.moveaxis(a_np, -1, 1), rois_np, pooled_size, spatial_scale, sample_ratio, mode)
    return np.moveaxis(planes, 1, -1)


def roi_pool_nchw_python(a_np: Array, rois_np: Array, pooled_size: Pair, spatial_scale: float) -> Array:
    return _answer("vision.roi_pool", a_np, rois_np, pooled_size=pooled_size, spatial_scale=spatial_scale)


def strided_slice_python(
    data: Array,
    begin: Sequence[int],
    end: Sequence[int],
    strides: Sequence[int] | None,
    slice_mode: str = "end",
    axes: Sequence[int] | None = None,
) -> Array:
    return _answer("strided_slice", data, begin=begin, end=end, strides=strides, axes=axes, slice_mode=slice_mode)


def strided_set_python(
    data: Array, v: Array, begin: Sequence[int], end: Sequence[int], strides: Sequence[int] | None
) -> Array:
    result = data.copy()
    result[tuple(slice(*bounds) for bounds in zip_longest(begin, end, () if strides is None else strides))] = v
    return result


def gather_python(data: Array, axis: int, indices: Array) -> Array:
    return _answer("gather", data, indices, axis=axis)


def one_hot(indices: Array, on_value: float, off_value: float, depth: int, axis: int, dtype: str) -> Array:
    values = np.array(on_value, dtype), np.array(off_value, dtype)
    return _answer("one_hot", indices, *values, depth=depth, axis=axis, dtype=dtype)


def sequence_mask(data: Array, valid_length: Array, mask_value: float, axis: int) -> Array:
    return _answer("sequence_mask", data, valid_length, mask_value=mask_value, axis=axis)


def matrix_set_diag(input_np: Array, diagonal: Array, k: Pair = 0, align: str = "RIGHT_LEFT") -> Array:
    return _answer("matrix_set_diag", input_np, diagonal, **vars(MatrixSetDiag.of_band(k, align)))


def searchsorted_ref(sorted_sequence: Array, values: Array, right: bool, out_dtype: str) -> Array:
    return _answer("searchsorted", sorted_sequence, values, right=right, dtype=out_dtype)


def depth_to_space_python(data: Array, block_size: int, mode: str = "DCR") -> Array:
    return _answer("nn.depth_to_space", data, block_size=block_size, mode=mode)


def space_to_depth_python(data: Array, block_size: int) -> Array:
    return _answer("nn.space_to_depth", data, block_size=block_size)


def space_to_batch_nd_python(
    data: Array, block_shape: Sequence[int], pad_before: Sequence[int], pad_after: Sequence[int], pad_value: float = 0
) -> Array:
    paddings = list(zip(pad_before, pad_after, strict=True))
    return _answer("nn.space_to_batch_nd", data, block_shape=block_shape, paddings=paddings, pad_value=pad_value)


def batch_to_space_nd_python(
    data: Array, block_shape: Sequence[int], crop_begin_list: Sequence[int], crop_end_list: Sequence[int]
) -> Array:
    crops = list(zip(crop_begin_list, crop_end_list, strict=True))
    return _answer("nn.batch_to_space_nd", data, block_shape=block_shape, crops=crops)


def reorg_python(a_np: Array, stride: int) -> Array:
    return _answer("vision.yolo_reorg", a_np, stride=stride)

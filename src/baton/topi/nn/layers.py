"""The light layers of a network."""

from collections.abc import Mapping, Sequence
from typing import Any

from baton.base.dims import Size
from baton.base.errors import OpError
from baton.ir.te.tensor import Tensor
from baton.ops.base import axes_of
from baton.topi import tag
from baton.topi.derive import derive, scalar


def relu(x: Tensor) -> Any:
    return derive("nn.relu", x)


def leaky_relu(x: Tensor, alpha: float) -> Any:
    return derive("nn.leaky_relu", x, alpha=alpha)


def prelu(x: Tensor, slope: Tensor, axis: int = 1) -> Any:
    return derive("nn.prelu", x, slope, axis=axis, kind=tag.BROADCAST)


def bias_add(data: Tensor, bias: Tensor, axis: int = 1) -> Any:
    return derive("nn.bias_add", data, bias, axis=axis, kind=tag.BROADCAST)


def softmax(x: Tensor, axis: int = -1) -> Any:
    return derive("nn.softmax", x, axis=axis, kind="softmax_output")


def log_softmax(x: Tensor, axis: int = -1) -> Any:
    return derive("nn.log_softmax", x, axis=axis, kind="log_softmax_output")


def layer_norm(data: Tensor, gamma: Tensor, beta: Tensor, axis: int | Sequence[int], epsilon: float = 1e-5) -> Any:
    [axis, *others] = [axis] if isinstance(axis, int) else axis
    if others:
        raise OpError("layer_norm takes one axis", fix="reshape the data so that its axes are one")
    return derive("nn.layer_norm", data, gamma, beta, axis=axis, epsilon=epsilon)


def lrn(data: Tensor, size: int, axis: int = 1, alpha: float = 0.0001, beta: float = 0.75, bias: float = 2) -> Any:
    return derive("nn.lrn", data, size=size, axis=axis, alpha=alpha, beta=beta, bias=bias)


def flatten(data: Tensor) -> Any:
    return derive("nn.batch_flatten", data)


def _widths(before: Sequence[Size], after: Sequence[Size] | None, rank: int) -> list[tuple[Size, Size]]:
    if not len(before) == len(after or before) == rank:
        raise OpError(f"the widths before and after need a number for each of the {rank} axes")
    return list(zip(before, after or before, strict=True))


def pad(
    data: Tensor,
    pad_before: Sequence[Size],
    pad_after: Sequence[Size] | None = None,
    pad_value: Any = 0.0,
    name: str = "PadInput",
    attrs: Mapping[str, Any] | None = None,
) -> Any:
    """Without `pad_after`, both sides get `pad_before`."""
    widths = _widths(pad_before, pad_after, data.ndim)
    result = derive("nn.pad", data, scalar(pad_value, data.dtype), pad_width=widths, name=name, kind="injective,pad")
    result.op.attrs.update(attrs or {})
    return result


def dilate(data: Tensor, strides: Sequence[int], dilation_value: float = 0.0, name: str = "DilatedInput") -> Any:
    return derive("nn.dilate", data, strides=strides, dilation_value=dilation_value, name=name)


def depth_to_space(data: Tensor, block_size: int, layout: str = "NCHW", mode: str = "DCR") -> Any:
    return derive("nn.depth_to_space", data, block_size=block_size, layout=layout, mode=mode, kind=tag.INJECTIVE)


def space_to_depth(data: Tensor, block_size: int, layout: str = "NCHW") -> Any:
    return derive("nn.space_to_depth", data, block_size=block_size, layout=layout, kind=tag.INJECTIVE)


def batch_norm(
    data: Tensor,
    gamma: Tensor,
    beta: Tensor,
    moving_mean: Tensor,
    moving_var: Tensor,
    axis: int = 1,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> Any:
    """At inference: the normalized data, and the two statistics as they came."""
    inputs = data, gamma, beta, moving_mean, moving_var
    return derive("nn.batch_norm", *inputs, axis=axis, epsilon=epsilon, center=center, scale=scale, kind=tag.BROADCAST)


def _require_all_but(channel_axis: int, axes: Sequence[int], rank: int) -> None:
    if {0, *axes_of([channel_axis, *axes], rank)} != set(range(rank)) or 0 in axes:
        raise OpError(f"the axes to normalize over are all but the batch and the channels, not {list(axes)}")


def instance_norm(data: Tensor, gamma: Tensor, beta: Tensor, axis: Sequence[int], epsilon: float = 1e-5) -> Any:
    channels = max(set(range(data.ndim)) - set(axes_of(axis, data.ndim)), default=0)
    _require_all_but(channels, axis, data.ndim)
    return derive("nn.instance_norm", data, gamma, beta, axis=channels, epsilon=epsilon)


def group_norm(
    data: Tensor,
    gamma: Tensor,
    beta: Tensor,
    num_groups: int,
    channel_axis: int,
    axes: Sequence[int],
    epsilon: float = 1e-5,
) -> Any:
    _require_all_but(channel_axis, axes, data.ndim)
    return derive("nn.group_norm", data, gamma, beta, num_groups=num_groups, axis=channel_axis, epsilon=epsilon)


def mirror_pad(
    data: Tensor,
    pad_before: Sequence[int],
    pad_after: Sequence[int] | None = None,
    mode: str = "SYMMETRIC",
    name: str = "MirrorPadInput",
) -> Any:
    return derive("nn.mirror_pad", data, pad_width=_widths(pad_before, pad_after, data.ndim), mode=mode, name=name)


def space_to_batch_nd(
    data: Tensor,
    block_shape: Sequence[int],
    pad_before: Sequence[int],
    pad_after: Sequence[int],
    pad_value: float = 0.0,
) -> Any:
    paddings = _widths(pad_before, pad_after, len(block_shape))
    return derive("nn.space_to_batch_nd", data, block_shape=block_shape, paddings=paddings, pad_value=pad_value)


def batch_to_space_nd(
    data: Tensor, block_shape: Sequence[int], crop_begin_list: Sequence[int], crop_end_list: Sequence[int]
) -> Any:
    crops = _widths(crop_begin_list, crop_end_list, len(block_shape))
    return derive("nn.batch_to_space_nd", data, block_shape=block_shape, crops=crops)


def upsampling(
    data: Tensor,
    scale_h: float,
    scale_w: float,
    layout: str = "NCHW",
    method: str = "nearest_neighbor",
    align_corners: bool = False,
) -> Any:
    options: dict[str, Any] = {"layout": layout, "method": method, "align_corners": align_corners}
    return derive("nn.upsampling", data, scale_h=scale_h, scale_w=scale_w, **options)


def nll_loss(predictions: Tensor, targets: Tensor, weights: Tensor, reduction: str, ignore_index: int) -> Any:
    return derive("nn.nll_loss", predictions, targets, weights, reduction=reduction, ignore_index=ignore_index)

"""The light layers of a network."""

from collections.abc import Mapping, Sequence
from typing import Any

from baton.dims import Size
from baton.errors import OpError
from baton.te.tensor import Tensor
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


def pad(
    data: Tensor,
    pad_before: Sequence[Size],
    pad_after: Sequence[Size] | None = None,
    pad_value: Any = 0.0,
    name: str = "PadInput",
    attrs: Mapping[str, Any] | None = None,
) -> Any:
    """Without `pad_after`, both sides get `pad_before`."""
    if not len(pad_before) == len(pad_after or pad_before) == data.ndim:
        raise OpError(f"pad_before and pad_after need a width for each of the {data.ndim} axes")
    widths = list(zip(pad_before, pad_after or pad_before, strict=True))
    result = derive("nn.pad", data, scalar(pad_value, data.dtype), pad_width=widths, name=name, kind="injective,pad")
    result.op.attrs.update(attrs or {})
    return result


def dilate(data: Tensor, strides: Sequence[int], dilation_value: float = 0.0, name: str = "DilatedInput") -> Any:
    return derive("nn.dilate", data, strides=strides, dilation_value=dilation_value, name=name)


def depth_to_space(data: Tensor, block_size: int, layout: str = "NCHW", mode: str = "DCR") -> Any:
    return derive("nn.depth_to_space", data, block_size=block_size, layout=layout, mode=mode, kind=tag.INJECTIVE)


def space_to_depth(data: Tensor, block_size: int, layout: str = "NCHW") -> Any:
    return derive("nn.space_to_depth", data, block_size=block_size, layout=layout, kind=tag.INJECTIVE)

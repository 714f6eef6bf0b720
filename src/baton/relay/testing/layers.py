"""Layers that declare their own parameters, named after the layer. Type inference finds the shapes."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from baton import ir
from baton.base.errors import BatonError
from baton.ir import Expr
from baton.relay.op import nn

__all__ = ["batch_norm_infer", "conv2d", "conv2d_transpose", "conv3d", "conv_kernel_layout", "dense_add_bias"]

Key = TypeVar("Key")
Entry = TypeVar("Entry")


class UnknownVariant(BatonError, ValueError):
    pass


def _parameters(layer: str, **given: Expr | None) -> list[Expr]:
    return [ir.var(f"{layer}_{role}") if value is None else value for role, value in given.items()]


def batch_norm_infer(
    data: Expr,
    gamma: Expr | None = None,
    beta: Expr | None = None,
    moving_mean: Expr | None = None,
    moving_var: Expr | None = None,
    *,
    name: str,
    **kwargs: Any,
) -> Expr:
    """The normalized data, without the statistics."""
    scale, shift, mean, variance = _parameters(
        name, gamma=gamma, beta=beta, moving_mean=moving_mean, moving_var=moving_var
    )
    return nn.batch_norm(data, scale, shift, mean, variance, **kwargs)[0]


def _convolution(operator: Callable[..., Expr]) -> Callable[..., Expr]:
    def layer(data: Expr, weight: Expr | None = None, *, name: str, **kwargs: Any) -> Expr:
        return operator(data, *_parameters(name, weight=weight), **kwargs)

    return layer


conv2d = _convolution(nn.conv2d)
conv3d = _convolution(nn.conv3d)
conv2d_transpose = _convolution(nn.conv2d_transpose)


def dense_add_bias(
    data: Expr,
    weight: Expr | None = None,
    bias: Expr | None = None,
    units: int | None = None,
    *,
    name: str,
    **kwargs: Any,
) -> Expr:
    weight, bias = _parameters(name, weight=weight, bias=bias)
    return nn.bias_add(nn.dense(data, weight, units, **kwargs), bias, axis=-1)


def conv_kernel_layout(data_layout: str, is_depthwise: bool = False) -> str:
    """The layout of weights that usually goes with `data_layout`."""
    spatial = data_layout.replace("N", "").replace("C", "")
    if data_layout == f"NC{spatial}":
        return f"OI{spatial}"
    if data_layout == f"N{spatial}C":
        return spatial + ("OI" if is_depthwise else "IO")
    raise BatonError(f"the layout {data_layout} must have the channels first or last, as NCHW and NHWC do")


def network(result: Expr) -> ir.Function:
    """A function of every variable that `result` uses, in the order of first use."""
    return ir.Function(ir.free_vars(result), result)


def biased_conv2d(data: Expr, *, name: str, data_layout: str = "NCHW", **kwargs: Any) -> Expr:
    result = conv2d(data, name=name, data_layout=data_layout, kernel_layout=conv_kernel_layout(data_layout), **kwargs)
    return nn.bias_add(result, ir.var(f"{name}_bias"), data_layout.index("C"))


def bn_relu(data: Expr, name: str, layout: str = "NCHW", **kwargs: Any) -> Expr:
    return nn.relu(batch_norm_infer(data, name=name, axis=layout.index("C"), **kwargs))


def variant(table: Mapping[Key, Entry], key: Key, what: str) -> Entry:
    """The entry for one member of a family of networks."""
    if key not in table:
        raise UnknownVariant(f"{what} is {key!r}, and must be one of {', '.join(map(repr, table))}")
    return table[key]

"""What oneDNN takes, for programs that partition for "dnnl". Baton has no code generator for it."""

from collections.abc import Callable
from itertools import product
from typing import Any

from baton import ir
from baton.ir import Call, Expr, TensorType
from baton.ir.patterns import DFPattern, is_op, wildcard
from baton.relay.op.contrib.register import register_pattern_table
from baton.relay.op.op import register_op_attr
from baton.transforms.offload.partitioning.registry import PatternTable

__all__ = ["pattern_table"]

_LAYERS = ("conv1d", "conv2d", "conv3d", "conv2d_transpose", "conv3d_transpose", "dense")
_POOLS = ("max_pool2d", "max_pool3d", "avg_pool2d", "avg_pool3d", "global_avg_pool2d")
_OTHERS = ("batch_matmul", "batch_norm", "layer_norm", "leaky_relu", "relu", "softmax")
_ELEMENTWISE = ("abs", "add", "clip", "exp", "log", "multiply", "round", "sigmoid", "sqrt", "tanh")


def _supports(call: Call) -> bool:
    has_int64 = any(isinstance(arg.checked_type, TensorType) and arg.checked_type.dtype == "int64" for arg in call.args)
    return not has_int64 and not getattr(call.attrs, "ceil_mode", False)


for _name in (*(f"nn.{name}" for name in (*_LAYERS, *_POOLS, *_OTHERS)), *_ELEMENTWISE):
    register_op_attr(_name, "target.dnnl", _supports)


def _plus(x: DFPattern) -> DFPattern:
    return is_op("add")(x, wildcard())


def _times(a: DFPattern, b: DFPattern) -> DFPattern:
    return is_op("multiply")(a, b)


_ACTIVATIONS: dict[str, Callable[[DFPattern], DFPattern]] = {
    "_gelu": lambda x: _times(_times(x, _plus(is_op("erf")(is_op("divide")(x, wildcard())))), wildcard()),
    "_swish": lambda x: _times(x, is_op("sigmoid")(x)),
    "_mish": lambda x: _times(x, is_op("tanh")(is_op("log")(_plus(is_op("exp")(x))))),
    "_relu": is_op("nn.relu"),
    "_tanh": is_op("tanh"),
    "_sigmoid": is_op("sigmoid"),
    "_clip": is_op("clip"),
    "": lambda x: x,
}


def _layer(name: str) -> DFPattern:
    return is_op(f"nn.{name}")(wildcard(), wildcard())


def _adds_in_place(root: Expr) -> bool:
    """A sum accumulates into its other operand, which so must have the shape of the result."""
    total = root if isinstance(root, Call) and root.op is ir.Op.get("add") else root.children[0]
    return all(operand.checked_type == total.checked_type for operand in total.children)


def pattern_table() -> PatternTable:
    """A layer with what oneDNN can do to its result on the way out. Longer patterns come first."""
    table: list[tuple[Any, ...]] = [
        ("dnnl.conv2d_bias_sum_relu", is_op("nn.relu")(_plus(_plus(_layer("conv2d")))), _adds_in_place),
        ("dnnl.conv2d_bias_sum", _plus(_plus(_layer("conv2d"))), _adds_in_place),
        ("dnnl.dense_bias_sum", _plus(_plus(_layer("dense"))), _adds_in_place),
    ]
    for bias, (suffix, activate), layer in product(("_bias", ""), _ACTIVATIONS.items(), _LAYERS):
        if bias or suffix:
            name = f"de{layer.removesuffix('_transpose')}" if layer.endswith("_transpose") else layer
            table.append((f"dnnl.{name}{bias}{suffix}", activate(_plus(_layer(layer)) if bias else _layer(layer))))
    return table


register_pattern_table("dnnl", pattern_table)

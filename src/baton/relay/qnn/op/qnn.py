"""The functions that build qnn operators, where Relay's arguments differ from an operator's inputs and attributes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

from baton.base.errors import ArgumentError
from baton.compiler import options
from baton.ir import Expr, const
from baton.ops.qnn import conversion, functions, layers, products, simulation
from baton.ops.qnn.rounding import ROUNDINGS
from baton.relay.op._building import as_tuple_expr, builder

__all__ = [
    "RequantizeConfig",
    "abs",
    "add",
    "avg_pool2d",
    "batch_matmul",
    "concatenate",
    "contrib_dense_pack",
    "conv2d",
    "conv2d_transpose",
    "current_requantize_config",
    "dense",
    "dequantize",
    "erf",
    "exp",
    "hardswish",
    "leaky_relu",
    "log",
    "mul",
    "quantize",
    "requantize",
    "requantize_config",
    "rsqrt",
    "sigmoid",
    "simulated_dequantize",
    "simulated_quantize",
    "softmax",
    "sqrt",
    "subtract",
    "tanh",
]

quantize = builder("qnn.quantize")
dequantize = builder("qnn.dequantize")
requantize = builder("qnn.requantize")
add = builder("qnn.add")
subtract = builder("qnn.subtract")
mul = builder("qnn.mul")


class RequantizeConfig:
    """Inside `with`, the `rounding` and `compute_dtype` of every requantization that is compiled without its own."""

    def __init__(self, rounding: str = "UPWARD", compute_dtype: str = "int64") -> None:
        self.rounding, self.compute_dtype, self._scopes = rounding, compute_dtype, list[ExitStack]()

    def get_rounding(self) -> str:
        return self.rounding

    def get_compute_dtype(self) -> str:
        return self.compute_dtype

    def __enter__(self) -> RequantizeConfig:
        for name, choices in {"rounding": ROUNDINGS, "compute_dtype": conversion.COMPUTE_DTYPES}.items():
            if (value := getattr(self, name)) not in choices:
                raise ArgumentError(f"unknown {name} {value!r}; pass one of {', '.join(choices)}")
        scope = ExitStack()
        scope.enter_context(options.scope(requantization=conversion.Requantization(self.rounding, self.compute_dtype)))
        self._scopes.append(scope)
        return self

    def __exit__(self, *_: object) -> None:
        self._scopes.pop().close()


def requantize_config(**kwargs: str) -> RequantizeConfig:
    if unknown := kwargs.keys() - {*conversion.Requantization._fields}:
        raise ArgumentError(f"requantize_config takes rounding and compute_dtype, not {min(unknown)}")
    return RequantizeConfig(**{name: value for name, value in kwargs.items() if value != conversion.UNSET})


def current_requantize_config() -> RequantizeConfig:
    return RequantizeConfig(*options.current_scope().requantization)


def _function(name: str) -> Callable[..., Expr]:
    operator = builder(f"qnn.{name}")

    def build(x: Expr, scale: Expr, zero_point: Expr, output_scale: Expr, output_zero_point: Expr) -> Expr:
        return operator(x, scale, zero_point, output_scale, output_zero_point)

    build.__name__ = build.__qualname__ = name
    build.__doc__ = f"What `dequantize`, {name} and `quantize` give; for 8-bit data, from a table."
    return build


abs = _function("abs")
erf = _function("erf")
exp = _function("exp")
hardswish = _function("hardswish")
log = _function("log")
rsqrt = _function("rsqrt")
sigmoid = _function("sigmoid")
sqrt = _function("sqrt")
tanh = _function("tanh")


def leaky_relu(
    x: Expr, alpha: float, input_scale: Expr, input_zero_point: Expr, output_scale: Expr, output_zero_point: Expr
) -> Expr:
    return functions.QuantizedLeakyRelu(alpha)(x, input_scale, input_zero_point, output_scale, output_zero_point)


def softmax(
    x: Expr, scale: Expr, zero_point: Expr, output_scale: Expr, output_zero_point: Expr, axis: int = -1
) -> Expr:
    return functions.QuantizedSoftmax(axis)(x, scale, zero_point, output_scale, output_zero_point)


def concatenate(
    data: Sequence[Expr] | Expr,
    input_scales: Sequence[Expr] | Expr,
    input_zero_points: Sequence[Expr] | Expr,
    output_scale: Expr,
    output_zero_point: Expr,
    axis: int,
) -> Expr:
    tuples = map(as_tuple_expr, (data, input_scales, input_zero_points))
    return layers.QuantizedConcatenate(axis)(*tuples, output_scale, output_zero_point)


def avg_pool2d(
    data: Expr,
    input_scale: Expr,
    input_zero_point: Expr,
    output_scale: Expr,
    output_zero_point: Expr,
    pool_size: Any,
    strides: Any,
    padding: Any,
    dilation: Any,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    layout: str = "NHWC",
    out_layout: str = "",
) -> Expr:
    pool = layers.QuantizedAvgPool2D(
        pool_size, strides, dilation, padding, layout, out_layout, ceil_mode, count_include_pad
    )
    return pool(data, input_scale, input_zero_point, output_scale, output_zero_point)


def conv2d(
    data: Expr,
    kernel: Expr,
    input_zero_point: Expr,
    kernel_zero_point: Expr,
    input_scale: Expr,
    kernel_scale: Expr,
    kernel_size: Any,
    channels: int | None,
    strides: Any = (1, 1),
    padding: Any = (0, 0),
    dilation: Any = (1, 1),
    groups: int = 1,
    data_layout: str = "NCHW",
    kernel_layout: str = "OIHW",
    out_layout: str = "",
    out_dtype: str = "int32",
) -> Expr:
    """The exact convolution of the operands less their zero points. Its scale is `input_scale * kernel_scale`."""
    convolution = products.QuantizedConv2D(
        strides, padding, dilation, groups, channels, kernel_size, data_layout, kernel_layout, out_layout, out_dtype
    )
    return convolution(data, kernel, input_zero_point, kernel_zero_point, input_scale, kernel_scale)


def conv2d_transpose(
    data: Expr,
    weight: Expr,
    input_zero_point: Expr,
    kernel_zero_point: Expr,
    input_scale: Expr,
    kernel_scale: Expr,
    strides: Any = (1, 1),
    padding: Any = (0, 0),
    dilation: Any = (1, 1),
    groups: int = 1,
    channels: int | None = None,
    kernel_size: Any = None,
    data_layout: str = "NCHW",
    kernel_layout: str = "IOHW",
    out_layout: str = "",
    output_padding: Any = (0, 0),
    out_dtype: str = "int32",
) -> Expr:
    window, layouts = (strides, padding, dilation), (data_layout, kernel_layout, out_layout)
    convolution = products.QuantizedConv2DTranspose(
        *window, groups, channels, kernel_size, *layouts, out_dtype, output_padding
    )
    return convolution(data, weight, input_zero_point, kernel_zero_point, input_scale, kernel_scale)


def dense(
    data: Expr,
    weight: Expr,
    input_zero_point: Expr,
    kernel_zero_point: Expr,
    input_scale: Expr,
    kernel_scale: Expr,
    units: int | None,
    out_dtype: str = "int32",
) -> Expr:
    parameters = input_zero_point, kernel_zero_point, input_scale, kernel_scale
    return products.QuantizedDense(units, out_dtype)(data, weight, *parameters)


def contrib_dense_pack(
    data: Expr,
    weight: Expr,
    input_zero_point: Expr,
    kernel_zero_point: Expr,
    input_scale: Expr,
    kernel_scale: Expr,
    kernel_layout: str = "NC",
    units: int | None = None,
    out_dtype: str = "int32",
) -> Expr:
    parameters = input_zero_point, kernel_zero_point, input_scale, kernel_scale
    return products.QuantizedDensePack(units, out_dtype, kernel_layout)(data, weight, *parameters)


def batch_matmul(
    x: Expr, y: Expr, x_zero_point: Expr, y_zero_point: Expr, x_scale: Expr, y_scale: Expr, out_dtype: str = "int32"
) -> Expr:
    """Each matrix of `x` times the transpose of its matrix in `y`."""
    return products.QuantizedBatchMatmul(out_dtype)(x, y, x_zero_point, y_zero_point, x_scale, y_scale)


def _code(dtype: str | Expr) -> Expr:
    if isinstance(dtype, Expr):
        return dtype
    if dtype not in simulation.DTYPE_CODES:
        raise ArgumentError(f"cannot simulate {dtype!r}; pass one of {', '.join(simulation.DTYPE_CODES)}")
    return const(simulation.DTYPE_CODES[dtype], "int32")


def simulated_quantize(
    data: Expr, output_scale: Expr, output_zero_point: Expr, axis: int = -1, out_dtype: str | Expr = "int8"
) -> Expr:
    """`quantize`, as floats. `out_dtype` may be computed: 0 changes nothing, 1 is int8, 2 uint8 and 3 int32."""
    return simulation.SimulatedQuantize(axis)(data, _code(out_dtype), output_scale, output_zero_point)


def simulated_dequantize(
    data: Expr, input_scale: Expr, input_zero_point: Expr, axis: int = -1, in_dtype: str | Expr = "int8"
) -> Expr:
    """`dequantize` of what `simulated_quantize` gives."""
    return simulation.SimulatedDequantize(axis)(data, _code(in_dtype), input_scale, input_zero_point)

"""From quantize and dequantize pairs to the QNN dialect. The float graph is the reference, to within one step."""

import numpy as np
import pytest
from compiler.passes.graphs import calls, operators, var

from baton import ir
from baton.base.errors import UnsupportedError
from baton.compiler.passes.integers import in_integers
from baton.ir import const
from baton.ops import interpreter
from baton.ops.activation import Clip, Gelu, Relu
from baton.ops.convolution import BiasAdd, Conv1D, Conv2D
from baton.ops.matmul import Dense, Matmul
from baton.ops.pooling import MaxPool2D
from baton.ops.qnn.conversion import Dequantize, Quantize
from baton.ops.scan import CumSum
from baton.ops.unary import Sigmoid


def real(*shape, name="x", scale=0.02, zero_point=-3, dtype="int8"):
    return Dequantize()(var(*shape, name=name, dtype=dtype), const(scale), const(zero_point))


def steps(x, scale=0.05, zero_point=-5, dtype="int8"):
    return Quantize(dtype, rounding="TOEVEN")(x, const(scale), const(zero_point))


def weight(*shape, axis=0):
    rng = np.random.default_rng(0)
    scales = rng.uniform(0.001, 0.003, shape[axis]).astype("float32")
    return Dequantize(axis=axis)(const(rng.integers(-127, 128, shape), "int8"), const(scales), const(0))


def biased(sums, axis=1):
    return BiasAdd(axis)(sums, const(np.linspace(-1, 1, sums.tensor_type.shape[axis]), "float32"))


def converted(expr, wanted=None, differing=0.01):
    result, rng = in_integers(expr, wanted), np.random.default_rng(1)
    params = ir.free_vars(expr)
    inputs = {x.name_hint: rng.integers(0, 256, x.tensor_type.shape).astype(x.tensor_type.dtype) for x in params}
    [actual], [expected] = (
        interpreter.run(ir.IRModule({"main": ir.Function(params, e)}), inputs).values() for e in (result, expr)
    )
    errors = np.abs(actual.astype(float) - expected)
    assert errors.max() <= 1 and (errors > 1e-3).mean() <= differing and expected.std() > 0
    return result


@pytest.mark.parametrize(("dtype", "zero_point", "tail"), [("int8", -128, []), ("uint8", 0, []), ("int8", 0, ["clip"])])
def test_a_layer_has_the_operators_of_an_int8_tflite_file(dtype, zero_point, tail):
    layer = Relu()(biased(Conv2D(padding=1)(real(1, 3, 8, 8, dtype=dtype, zero_point=9), weight(5, 3, 3, 3))))
    result = converted(steps(layer, 0.02, zero_point, dtype))
    assert operators(result) == ["qnn.conv2d", "nn.bias_add", "qnn.requantize", *tail]
    assert calls(result)[1].args[1].value.dtype == np.int32


def test_a_pool_and_a_clip_take_bytes():
    layer = MaxPool2D((2, 2))(Clip(-0.5, 1.5)(biased(Conv2D()(real(1, 3, 8, 8), weight(5, 3, 3, 3)))))
    assert operators(converted(steps(layer)))[2:] == ["qnn.requantize", "clip", "nn.max_pool2d"]


@pytest.mark.parametrize(
    ("product", "name"),
    [
        (Dense()(real(2, 30, 7), weight(5, 7)), "qnn.dense"),
        (Matmul()(real(2, 30, 7), weight(7, 5, axis=1)), "qnn.dense"),
        (Conv1D(data_layout="NWC")(real(2, 30, 7), weight(5, 7, 3)), "qnn.conv1d"),
    ],
)
def test_products(product, name):
    assert operators(converted(steps(biased(product, 2)))) == [name, "nn.bias_add", "qnn.requantize"]


def test_a_channel_of_a_bias_alone_needs_no_other_scale():
    scales, bias = np.float32([0.002, 1 / (0.02 * 2**30)]), np.float32([2, 1])
    dead = Dequantize(axis=0)(const([[90, -70, 3], [0, 0, 0]], "int8"), const(scales), const(0))
    result = converted(steps(BiasAdd()(Dense()(real(200, 3), dead), const(bias))))
    assert operators(result) == ["qnn.dense", "nn.bias_add", "qnn.requantize"]


@pytest.mark.parametrize("combine", [lambda a, b: a + b, lambda a, b: a - b])
def test_a_sum_is_rounded_once(combine):
    total = combine(real(50, 40, scale=0.0213), real(40, name="y", scale=0.0071, zero_point=100))
    assert len(operators(converted(steps(total, 0.0317), differing=0.003))) == 1


@pytest.mark.parametrize("function", [Gelu(), lambda x: x * Sigmoid()(x), lambda x: x * Clip(0, 6)(x + 3) / 6])
def test_any_function_of_one_tensor_is_a_table(function):
    assert operators(converted(steps(function(real(30, 40)), 0.0123), differing=0)) == ["baton.look_up"]


def test_only_what_is_wanted_is_turned():
    first = steps(Dense()(real(40, 7), weight(6, 7)))
    second = Dense()(Dequantize()(first, const(0.05), const(-5)), weight(5, 6))
    result = converted(second, lambda call: call is second)
    assert [name for name in operators(result) if "dense" in name] == ["nn.dense", "qnn.dense"]


def test_a_layer_with_no_integer_form_is_named():
    with ir.located(ir.Span(ir.SourceName("running total"))):
        total = CumSum(0)(real(9))
    with pytest.raises(UnsupportedError, match=r"'running total' \(cumsum\) cannot be computed in integers"):
        in_integers(steps(total))
    assert "cumsum" in operators(converted(steps(total), lambda call: True))

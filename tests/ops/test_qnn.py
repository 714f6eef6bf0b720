"""The qnn operators against Python's exact fractions, NumPy in 64 bits, and the float operators."""

import math
from fractions import Fraction

import numpy as np
import pytest
from ops.running import both_ways, evaluated

import baton
from baton import BatonError, ir, relay
from baton.ir import IRModule
from baton.ops.qnn.rounding import fixed_point
from baton.relay import const, qnn
from baton.topi.nn.qnn import SQNN_DTYPE_TO_CODE

ZERO, ONE = const(0), const(1.0)


def full_range(rng, shape, dtype):
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def rounded(value, rule):
    if rule == "TOEVEN":
        return round(value)
    return -rounded(-value, rule) if rule == "TONEAREST" and value < 0 else math.floor(value + Fraction(1, 2))


def gemmlowp(x, multiplier, shift):
    """SaturatingRoundingDoublingHighMul, and then RoundingDivideByPOT."""
    product, exponent = (x << max(shift, 0)) * multiplier, max(-shift, 0)
    high = math.trunc(Fraction(product + (2**30 if product >= 0 else 1 - 2**30), 2**31))
    mask = (1 << exponent) - 1
    return (high >> exponent) + ((high & mask) > (mask >> 1) + (high < 0))


def test_a_ratio_becomes_the_nearest_fraction():
    ratios = [0.25, 0.75, 1 - 2**-40, 3.0, -0.5, 0.0, 2**-40]
    pairs = [(2**30, -1), (3 * 2**29, 0), (2**30, 1), (3 * 2**29, 2), (-(2**30), 0), (0, -31), (0, -31)]
    assert list(zip(*fixed_point(np.array(ratios)), strict=True)) == pairs


@pytest.mark.parametrize("rule", ["UPWARD", "TONEAREST", "TOEVEN", "TFLITE"])
def test_requantize_is_exact(rule):
    rng = np.random.default_rng(0)
    small = np.array([0.25, 0.125, 0.375, 2**-31, *2.0 ** rng.uniform(-24, -1.1, 13)])
    large = np.array([0.5, 1, 1.5, 1 - 2**-40, *2.0 ** rng.uniform(-3, 12, 13)])
    data = (full_range(rng, (60, 17), "int32") >> rng.integers(0, 31, (60, 17))).astype("int32")
    data[:14] = np.array([*range(-6, 6), -(2**31), 2**31 - 1])[:, None]

    def build(x, computed):
        scales = const(small, "float64"), const(large, "float64"), computed
        return relay.Tuple(
            [qnn.requantize(x, s, ZERO, ONE, const(-5), rounding=rule, out_dtype="int32") for s in scales]
        )

    def expected(x, ratio):
        multiplier, shift = map(int, fixed_point(ratio))
        exact = Fraction(x * multiplier, 2 ** (31 - shift))
        value = gemmlowp(x, multiplier, shift) if rule == "TFLITE" else rounded(exact, rule)
        return min(max(value - 5, -(2**31)), 2**31 - 1)

    wanted = [[[expected(*pair) for pair in zip(row, s, strict=True)] for row in data.tolist()] for s in (small, large)]
    for run in both_ways(build, data, large):
        np.testing.assert_array_equal(run(data, large), [*wanted, wanted[1]])


@pytest.mark.parametrize("rule", ["UPWARD", "TONEAREST", "TOEVEN"])
def test_ties_are_rounded_before_the_zero_point_is_added(rule):
    halves = np.arange(-9, 10, dtype="int32")

    def build(x):
        by = [qnn.requantize(x, ONE, ZERO, const(2.0), const(3), -1, rule, dtype) for dtype in ("float32", "float64")]
        return relay.Tuple([*by, qnn.quantize(x.astype("float32"), const(2.0), const(3), rounding=rule)])

    for run in both_ways(build, halves):
        np.testing.assert_array_equal(run(halves), [[rounded(Fraction(int(x), 2), rule) + 3 for x in halves]] * 3)


@pytest.mark.parametrize("dtype", ["uint8", "int32"])
def test_quantize_saturates(dtype):
    data, limits = np.array([np.nan, -np.inf, -3e9, 3e9, np.inf, 0.49999997], "float32"), np.iinfo(dtype)
    for run in both_ways(lambda x: qnn.quantize(x, ONE, const(1), out_dtype=dtype), data):
        assert run(data).tolist() == [limits.min] * 3 + [limits.max] * 2 + [1]


def test_requantize_config_decides_what_a_call_leaves_open():
    def calls(x):
        return relay.Tuple([qnn.requantize(x, ONE, ZERO, const(2.0), ZERO, 0, rule) for rule in ("None", "UPWARD")])

    def results():
        module, x = ir.IRModule.from_expr(calls(relay.var("x", "int32"))), np.array(-1, "int32")
        compiled = [int(result) for result in baton.compile(module).run({"x": x}).values()]
        assert [int(result.numpy()) for result in relay.create_executor("debug", module).evaluate()(x)] == compiled
        return compiled

    with qnn.requantize_config(rounding="TONEAREST"):
        assert (qnn.current_requantize_config().get_rounding(), results()) == ("TONEAREST", [-1, 0])
    assert results() == [0, 0]
    with pytest.raises(BatonError, match="unknown rounding 'UP'"), qnn.requantize_config(rounding="UP"):
        pass


@pytest.mark.parametrize(("shape", "groups", "channels"), [((6, 2, 3, 3), 2, 6), ((4, 2, 3, 3), 4, 8)])
def test_convolution_is_exact_and_pads_with_the_zero_point(shape, groups, channels):
    rng = np.random.default_rng(1)
    data, weight = full_range(rng, (1, 4, 5, 5), "uint8"), full_range(rng, shape, "int8")
    zeros, weight_zeros = rng.integers(0, 255, 4), rng.integers(-99, 99, channels)
    padded = np.pad(data[0] - zeros[:, None, None], [(0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2)).reshape(groups, -1, 5, 5, 3, 3)
    kernels = (weight.reshape(channels, -1) - weight_zeros[:, None]).reshape(groups, channels // groups, -1, 3, 3)
    expected = np.einsum("giyxhw,goihw->goyx", windows, kernels).reshape(1, channels, 5, 5)

    def build(x):
        parameters = const(zeros, "int32"), const(weight_zeros, "int32"), ONE, ONE
        return qnn.conv2d(x, const(weight), *parameters, (3, 3), channels, padding=1, groups=groups)

    for run in both_ways(build, data):
        np.testing.assert_array_equal(run(data), expected)


def test_matrix_products_and_transposed_convolution_are_exact():
    rng = np.random.default_rng(2)
    a, b, zeros = full_range(rng, (2, 6, 4), "uint8"), full_range(rng, (2, 6, 4), "int8"), rng.integers(-99, 99, 6)
    left, right = a.astype("int64") - 200, b - zeros[:, None]
    parameters = const(200), const(zeros, "int32"), ONE, ONE
    kernel = b[0, :3].T.reshape(4, 3, 1, 1)

    def build(x, y):
        images = relay.reshape(relay.transpose(x, (0, 2, 1)), (2, 4, 6, 1))
        spread = qnn.conv2d_transpose(images, const(kernel), *parameters, groups=2)
        return relay.Tuple([qnn.batch_matmul(x, y, *parameters), qnn.dense(x, const(b[0]), *parameters, 6), spread])

    grouped = kernel.reshape(2, 2, 3) - zeros.reshape(2, 1, 3)
    spread = np.einsum("nygi,gio->ngoy", left.reshape(2, 6, 2, 2), grouped).reshape(2, 6, 6, 1)
    for run in both_ways(build, a, b):
        for actual, expected in zip(run(a, b), [left @ right.mT, left @ right[0].T, spread], strict=True):
            np.testing.assert_array_equal(actual, expected)


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


FUNCTIONS = {
    "tanh": (qnn.tanh, np.tanh),
    "sigmoid": (qnn.sigmoid, lambda x: 1 / (1 + np.exp(-x))),
    "hardswish": (qnn.hardswish, lambda x: x * np.clip(x + 3, 0, 6) / 6),
    "leaky_relu": (lambda x, *rest: qnn.leaky_relu(x, -0.3, *rest), lambda x: np.where(x < 0, -0.3 * x, x)),
    "softmax": (qnn.softmax, softmax),
    "avg_pool2d": (
        lambda x, *rest: qnn.avg_pool2d(x, *rest, (1, 5), (1, 5), (0, 1, 0, 0), 1, layout="NCHW"),
        lambda x: x.sum(-1, keepdims=True) / 5,
    ),
    "concatenate": (
        lambda x, scale, zero, *result: qnn.concatenate([x, x], [scale] * 2, [zero] * 2, *result, 1),
        lambda x: np.concatenate([x, x], 1),
    ),
    "mul": (lambda x, scale, zero, *result: qnn.mul(x, x, scale, zero, scale, zero, *result), np.square),
}


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16"])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_results_are_the_nearest_integers(name, dtype):
    operator, function = FUNCTIONS[name]
    data = np.random.default_rng(3).permutation(256).astype("int8").astype(dtype).reshape(1, 4, 16, 4)
    actual = evaluated(lambda x: operator(x, const(0.02), const(100), const(0.007), const(20)), data)
    real = function((data.astype("float64") - 100) * 0.02) / 0.007 + 20
    assert actual.dtype == dtype
    np.testing.assert_allclose(actual, real.clip(np.iinfo(dtype).min, np.iinfo(dtype).max), atol=0.501, rtol=0)


def test_sums_round_each_operand_and_saturate():
    a, b = np.array([[1, 100], [255, 3]], "uint8"), np.array([7, 250], "uint8")
    parameters = const([0.5, 1.0]), ZERO, const(0.5), const(4), ONE, const(2)
    sums = evaluated(lambda x, y: relay.Tuple([f(x, y, *parameters, 0) for f in (qnn.add, qnn.subtract)]), a, b)
    np.testing.assert_array_equal(sums, [[[5, 175], [255, 128]], [[1, 0], [255, 0]]])


def test_one_simulation_serves_any_type_and_any_number_of_scales():
    x, code = relay.var("x", shape=(2, 2)), relay.var("code", shape=(), dtype="int32")
    scale = relay.var("scale", shape=(relay.Any(),))
    body = qnn.simulated_dequantize(qnn.simulated_quantize(x, scale, const(1), 0, code), scale, const(1), 0, code)
    run = relay.create_executor("vm", IRModule.from_expr(body)).evaluate()
    data = np.array([[0.3, 500], [-3.2, 7]], "float32")
    for scales, dtype, expected in [
        ([1], "int8", [[0, 126], [-3, 7]]),
        ([1, 2], "uint8", [[0, 254], [-2, 8]]),
        ([1], "disable", data),
    ]:
        result = run(x=data, scale=np.array(scales, "float32"), code=np.int32(SQNN_DTYPE_TO_CODE[dtype]))
        np.testing.assert_array_equal(result.numpy(), expected)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x: qnn.dequantize(x, const([1.0, 2.0]), ZERO), r"scale of data has shape \[2\].*vector of 3"),
        (lambda x: qnn.dequantize(x, ONE, ONE), "the zero point of data is float32"),
        (lambda x: qnn.quantize(x, ONE, ZERO), "data is int8, and must be one of float16"),
        (lambda x: qnn.requantize(x, ONE, ZERO, ONE, ZERO, rounding="UP"), "unknown rounding 'UP'"),
        (lambda x: qnn.concatenate([x, x], [ONE], [ZERO], ONE, ZERO, 0), "2 tensors, 1 scales and 1 zero points"),
        (lambda x: qnn.requantize(x, ONE, ZERO, const(0.0), ZERO), "scale that is zero"),
    ],
)
def test_bad_parameters_are_named(build, message):
    with pytest.raises(BatonError, match=message):
        both_ways(build, np.zeros((2, 3), "int8"))

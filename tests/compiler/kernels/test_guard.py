"""No output is drowned by an input that it hardly depends on, whichever algorithm computes it."""

import numpy as np
import pytest
from compiler.kernels.layers import op
from hypothesis import given, settings
from hypothesis import strategies as st
from support import random_array

import baton
from baton import ir
from baton.base import dims, target
from baton.compiler import kernels
from baton.compiler.options import scope
from baton.ops import interpreter

NARROWER = {"x86_64": ["llvm -mattr=-avx512f", "llvm -mcpu=x86-64"]}.get(target.host().arch, [])
OUTLIERS = [-9999, 1e6, 1.7e9, 1e20, 9.96921e36, np.inf, -np.inf, np.nan]


def convolution(x, filters, **window):
    return op("nn.conv2d", x, ir.Constant(filters), data_layout="NHWC", kernel_layout="HWIO", **window)


def plain_sum(x, filters, window):
    call = convolution(ir.Constant(x.astype("float64")), filters.astype("float64"), **window)
    return interpreter.evaluate(call)


def compiled(shape, filters, window, algorithm, machine="llvm", threads=2):
    with scope(lambda *_: {"algorithm": algorithm}):
        module = ir.IRModule.from_expr(convolution(ir.var("x", shape=shape), filters, **window))
        model = baton.compile(module, machine, threads, precision="fast" if "rounded" in algorithm else "float32")
    return lambda x: model.run({"x": x})["out0"]


def share_of_the_bound(actual, x, filters, window, algorithm):
    expected, mass = plain_sum(x, filters, window), plain_sum(np.abs(x), np.abs(filters), window)
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(actual[~finite], expected[~finite])
    median = np.median(mass[finite]) if finite.any() else 0
    allowed = (1e-2 if "rounded" in algorithm else 1e-3) * np.maximum(mass[finite], median) + 1e-40
    return np.max(np.abs(actual[finite] - expected[finite]) / allowed, initial=0)


def spoiled(rng, shape):
    """Data of some scale, perhaps with zeros and a black border, and outliers in one of several arrangements."""
    x = random_array(rng, shape) * np.float32(rng.choice([1, 1, 1, 1e-25, 1e-3, 1e12]))
    x = np.maximum(x, 0) if rng.random() < 0.4 else x
    x[:, :, : int(shape[2] * rng.choice([0, 0, 0.3, 0.7]))] = 0
    for _ in range(rng.integers(1, 3)):
        spot = [slice(start := rng.integers(n), start + rng.choice([1, 1, 3, n])) for n in shape]
        if rng.random() < 0.3:
            spot = rng.random(shape[: rng.choice([3, 4])]) < rng.choice([0.002, 0.05])
        x[tuple(spot) if isinstance(spot, list) else spot] = rng.choice([*OUTLIERS, 10 ** rng.uniform(1, 7)])
    return x


def some_filters(rng, shape, kind):
    filters = random_array(rng, shape) / 12
    match kind:
        case "pruned":
            filters *= rng.random(shape) < 0.5
        case "masked":
            filters[:, shape[1] // 2 + 1 :] = 0
        case "blind to a channel":
            filters[:, :, 0, rng.random(shape[-1]) < 0.6] = 0
        case "uneven":
            filters *= (10 ** rng.uniform(-3, 0, shape[-1]) * 10 ** rng.uniform(-2, 0, (shape[2], 1))).astype("f")
    return filters


@pytest.mark.parametrize("precision", ["float32", "fast"])
@settings(max_examples=settings().max_examples // 2)
@given(st.data())
def test_every_output_is_within_the_bound(precision, data):
    def pair(*values):
        return data.draw(st.tuples(st.sampled_from(values), st.sampled_from(values)))

    rng, (inputs, outputs) = np.random.default_rng(data.draw(st.integers(0, 1 << 30))), pair(3, 20, 64)
    kind = data.draw(st.sampled_from(["dense", "pruned", "masked", "blind to a channel", "uneven"]))
    shape, filters = (1, *pair(13, 30), inputs), some_filters(rng, (*pair(3, 1, 5), inputs, outputs), kind)
    window = {"strides": pair(1, 1, 2), "dilation": pair(1, 1, 2), "padding": pair(1, 0, 2)}
    machine = data.draw(st.sampled_from(["llvm", *NARROWER]))
    call = convolution(ir.var("x", shape=shape), filters, **window)
    offered = kernels.knobs(call, target.parse(machine), precision)["algorithm"]
    wanted = [name for name in offered if ("rounded" in name) == (precision == "fast")]
    algorithm = data.draw(st.sampled_from([*wanted, "paired"] if precision == "float32" else wanted or offered))
    run = compiled(shape, filters, window, algorithm, machine)
    for _ in range(12):
        x = spoiled(rng, shape)
        assert share_of_the_bound(run(x), x, filters, window, algorithm) <= 1


@pytest.mark.parametrize("algorithm", ["winograd 4x4", "winograd 6x6", "paired", "rounded", "rounded_winograd 2x2"])
def test_a_fill_value_stays_in_its_windows_at_any_size_and_number_of_threads(algorithm):
    rng, window = np.random.default_rng(0), {"padding": 1}
    filters, shape = random_array(rng, (3, 3, 24, 40)) / 12, (1, dims.Symbol("height"), 33, 24)
    one, three = (compiled(shape, filters, window, algorithm, threads=n) for n in (1, 3))
    for height, fill in zip([1, 2, 9, 40] * 2, OUTLIERS, strict=True):
        x = random_array(rng, (1, height, 33, 24))
        x[0, height // 2, 20] = fill
        assert share_of_the_bound(one(x), x, filters, window, algorithm) <= 1
        assert one(x).tobytes() == three(x).tobytes()


@pytest.mark.parametrize("algorithm", ["winograd 4x4", "paired"])
def test_black_borders_and_zeros_do_not_set_it_off(algorithm):
    """A repaired pixel is the plain sum, which rounds the same wherever it lies in a tile; no fast one does."""
    rng, window = np.random.default_rng(1), {"padding": 1}
    filters, x = random_array(rng, (3, 3, 32, 32)) / 12, np.maximum(random_array(rng, (1, 48, 48, 32)), 0)
    x[:, :9] = x[:, -7:] = 0
    run, tiny = compiled(x.shape, filters, window, algorithm), np.float32(2.0**-100)
    fast, repaired = run(x), run(x * tiny) / tiny  # Data so small is always repaired, and a power of two is exact.
    assert (fast != repaired).any(-1)[0, 9:-7].all()


def test_a_time_stamp_leaves_the_outputs_that_ignore_it_alone():
    rng = np.random.default_rng(2)
    x, weights = random_array(rng, (1, 1, 50, 384)), random_array(rng, (1, 1, 384, 99)) / 20
    x[..., 0], weights[..., 0, ::3] = 1.7e9, 0
    error = compiled(x.shape, weights, {}, "paired")(x) - plain_sum(x, weights, {})
    assert np.abs(error[..., ::3]).max() < 1e-5


@pytest.mark.parametrize("machine", ["llvm", "c"])
def test_a_very_long_sum_keeps_its_digits(machine):
    depth = 1 << 20
    module = ir.IRModule.from_expr(op("nn.dense", ir.var("x", shape=(2, depth)), ir.var("w", shape=(3, depth))))
    inputs = {"x": np.full((2, depth), 0.1, "float32"), "w": np.ones((3, depth), "float32")}
    np.testing.assert_allclose(baton.compile(module, machine).run(inputs)["out0"], depth / 10, rtol=2e-4)


def test_a_very_long_row_is_normalized_right():
    x, data = ir.var("x", shape=(1, 1 << 23)), np.tile(np.float32([0.1, 0.3]), (1, 1 << 22))
    result = baton.compile(ir.IRModule.from_expr(op("nn.softmax", x))).run({"x": data})["out0"]
    np.testing.assert_allclose(result.sum(dtype="float64"), 1, rtol=1e-4)

"""Activations of 16 bits, where the rounding depends on more than the operator."""

import numpy as np
import pytest
from frontends.tflite.building import Op, Reference, T, build, fixed
from frontends.tflite.test_edges import agree, fed, imported, run
from frontends.tflite.test_operators import DRAWS, compare, model_of

import baton
from baton.base import errors
from baton.ops import interpreter

rng = np.random.default_rng(0)
EVERY = np.arange(-32768, 32768)


def int16(values, scale=1e-4):
    return fed(values, "int16", scale=np.float32(scale))


def result(scale, dtype="int16", zero=0):
    return T((), dtype, np.float32(scale), zero)


def anything(*shape, scale=1e-4):
    return int16(rng.choice(EVERY, shape), scale)


def interpreted_agrees(op):
    content, inputs = build(op), {t.name: t.value for t in op.inputs if hasattr(t, "value")}
    np.testing.assert_equal(interpreter.run(imported(content), inputs), Reference(content).run(inputs))


@pytest.mark.parametrize("target", ["llvm", "c"])
@pytest.mark.parametrize("key", ["CONV_2D-convolution-int16", "SOFTMAX-normalized-int16", "SVDF-svdf-int8"])
def test_compiled_code_gives_the_same_bits(key, target):
    module, reference, rng = model_of(key, DRAWS)
    model = baton.compile(module, target, threads=1)
    for _ in range(4):
        compare(model.run(inputs := reference.random_inputs(rng)), reference.run(inputs))


@pytest.mark.parametrize("name", ["LOGISTIC", "TANH"])
@pytest.mark.parametrize("scale", [2**-13, 2**-12, 2**-11, 3e-4, 0.01])
def test_squashing_every_value(name, scale):
    interpreted_agrees(Op(name, [int16(EVERY, scale)], [result(2**-15)]))


@pytest.mark.parametrize("name", ["SQRT", "RSQRT", "LOG", "NEG"])
def test_functions_of_every_positive_value(name):
    interpreted_agrees(Op(name, [int16(EVERY[EVERY > 0])], [result(1e-4 if name == "NEG" else 3e-4)]))


@pytest.mark.parametrize("name", ["ABS", "RELU", "LEAKY_RELU", "EXP", "GELU", "SOFTMAX"])
def test_multipliers_and_tables_are_right_to_their_last_bits(name):
    options = {"LEAKY_RELU": ("LeakyRelu", {"alpha": 0.3}), "SOFTMAX": ("Softmax", {"beta": 0.7})}.get(name, ())
    x = int16(np.random.default_rng(0).permutation(EVERY).reshape(-1, 4), 1.1e-4)
    interpreted_agrees(Op(name, [x], [result(2**-15 if name == "SOFTMAX" else 1.3e-4)], options))


def test_a_products_multiplier_is_in_double_precision():
    interpreted_agrees(Op("MUL", [anything(60000, scale=1.1e-4), anything(60000)], [result(3.7e-4)], ("Mul", {})))


def test_a_sum_beyond_32_bits():
    """And rows of every size, down to those whose products lie near ties."""
    x = int16(np.r_[np.full((1, 999), -32768), rng.choice(EVERY, (300, 999))])
    weight = fixed(np.r_[np.full((1, 999), 127), rng.integers(-127, 128, (19, 999))], "int8", scale=np.float32(0.01))
    bias = fixed(rng.integers(-(2**29), 2**29, 20), "int64", scale=np.float32(1e-6))
    agree(Op("FULLY_CONNECTED", [x, weight, bias], [result(0.2)], ("FullyConnected", {})))


def test_weights_of_16_bits():
    weight = fixed(rng.integers(-3000, 3000, (20, 16)), "int16", scale=np.float32(1e-4))
    interpreted_agrees(Op("FULLY_CONNECTED", [anything(50, 16), weight, None], [result(2e-4)], ("FullyConnected", {})))


@pytest.mark.parametrize("bias_type", [0, 2, 4])
def test_a_transposed_convolution_whose_shape_is_an_input(bias_type):
    weight = fixed(rng.integers(-127, 128, (5, 2, 3, 4)), "int8", scale=np.float32(rng.uniform(0.002, 0.004, 5)))
    options = "TransposeConv", {"strideH": 1, "strideW": 2, "quantizedBiasType": bias_type}

    def layer(*shape):
        y = T((1, 3, 12, 5), "int16", np.float32(2e-4))
        return Op("TRANSPOSE_CONV", [fed(shape, "int32"), weight, anything(1, 3, 6, 4)], [y], options)

    interpreted_agrees(layer(1, 3, 12, 5))
    if not bias_type:
        with pytest.raises(errors.InputError, match=r"holds 11, and must be \[1, 3, 12, 5\]"):
            run(layer(1, 3, 11, 5))


@pytest.mark.parametrize("name", ["ADD", "SUB"])
@pytest.mark.parametrize("is_older", [False, True])
def test_scales_that_are_powers_of_two(name, is_older):
    operands = [anything(999, scale=2**-12), anything(999, scale=2**-15)]
    for inputs in (operands, operands[::-1]):
        interpreted_agrees(Op(name, inputs, [result(2**-12)], (name.title(), {"potScaleInt16": is_older})))


@pytest.mark.parametrize(("old", "new"), [("int8", "int16"), ("int16", "int8"), ("int16", "int32")])
def test_changes_of_width(old, new):
    interpreted_agrees(Op("QUANTIZE", [fed(EVERY.astype(old), old, scale=np.float32(1e-4))], [result(3e-3, new)]))


def test_results_of_other_types():
    fractions = [anything(5000, scale=2**-15) for _ in range(2)]
    interpreted_agrees(Op("MUL", fractions, [result(2**-7, "int8")], ("Mul", {})))
    slopes = fixed(rng.integers(-100, 100, 9), "int8", scale=np.float32(0.01), zero=3)
    interpreted_agrees(Op("PRELU", [anything(50, 9), slopes], [result(1.3e-4)]))
    scores = fed(rng.integers(-128, 128, (50, 7)), "int8", scale=np.float32(0.1))
    interpreted_agrees(Op("SOFTMAX", [scores], [result(2**-16, zero=-32768)], ("Softmax", {"beta": 1})))


def test_order_is_that_of_the_real_values():
    a, b = int16([1, 2, 3, 30000], 2e-4), int16([3, 4, 5, 30001], 1e-4)
    assert run(Op("LESS", [a, b], [T((), "bool")]))[0].tolist() == [True, False, False, False]


def test_what_has_no_int16_kernel_is_refused():
    with pytest.raises(errors.UnsupportedError, match="only int8 and uint8"):
        imported(build(Op("FLOOR", [anything(3)], [result(1e-4)])))

"""Ties, zeros, extremes and rare options: where an importer is apt to differ from LiteRT in silence."""

import numpy as np
import pytest
from frontends.tflite.building import (
    RELU,
    TANH,
    Op,
    Reference,
    T,
    build,
    draw,
    edited,
    fixed,
    flexbuffers,
    schema,
    with_subgraphs,
)
from frontends.tflite.cases import Maker, lstm

import baton
from baton.base import errors
from baton.frontends import tflite
from baton.ops import interpreter

EXTREMES = [0, -0.9, 127.9, 128, -129, 255.9, 256, 2**31, -(2**31), 2**32, 2.0**63, -3e38, np.inf, -np.inf, np.nan]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def fed(values, dtype="float32", **quantization):
    """An input of the model, which carries the value that it is to be given."""
    value = np.asarray(values, dtype)
    tensor = T(value.shape, dtype, **quantization)
    tensor.value, tensor.name = value, f"input_{id(tensor)}"
    return tensor


def imported(content):
    return tflite.from_tflite(tflite.parse(content, "model"), {}, None, "model")


def feed(operators):
    return {t.name: t.value for op in operators for t in op.inputs if hasattr(t, "value")}


def run(*operators, outputs=None):
    model = baton.compile(imported(build(*operators, outputs=outputs)), threads=1)
    return list(model.run(feed(operators)).values())


def agree(*operators, outputs=None):
    expected = Reference(build(*operators, outputs=outputs)).run(feed(operators))
    for ours, theirs in zip(run(*operators, outputs=outputs), expected.values(), strict=True):
        if theirs.dtype.kind == "f":
            np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=2e-6, strict=True)
        else:
            np.testing.assert_array_equal(ours, theirs, strict=True)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "uint32", "int64"])
def test_a_cast_saturates(dtype):
    agree(Op("CAST", [fed(EXTREMES)], [T((), dtype)]))


@pytest.mark.parametrize(("old", "new"), [("int16", "float32"), ("int32", "int64"), ("float32", "uint8")])
def test_a_bitcast_changes_the_width(rng, old, new):
    agree(Op("BITCAST", [fed(draw(rng, (3, 2), old), old)], [T((), new)]))


@pytest.mark.parametrize(("low", "high", "bits"), [(-6, 6, 8), (-3, 3, 4), (-0.3, 0.3, 16), (0, 6, 8), (-2, 0, 2)])
def test_fake_quantization_moves_its_range_the_same_way(low, high, bits):
    options = {"min": low, "max": high, "numBits": bits}
    agree(Op("FAKE_QUANT", [fed(np.linspace(-7, 7, 281))], [T()], ("FakeQuant", options)))


@pytest.mark.parametrize(
    ("bounds", "dtype"),
    [
        ((0, 0.3, 0.1), "float32"),
        ((1, 1.3, 0.1), "float32"),
        ((0, 99, 0.01), "float32"),
        ((2**60 + 1, 2**60 + 6, 2), "int64"),
    ],
)
def test_a_range_is_counted_in_its_own_type(bounds, dtype):
    agree(Op("RANGE", [fixed(bound, dtype) for bound in bounds], [T((), dtype)]))


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
@pytest.mark.parametrize("options", [{}, {"alignCorners": True}, {"halfPixelCenters": True}])
def test_a_long_axis_is_resized_in_single_precision(rng, dtype, options):
    x = fed(draw(rng, (1, 200, 5, 2), dtype), dtype)
    agree(Op("RESIZE_BILINEAR", [x, fixed([333, 7])], [T((), dtype)], ("ResizeBilinear", options)))


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_log_softmax_gives_the_same_bits_at_any_scale(rng, dtype):
    for scale in (0.003, 0.05, 0.124, 0.126, 1, 40):
        x = fed(draw(rng, (3000, 7), dtype), dtype, scale=scale)
        content = build(Op("LOG_SOFTMAX", [x], [T((), dtype, 1 / 16, np.iinfo(dtype).max)]))
        inputs = {x.name: x.value}
        np.testing.assert_equal(interpreter.run(imported(content), inputs), Reference(content).run(inputs))


def test_softmax_scales_differences_and_not_values():
    agree(Op("SOFTMAX", [fed([[3e38, 1e38, 0], [1e6, 1e6 + 1, 1e6 - 2]])], [T()], ("Softmax", {"beta": 1.7})))


def test_concatenation_rounds_ties_the_same_way():
    parts = [fed(np.arange(256), "uint8", scale=0.1, zero=77), fed([1], "uint8", scale=0.6, zero=100)]
    agree(Op("CONCATENATION", parts, [T((), "uint8", 0.6, 100)], ("Concatenation", {})))


def test_the_best_none_are_none():
    agree(Op("TOPK_V2", [fed([1, 3]), fixed(0)], [T(), T((), "int32")]))


def test_a_shift_is_kept_within_the_word():
    agree(Op("RIGHT_SHIFT", [fed([7, -7, 9, -9], "int32"), fed([-2, -1, 40, 40], "int32")], [T((), "int32")]))


@pytest.mark.parametrize("asymmetric", [False, True])
@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_a_hybrid_layer_rounds_ties_the_same_way_and_its_bytes_are_signed(rng, dtype, asymmetric):
    x, weight = fed(rng.integers(-6, 7, (300, 21)) / 6), fixed(draw(rng, (4, 21), dtype), dtype, scale=0.002)
    agree(Op("FULLY_CONNECTED", [x, weight, None], [T()], ("FullyConnected", {"asymmetricQuantizeInputs": asymmetric})))


def float_lstm(seed):
    op = lstm(maker := Maker("float32", seed), "UNIDIRECTIONAL_SEQUENCE_LSTM")
    op.inputs[0] = fed(draw(maker.rng, op.inputs[0].shape, "float32"))
    return op


@pytest.mark.parametrize("seed", range(3))
def test_later_operators_see_the_state_that_a_layer_leaves(seed):
    first = float_lstm(seed)
    second, cell = Op(first.name, first.inputs, [T()], first.options), Op("NEG", [first.inputs[19]], [T()])
    agree(first, second, cell, outputs=[*second.outputs, *cell.outputs])


def test_recurrent_weights_may_be_diagonal(rng):
    op = float_lstm(0)
    op.inputs[5:9] = [gate and fixed(draw(rng, 8, "float32"), "float32") for gate in op.inputs[5:9]]
    op.inputs[16:19] = None, None, T((2, 8), variable=True)
    op.options[1]["diagonalRecurrentTensors"] = True
    agree(op)


def test_a_branch_that_a_constant_rules_out_need_not_fit():
    arms = build(Op("RESHAPE", [T((4,)), fixed([2, 2])], [T()])), build(Op("NEG", [T((3,))], [T()]))
    op = Op(
        "IF", [fixed([False], "bool"), fed([1, 2, 3])], [T()], ("If", {"thenSubgraphIndex": 1, "elseSubgraphIndex": 2})
    )
    [result] = interpreter.run(imported(with_subgraphs(build(op), *arms)), feed([op])).values()
    assert result.tolist() == [-1, -2, -3]


def test_a_slice_to_the_end_starts_where_the_file_says():
    def rest(begin, *shape):
        return Op("SLICE", [fed(np.arange(12).reshape(3, 4)), fed(begin, "int32"), fixed([-1, 2])], [T(shape)])

    agree(rest([0, 1]))
    agree(rest([1, 2], 2, 2))
    with pytest.raises(errors.InputError, match="starts at 2 and not at 0"):
        run(rest([2, 1]))


def layer(weight, **options):
    return Op("FULLY_CONNECTED", [fed([[1, 2]]), weight, None], [T()], ("FullyConnected", options))


def test_an_empty_quant_spec_asks_for_nothing():
    agree(layer(fixed([[1, 2]], "int8", scale=0.1), quantSpec=[]))


REFUSED = {
    "index -1 of a GATHER is negative": Op("GATHER", [fed([1, 2]), fed([-1], "int32")], [T()], ("Gather", {})),
    "index -2 of a SLICE is negative": Op("SLICE", [fed([1, 2]), fed([-2], "int32"), fixed([1])], [T()]),
    "index 2 is out of range": Op("SLICE", [fed([1, 2]), fed([1], "int32"), fixed([2])], [T()]),
    "negative exponent -2": Op("POW", [fed([3], "int32"), fed([-2], "int32")], [T((), "int32")]),
    "cannot be negative": Op("PAD", [fed([1, 2]), fixed([[-1, 1]])], [T()]),
    "do not lead from 5 to 1": Op("RANGE", [fixed(5), fixed(1), fixed(1)], [T((), "int32")]),
    "add up to 2": Op("SPLIT_V", [fed([1, 2, 3]), fixed([1, 1]), fixed(0)], [T(), T()], ("SplitV", {"numSplits": 2})),
    "narrow_range": Op("FAKE_QUANT", [fed([1])], [T()], ("FakeQuant", {"max": 1, "numBits": 8, "narrowRange": True})),
    "fused activation": Op(
        "CONCATENATION", [fed([1]), fed([2])], [T()], ("Concatenation", {"fusedActivationFunction": RELU})
    ),
    "differ in scale": Op("PACK", [fed([1], "int8", scale=0.1)], [T((), "int8", 0.2)], ("Pack", {"valuesCount": 1})),
    "zero point is not 0": layer(fixed([[1, 2]], "uint8", scale=0.1, zero=128)),
    "quant_spec": layer(fixed([[1, 2]], "int8", scale=0.1), quantSpec=list(flexbuffers.Dumps({"spec": "new"}))),
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_litert_refuses_is_refused(message):
    op = REFUSED[message]
    with pytest.raises((RuntimeError, ValueError)):
        Reference(build(op)).run(feed([op]))
    with pytest.raises(errors.BatonError, match=message):
        run(op)


def test_an_option_from_a_newer_schema_is_refused():
    op = Op("GELU", [fed([1])], [T()], ("Gather", {"batchDims": 1}))  # A table of two fields, where GELU has one.
    content = edited(
        build(op),
        lambda model: vars(model.subgraphs[0].operators[0]).update(
            builtinOptionsType=schema.BuiltinOptions.GeluOptions
        ),
    )
    with pytest.raises(errors.UnsupportedError, match="option number 1, which is unknown"):
        imported(content)


def test_where_the_reference_kernels_are_at_fault_the_true_result_is_given():
    [total] = run(Op("ADD", [fed([0.5]), fed([1])], [T()], ("Add", {"fusedActivationFunction": TANH})))
    np.testing.assert_allclose(total, np.tanh([1.5]), rtol=1e-6)
    [negated] = run(Op("NEG", [fed([-128, 0, 5], "int8", scale=0.1, zero=5)], [T((), "int8", 0.1, 5)]))
    assert negated.tolist() == [127, 10, 5]

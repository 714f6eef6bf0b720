"""What the cases of the recurrent and attention converters leave out: references, other sizes and types, refusals."""

import ml_dtypes
import numpy as np
import pytest
from frontends.onnx.case import case, check_against_onnxruntime, run_reference, tensor, weight
from frontends.onnx.cases import attention, microsoft, recurrent
from support import assert_close, run_onnxruntime

import baton
from baton import relay
from baton.ops import interpreter
from baton.ops.recurrence import ACTIVATIONS

SEQUENCE = {"x": tensor(4, 2, 3), "w": weight(1, 5, 3), "r": weight(1, 5, 5)}
EVERY_ACTIVATION = "Affine Elu HardSigmoid LeakyRelu Relu ScaledTanh Sigmoid Softplus Softsign Tanh ThresholdedRelu"
ACTIVATED = [
    recurrent.layer("RNN", f'activations=["{name}"], activation_alpha=[0.4], activation_beta=[0.3]')
    for name in EVERY_ACTIVATION.split()
]


@pytest.mark.parametrize("layer", [*recurrent.CASES, *ACTIVATED, *attention.CASES[:3]], ids=lambda layer: layer.nodes)
def test_references_agree_with_onnxruntime_after_a_trip_through_text(layer):
    model, inputs = layer.build(layer.opsets[0])
    module = baton.load(model)
    actual = interpreter.run(relay.fromtext(module.astext(show_meta_data=True)), inputs)
    equivalent, _ = layer.build(layer.opsets[0], layer.same_as)
    for found, expected in zip(actual.values(), run_onnxruntime(equivalent, inputs).values(), strict=True):
        assert_close(found, expected)


def test_every_activation_is_checked():
    assert set(EVERY_ACTIVATION.lower().split()) == set(ACTIVATIONS)


def test_one_compile_serves_every_length_and_batch():
    model, _ = recurrent.layer("GRU", recurrent.BOTH, steps=("t", 1), batch=("n", 1), hidden=300).build(14)
    compiled, rng = baton.compile(model, threads=2), np.random.default_rng(0)
    for steps, batch in [(1, 1), (40, 2), (3, 37)]:
        check_against_onnxruntime(model, {"x": rng.standard_normal((steps, batch, 6), "float32")}, compiled)
    empty = compiled.run({"x": np.zeros((0, 2, 6), "float32")})
    assert empty["y"].shape == (0, 2, 2, 300)
    assert_close(empty["yh"], np.zeros((2, 2, 300), "float32"))


def test_batch_first_in_half_precision():
    values = {"x": tensor(2, 4, 3, dtype="float16"), "w": weight(1, 20, 3, dtype="float16")}
    model, inputs = case(
        "y, h = LSTM<layout=1, hidden_size=5>(x, w, r)", r=weight(1, 20, 5, dtype="float16"), **values
    ).build(14)
    actual = baton.compile(model).run(inputs)
    for name, expected in run_reference(model, inputs).items():  # onnxruntime has neither.
        assert_close(actual[name], expected)


@pytest.mark.parametrize("length", [-1, 5])
def test_impossible_sequence_length_is_refused(length):
    model, inputs = case('y = RNN(x, w, r, "", n)', n=np.array([4, length], "int32"), **SEQUENCE).build(14)
    with pytest.raises(baton.BatonError, match=f"length {length}"):
        baton.compile(model).run(inputs)
    with pytest.raises(baton.BatonError, match=f"length {length}"):
        interpreter.run(baton.load(model), inputs)


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
def test_query_that_sees_no_key_gives_zeros_whatever_it_holds(dtype):
    ones = np.ones((1, 1, 2, 4), dtype)
    query = (ones * np.array([[np.nan], [1]])).astype(dtype)
    model, inputs = case("y = Attention(q, k, v, m)", q=query, k=ones, v=ones, m=np.tri(2, k=-1, dtype=bool)).build(23)
    assert baton.compile(model).run(inputs)["y"].tolist() == [[[[0] * 4, [1] * 4]]]


def test_decoder_takes_its_total_length_from_the_mask():
    """As the exports for onnxruntime-genai do."""
    nodes = f"""
        s = Shape<start=1>(m) t = Cast<to=6>(s) total = Squeeze(t) one = Constant<value_ints=[1]>()
        count = ReduceSum<keepdims=0>(m, one) last = Sub(count, one) n = Cast<to=6>(last)
        y, nk, nv = com.microsoft.GroupQueryAttention<{microsoft.HEADS}, do_rotary=1>(q, "", "", pk, pv, n, total, c, z)
    """
    values = {"q": tensor(1, ("s", 1), 128), "m": tensor(1, ("t", 1), dtype="int64"), **microsoft.past(("p", 0), 1)}
    model, _ = case(nodes, c=weight(12, 8), z=weight(12, 8), **values).build(21)
    compiled, rng = baton.compile(model, threads=2), np.random.default_rng(0)
    key = value = np.zeros((1, 2, 0, 16), "float32")
    for count in (4, 1, 3):
        mask = np.ones((1, key.shape[2] + count), "int64")
        inputs = {"q": rng.standard_normal((1, count, 128), "float32"), "m": mask, "pk": key, "pv": value}
        check_against_onnxruntime(model, inputs, compiled)
        _, key, value = compiled.run(inputs).values()


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (case('y = RNN<activations=["Swish"]>(x, w, r)', **SEQUENCE), "unknown activation 'swish'"),
        (case('y = RNN<direction="up">(x, w, r)', **SEQUENCE), "unknown direction 'up'"),
        (case("y = RNN<hidden_size=6>(x, w, r)", **SEQUENCE), "hidden_size is 6"),
        (case("y = GRU(x, w, r)", **SEQUENCE), r"W has shape \[1, 5, 3\], and should have \[1, 15, 3\]"),
        (case("y = Attention(q, k, v)", **attention.FLAT), "needs the attribute kv_num_heads"),
        (case("y = Attention(k, q, q)", **attention.GROUPED), "2 query heads do not divide among 4"),
        (case('y = Attention(q, k, v, "", k)', **attention.GROUPED), "must be given together"),
        (microsoft.fused("y = Attention<num_heads=2, do_rotary=1>(x, w, b)", **microsoft.PROJECTED), "do_rotary"),
        (microsoft.fused("y = Attention(x, w, b)", **microsoft.PROJECTED), "num_heads"),
        (
            microsoft.fused("y = MultiHeadAttention<num_heads=2, unidirectional=1>(q, k, v)", **microsoft.CROSS),
            "as many",
        ),
        (microsoft.fused('y = BiasAdd(x, "", x)', x=tensor(2)), "omitted"),
        (microsoft.fused('y = SkipLayerNormalization("", x, x)', x=tensor(2)), "omitted"),
    ],
)
def test_invalid_or_unsupported_node_is_refused(layer, message):
    with pytest.raises(baton.BatonError, match=message):
        baton.load(layer.build(23)[0])

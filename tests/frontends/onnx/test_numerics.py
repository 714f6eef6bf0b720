"""Where a converter could differ from its source in silence: tails, number types, defaults and long axes."""

import numpy as np
import pytest
from frontends.onnx.case import case, check_against_onnxruntime, fixed, ints, tensor
from support import run_onnxruntime

import baton
from baton import ir
from baton.base.errors import BatonError
from baton.ops.reduction import ArgMax

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def run(nodes, opset=21, **values):
    model, inputs = case(nodes, **values).build(opset)
    return baton.compile(model, threads=2).run(inputs)["y"]


def assert_same(compiled, model, inputs):
    np.testing.assert_equal(compiled.run(inputs), run_onnxruntime(model, inputs))


def check_exactly(nodes, opset=21, **values):
    model, inputs = case(nodes, **values).build(opset)
    assert_same(baton.compile(model), model, inputs)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("operator", "exact"),
    [
        ("Softplus", lambda x: np.logaddexp(x, 0)),
        ("Mish", lambda x: x * np.tanh(np.logaddexp(x, 0))),
        ("Elu", lambda x: np.where(x < 0, np.expm1(x), x)),
        ("Celu<alpha=4.0>", lambda x: np.where(x < 0, 4 * np.expm1(x / 4), x)),
        ("Selu<alpha=2.0, gamma=3.0>", lambda x: 3 * np.where(x < 0, 2 * np.expm1(x), x)),
    ],
)
def test_activations_keep_their_tails(operator, exact, dtype):
    x = np.concatenate([-np.geomspace(1e-30, 80, 300), np.geomspace(1e-30, 1e30, 300)]).astype(dtype)
    y = run(f"y = {operator}(x)", opset=28 if operator.startswith("Celu") else 22, x=x)
    np.testing.assert_allclose(y, exact(x.astype("float64")), rtol=1e-6 if dtype == "float32" else 1e-13)


def test_a_recurrent_softplus_keeps_its_tail():
    x, one = np.float32([-40, -20, 3]).reshape(1, 3, 1), fixed([[[1]]])
    y = run('y = RNN<hidden_size=1, activations=["Softplus"]>(x, w, r)', x=x, w=one, r=one)
    np.testing.assert_allclose(y.ravel(), np.logaddexp(x.ravel(), 0), rtol=1e-6)


@pytest.mark.parametrize("operator", ["ReduceL2<axes=[2]>", "GlobalLpPool", "LpPool<kernel_shape=[2]>"])
def test_norms_whose_squares_do_not_fit(operator):
    scales = np.float32([1e-30, 1, 1e30]).reshape(1, 3, 1)
    y = run(f"y = {operator}(x)", opset=17, x=scales * np.float32([3, -4]))
    np.testing.assert_allclose(y, 5 * scales, rtol=1e-6)


def test_the_mean_of_integers_whose_sum_does_not_fit():
    x = np.random.default_rng(0).integers(2**61, 2**62, (6, 9)) * np.array([[1], [-1]] * 3)
    expected = [int(np.sign(row[0])) * (abs(sum(row)) // len(row)) for row in x.tolist()]
    assert run("y = ReduceMean<keepdims=0>(x, axes)", x=x, axes=ints(1)).tolist() == expected


def test_a_long_running_total_does_not_drift():
    x = np.full((300_000, 2), 0.1, "float32")
    y = run("y = CumSum(x, axis)", x=x, axis=fixed(0, "int64"))
    np.testing.assert_allclose(y, x.cumsum(0, "float64"), rtol=2e-7)


def test_long_rows_are_normalized_without_drift():
    x = np.tile(np.float32([0.3, 0.1]), 2_000_001)
    wide, powers = x.astype("float64"), np.exp(x, dtype="float64")
    np.testing.assert_allclose(run("y = Softmax(x)", x=x), powers / powers.sum(), rtol=5e-5)
    y = run("y = LayerNormalization<epsilon=0.0>(x, scale)", x=x, scale=fixed([1]))
    np.testing.assert_allclose(y, (wide - wide.mean()) / wide.std(), rtol=5e-5)


@pytest.mark.parametrize("given", [np.asarray, lambda value: fixed(value, value.dtype)])
def test_an_exponent_is_not_rounded_to_the_type_of_the_base(given):
    check_exactly("y = Pow(x, e)", x=np.float32([-1, -2]), e=given(np.int64([2**30 + 1, 3])))
    check_exactly("y = Pow(x, e)", x=np.float16([-1, -1]), e=given(np.float32([4097, 4096.5])))
    check_exactly("y = Pow(x, e)", x=np.int32([0, -1]), e=given(np.int64([2**40, 2**40 + 1])))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_omitted_bounds_of_clip_are_finite(dtype):
    x, bound = np.array([-np.inf, -2, 2, np.inf], dtype), np.ones((), dtype)
    check_exactly("y = Clip(x, a) z = Clip(x, , a) v = Clip(x, b) w = Clip(x)", x=x, a=bound, b=fixed(1, dtype))
    check_exactly("y = Clip<max=1.0>(x)", opset=10, x=x.astype("float32"))


@pytest.mark.parametrize("transformation", ["half_pixel", "asymmetric", "half_pixel_symmetric"])
def test_nearest_pixels_are_those_of_float32(transformation):
    nodes = " ".join(
        f'{rounding} = Resize<coordinate_transformation_mode="{transformation}", nearest_mode="{rounding}">(x, , , s)'
        for rounding in ("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")
    )
    model, _ = case(nodes, x=tensor(("n", 1)), s=np.int64([1])).build(21)
    compiled = baton.compile(model)
    for old, new in np.random.default_rng(0).integers(2, 50, (150, 2)):
        assert_same(compiled, model, {"x": np.arange(old, dtype="float32"), "s": np.int64([new])})


@pytest.mark.parametrize("scale", [0.7, 1.3, 0.35, 1.2345678])
def test_a_scaled_size_is_that_of_float32(scale):
    model, _ = case("y = Resize(x, , s)", x=tensor(("n", 1)), s=fixed([scale])).build(21)
    compiled = baton.compile(model)
    for size in range(10, 400, 10):
        assert_same(compiled, model, {"x": np.arange(size, dtype="float32")})
    check_exactly("y = Resize(x, , s)", x=tensor(90, 180), s=fixed([scale, scale]))


def test_a_reflected_tie_in_a_grid():
    grid = np.stack(np.meshgrid(*[np.arange(-12, 13, dtype="float32") / 4] * 2), -1)[None]
    check_exactly('y = GridSample<mode="nearest", padding_mode="reflection">(x, g)', x=tensor(1, 1, 4, 4), g=grid)


@pytest.mark.parametrize("mask", [[[1], [0]], [[0]], [[1, 0, 1], [0, 1, 1]], [2, 3, 0, 3, 6, 0, 3, 6]], ids=str)
def test_the_masks_of_packed_attention(mask):
    values = {"x": tensor(2, 3, 8), "w": tensor(8, 24), "b": tensor(24), "m": np.int32(mask)}
    check_against_onnxruntime(*case("y = com.microsoft.Attention<num_heads=2>(x, w, b, m)", **values).build(21))


@pytest.mark.parametrize(
    "attributes",
    ["local_window_size=0", "softcap=-2.0", 'v_quant_type="NONE", kv_cache_bit_width=0, sliding_window_cache=0'],
)
def test_grouped_attention_with_values_that_look_unset(attributes):
    nodes = (
        f"y, pk, pv = com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=2, {attributes}>(q, k, v, , , n, t)"
    )
    values = {name: tensor(1, 4, 32) for name in "qkv"} | {"n": np.int32([3]), "t": np.asarray(4, "int32")}
    check_against_onnxruntime(*case(nodes, **values).build(21))


def test_positions_beyond_int32():
    """The zeros are only read, so they take no memory."""
    x = np.zeros(2**31 + 64, "uint8")
    x[-3] = 1
    assert run("y = ArgMax<keepdims=0>(x)", x=x) == x.size - 3
    with pytest.raises(BatonError, match="int32 cannot number"):
        baton.compile(ir.IRModule.from_expr(ArgMax()(ir.var("x", shape=x.shape, dtype="uint8"))))

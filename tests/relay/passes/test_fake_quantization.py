"""The passes on qnn operators. An integer program is compared with the float one that it came from."""

import numpy as np
import pytest

from baton import BatonError, ir, relay
from baton.ops import interpreter
from baton.relay import const, nn, qnn, transform
from baton.relay.testing.temp_op_attr import TempOpAttr

SHAPE = (1, 4, 6, 6)
ZERO = const(0)
RNG = np.random.default_rng(0)
INPUTS = {"x": RNG.integers(0, 256, SHAPE, "uint8"), "y": RNG.integers(-128, 128, SHAPE, "int8")}
X, Y = (relay.var(name, shape=SHAPE, dtype=array.dtype.name) for name, array in INPUTS.items())
KERNEL, BIAS = const(RNG.integers(-128, 128, (4, 4, 3, 3), "int8")), RNG.uniform(-2, 2, 4).astype("float32")
SCALES = np.array([1e-3, 2e-3, 1e-13, 5e-4], "float32")  # One channel is dead.


def module_of(body):
    return transform.InferType()(ir.IRModule.from_expr(relay.Function([X, Y], body)))


def names(module):
    return [node.op.name for node in ir.post_order(module["main"].body) if isinstance(node, ir.Call)]


def result(module):
    [value] = interpreter.run(module, INPUTS).values()
    return value.astype("float64")


def operands(per_channel=False):
    scale = const([0.01, 0.02, 0.005, 0.03]) if per_channel else const(0.017)
    return qnn.dequantize(X, const(0.02), const(120)), qnn.dequantize(Y, scale, const(-3), axis=1)


def convolved(x):
    return nn.conv2d(x, qnn.dequantize(KERNEL, const(SCALES), ZERO, axis=0), padding=1)


def quantized(body, **options):
    return qnn.quantize(body, const(0.031), const(9), **options)


REGIONS = {
    "layer": lambda x, y: nn.max_pool2d(nn.relu(nn.bias_add(convolved(x), const(BIAS))), 2),
    "residual": lambda x, y: relay.clip(convolved(x) + const(BIAS[:, None, None]) + y, 0, 2.5),
    "two layers": lambda x, y: convolved(x) - nn.conv2d(x, qnn.dequantize(KERNEL, const(1e-3), ZERO), padding=1),
    "gate": lambda x, y: relay.sigmoid(convolved(x)),
    "flattened": lambda x, y: nn.batch_flatten(relay.transpose(convolved(x), (0, 2, 3, 1))),
    "padded": lambda x, y: convolved(nn.pad(x, [(0, 0), (0, 0), (1, 0), (0, 2)])),
    "large constant": lambda x, y: (x + 100.0) - (y + 99.0),
    "sum beyond the result's range": lambda x, y: (x + y + x) * 0.25,
    "product": lambda x, y: x * y,
    "factors": lambda x, y: const(BIAS[:, None, None]) * x,
    "swish": lambda x, y: x * relay.sigmoid(x),
    "extremes": lambda x, y: relay.maximum(relay.minimum(x, y), const(-0.123)),
    "joined": lambda x, y: relay.concatenate([x, relay.split(y, 2, 1)[1], relay.ones((1, 1, 6, 6), "float32")], 1),
    "pooled": lambda x, y: nn.avg_pool2d(y, 3, padding=1, count_include_pad=True),
    "mean": lambda x, y: relay.mean(y, (2, 3)),
    "resized": lambda x, y: relay.image.resize2d(y, (9, 4)),
    "blocks": lambda x, y: relay.max(nn.depth_to_space(y, 2), 2),
    "leaky": lambda x, y: nn.leaky_relu(y, 0.1),
    "softmax": lambda x, y: nn.softmax(y, 1),
}


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("name", REGIONS)
def test_a_region_gives_the_same_within_one_step(name, per_channel):
    before = module_of(quantized(REGIONS[name](*operands(per_channel))))
    after = transform.FakeQuantizationToInteger(True, optional_qnn_ops=["nn.softmax"])(before)
    assert "qnn.dequantize" not in names(after)
    assert np.abs(result(after) - result(before)).max() <= 1


def test_a_layer_takes_the_form_that_back_ends_match():
    weight, bias = qnn.dequantize(KERNEL, const(0.5), ZERO), qnn.dequantize(const([1, 2, 3, 4]), const(0.01), ZERO)
    before = module_of(quantized(nn.bias_add(nn.conv2d(operands()[0], weight), bias), rounding="TOEVEN"))
    after = transform.FakeQuantizationToInteger()(before)
    assert names(after) == ["qnn.conv2d", "nn.bias_add", "qnn.requantize"]
    assert after["main"].body.attrs.rounding == "TOEVEN"


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x, y: relay.sin(x), "sin cannot be computed in integers; register_fake"),
        (lambda x, y: nn.softmax(x), "among optional_qnn_ops"),
        (lambda x, y: x + const(-np.inf), "a constant is not finite"),
        (lambda x, y: convolved(y), "sums values of different scales"),
        (lambda x, y: convolved(convolved(x)), "quantized to 8 bits"),
    ],
)
def test_a_region_without_an_integer_form_stays(build, message):
    module = module_of(quantized(build(*operands(per_channel=True))))
    assert ir.structural_equal(transform.FakeQuantizationToInteger()(module), module)
    with pytest.raises(BatonError, match=message):
        transform.FakeQuantizationToInteger(hard_fail=True)(module)


def test_a_users_rule_gets_the_affine_types():
    def negative(call, types):
        given = types[call.args[0]]
        zero_point = transform.FoldConstantExpr(-given.zero_point)
        return [-call.args[0].astype("int32"), transform.TensorAffineType(given.scale, zero_point, "int32")]

    before = module_of(quantized(-operands()[0]))
    with TempOpAttr("negative", "FTVMFakeQuantizationToInteger", negative):
        after = transform.FakeQuantizationToInteger(hard_fail=True)(before)
    assert names(after) == ["cast", "negative", "qnn.requantize"]
    np.testing.assert_array_equal(result(after), result(before))


def test_qat_converts_operators_that_no_quantize_follows():
    before = module_of(relay.sin(relay.split(nn.relu(nn.bias_add(convolved(operands()[0]), const(BIAS))), 2, 2)[1]))
    assert ir.structural_equal(transform.FakeQuantizationToInteger()(before), before)
    after = transform.FakeQuantizationToInteger(use_qat=True)(before)
    assert names(after)[-3:] == ["split", "qnn.dequantize", "sin"]
    np.testing.assert_allclose(result(after), result(before), atol=1e-4)


def test_a_deep_region_needs_no_recursion():
    value = operands()[0]
    for _ in range(1500):
        value = relay.maximum(value, value)
    assert "qnn.dequantize" not in names(transform.FakeQuantizationToInteger()(module_of(quantized(value))))


def integer_network():
    padded = nn.pad(X, [(0, 0), (0, 0), (1, 1), (1, 1)], 120)
    sums = qnn.conv2d(padded, KERNEL, const(120), const([1, 2, 3, 4]), const(0.02), const(SCALES), (3, 3), 4)
    parameters = const(0.03), const(1)
    layer = qnn.requantize(sums, const(SCALES * 0.02), ZERO, *parameters, axis=1)
    joined = qnn.concatenate([layer, qnn.tanh(layer, *parameters * 2)], parameters[:1] * 2, [ZERO] * 2, *parameters, 1)
    return module_of(qnn.add(joined, joined, *parameters * 3))


def test_layouts_carry_through_quantized_operators():
    before = integer_network()
    after = transform.ConvertLayout({"qnn.conv2d": ["NHWC", "default"]})(before)
    assert names(after).count("layout_transform") == 3  # The data, the weight and the result.
    np.testing.assert_array_equal(result(after), result(before))


def test_padding_with_the_zero_point_folds_into_a_convolution():
    before = integer_network()
    after = transform.FoldExplicitPadding()(before)
    assert "nn.pad" not in names(after)
    np.testing.assert_array_equal(result(after), result(before))


def test_canonicalizing_leaves_no_quantized_operator():
    before = integer_network()
    after = qnn.transform.CanonicalizeOps()(qnn.transform.Legalize()(before))
    assert "nn.conv2d" in names(after) and not any(name.startswith("qnn.") for name in names(after))
    np.testing.assert_array_equal(result(relay.parse(after.astext())), result(before))


def test_quantized_constants_fold_only_when_asked():
    module = module_of(quantized(const([0.31, -0.62])))
    assert names(transform.FoldConstant()(module)) == ["qnn.quantize"]
    assert transform.FoldConstant(fold_qnn=True)(module)["main"].body.data.numpy().tolist() == [19, -11]


@pytest.mark.parametrize("order", [relay.argmax, relay.argmin, relay.argsort])
def test_ordering_needs_no_dequantize_unless_scales_differ(order):
    for value, count in zip(operands(per_channel=True), (1, 2), strict=True):
        before = module_of(order(value, 1))
        after = transform.SimplifyExpr()(before)
        assert len(names(after)) == count
        np.testing.assert_array_equal(result(after), result(before))

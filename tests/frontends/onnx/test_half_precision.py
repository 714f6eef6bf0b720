"""An operator's result in a float16 model keeps its range and its digits on the way to the next."""

import numpy as np
import onnx
import pytest
from support import assert_close, onnx_model, run_onnxruntime

import baton
from baton import ir, relay

OF_ONE = """
    Exp Sinh Softplus Softsign Mish Gelu Elu Celu Sigmoid Tanh Erf Reciprocal HardSwish LeakyRelu Softmax LogSoftmax
    ReduceSum ReduceMean ReduceL1 ReduceL2 ReduceSumSquare ReduceLogSumExp Shrink<bias=0.25>
    GlobalAveragePool LpPool<kernel_shape=[2,2]> AveragePool<kernel_shape=[2,3]> LpNormalization
    MeanVarianceNormalization LRN<size=3> Selu HardSigmoid
""".split()  # noqa: SIM905
NODES = [f"r = {operator}(x)" for operator in OF_ONE] + [
    "r = Pow(x, three)",
    "r = Pow(v, third)",
    "r = Mean(x, v, v)",
    "r = CumSum(x, axis)",
    "r = Gemm<alpha=30000.0, beta=0.3>(m, m, v)",
    "r = LayerNormalization(x, v, v)",
    "r = RMSNormalization(x, v)",
    "r = InstanceNormalization(x, v, v)",
    "r = GroupNormalization<num_groups=2>(x, v, v)",
    "r = BatchNormalization(x, v, v, v, v)",
    'r = Resize<mode="linear">(x, , scales)',
    "r = Attention(x, x, x)",
    "r = com.microsoft.QuickGelu(x)",
    "r = com.microsoft.FastGelu(x, v)",
    "r = com.microsoft.BiasGelu(x, v)",
    "r = com.microsoft.SkipLayerNormalization(s, s, v, v)",
    "r = com.microsoft.SkipSimplifiedLayerNormalization(s, s, v)",
]


def model_of(nodes, inputs):
    weights = {
        "three": np.int64(3),
        "third": np.float32(1 / 3),
        "axis": np.int64(1),
        "scales": np.float32([1, 1, 1.5, 1.5]),
    }
    model = onnx_model(nodes, inputs, ["y"], weights, opset=23)
    model.opset_import.add(domain="com.microsoft", version=1)
    return model


@pytest.mark.parametrize("node", NODES)
def test_a_result_is_not_rounded(node):
    rng = np.random.default_rng(0)
    shapes = {"x": (2, 4, 4, 4), "s": (2, 3, 4), "m": (4, 4)}
    halves = {name: rng.normal(0, 2, shape).astype("float16") for name, shape in shapes.items()}
    halves["v"] = rng.uniform(1, 3, 4).astype("float16")
    singles = {name: value.astype("float32") for name, value in halves.items()}
    expected = run_onnxruntime(model_of(f"{node} y = Identity(r)", singles), singles)["y"]
    actual = baton.compile(model_of(f"{node} y = Cast<to=1>(r)", halves)).run(halves)["y"]
    np.testing.assert_allclose(actual, expected, rtol=2e-5, atol=5e-6)


@pytest.mark.parametrize("cast", ["Cast<to=10>(x)", "CastLike(x, like)"])
def test_the_model_rounds_where_it_asks_to(cast):
    inputs = {"x": np.float32([2049, 1e5]), "like": np.float16([0])}
    actual = baton.compile(model_of(f"r = {cast} y = Cast<to=1>(r)", inputs)).run(inputs)["y"]
    np.testing.assert_array_equal(actual, [2048, np.inf])


@pytest.mark.parametrize("node", ["r = ReduceL2(x)", "r = MeanVarianceNormalization(x)", "r = Selu(x)"])
def test_gradients_and_exports_take_such_results(node, tmp_path):
    x = np.random.default_rng(1).normal(0, 9, (2, 3, 4, 4)).astype("float16")

    def gradient(x):
        module = baton.load(model_of(f"{node} y = Mul(r, r)", {"x": x}))
        both = relay.transform.gradient(module["main"], mode="first_order")
        body = relay.cast(relay.TupleGetItem(relay.TupleGetItem(both.body, 1), 0), "float32")
        return baton.compile(ir.IRModule.from_expr(relay.Function(both.params, body))).run({"x": x})["out0"]

    np.testing.assert_allclose(gradient(x), gradient(x.astype("float32")), rtol=2e-5, atol=1e-5)
    model = model_of(f"{node} y = Identity(r)", {"x": x})
    baton.save_onnx(baton.load(model), tmp_path / "saved.onnx")
    assert_close(
        run_onnxruntime(onnx.load(tmp_path / "saved.onnx"), {"x": x})["y"], baton.compile(model).run({"x": x})["y"]
    )

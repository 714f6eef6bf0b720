"""`baton.value_and_grad` on imported models, against PyTorch's autograd and against finite differences."""

import runpy

import numpy as np
import pytest
from support import ROOT, assert_close, onnx_model, run_onnxruntime

import baton
from baton import ir, relay
from baton.frontends.relay_json import load_json, save_json
from baton.ops import interpreter
from baton.ops.recurrence import ACTIVATIONS, Recurrence, recurrent_layer
from baton.relay.testing import check_grad

RNG = np.random.default_rng(0)
WEIGHTS = {name: RNG.uniform(0.5, 1.5, 3).astype(np.float32) for name in ("gamma", "beta", "mean", "variance")}
WEIGHTS = {"fc/w:0": RNG.standard_normal((4, 3), np.float32), **WEIGHTS, "rows": np.array([1, 0, 1])}
X = RNG.standard_normal((2, 4), np.float32)


def small_model(weights=WEIGHTS):
    nodes = """h = MatMul(x, "fc/w:0") n = BatchNormalization(h, gamma, beta, mean, variance)
    t = Tanh(n) y = Gather(t, rows) best = ArgMax<axis=1>(y)"""
    return onnx_model(nodes, {"x": X}, ["y", "best"], weights)


def torch_cases():
    torch = pytest.importorskip("torch")
    nn = torch.nn

    class Recurrent(nn.Module):
        def __init__(self):
            super().__init__()
            self.lstm, self.gru = nn.LSTM(3, 4, bidirectional=True), nn.GRU(8, 5)

        def forward(self, x):
            outputs, (_, cell) = self.lstm(x)
            return self.gru(outputs)[0] * cell.sum()

    class Transformer(nn.Module):
        def __init__(self):
            super().__init__()
            self.embedding, self.norm, self.qkv = nn.Embedding(7, 8, 2), nn.LayerNorm(8), nn.Linear(8, 24, bias=False)
            self.head = nn.Linear(8, 7)
            self.head.weight = self.embedding.weight

        def forward(self, x):
            heads = self.qkv(self.norm(self.embedding(x))).unflatten(-1, (3, 2, 4)).permute(2, 0, 3, 1, 4)
            mixed = nn.functional.scaled_dot_product_attention(*heads.unbind(), torch.ones(5, 5).tril(-1) > 0)
            return self.head(nn.functional.gelu(mixed.transpose(1, 2).flatten(2))).log_softmax(-1)

    convolutions = nn.Sequential(
        *(nn.Conv2d(3, 16, 3, 2, 1), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(3, 2, 1)),
        *(nn.Conv2d(16, 16, 3, padding=1, groups=16), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 2)),
    )
    return {
        "convolutions": (convolutions, lambda n: torch.randn(n, 3, 10, 9)),
        "recurrent": (Recurrent(), lambda n: torch.randn(16 * n, 2, 3)),
        "transformer": (Transformer(), lambda n: torch.randint(7, (n, 5))),
    }


@pytest.mark.parametrize("name", ["convolutions", "recurrent", "transformer"])
def test_compiled_gradients_of_any_length_match_autograd(name):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    net, example = torch_cases()[name]
    module = baton.from_torch(net.eval(), (example(2),), dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}])
    weights, x = baton.weights(module), example(4)
    assert weights.keys() == dict(net.named_parameters()).keys()
    model = baton.compile(baton.value_and_grad(module, weights, loss=lambda y: relay.sum(y * y)), threads=2)
    outputs = model.run({model.input_names[0]: x, **weights})
    (loss := net(x).square().sum()).backward()
    assert_close(outputs["loss"], loss.detach().numpy())
    for key, parameter in net.named_parameters():
        assert_close(outputs[f"{key}.grad"], parameter.grad.numpy(), 1e-4)


def test_zeros_overflow_and_detach_as_in_autograd():
    from frontends.torch.eager import Calls, torch

    def function(_, x):
        names, pairs = ["elu", "softplus", "mish", "relu", "logsigmoid"], torch.stack([x, 2 * x])
        parts = [getattr(torch.nn.functional, name)(x) for name in names]
        return sum(parts) + pairs.norm(dim=0) + pairs.std(0) + x * x.detach() + torch.maximum(x, 0 * x)

    x = torch.tensor([0, -200, 200, 0.5], requires_grad=True)
    module = baton.value_and_grad(baton.from_torch(Calls(function), (x,)), "args_0")
    function(None, x).sum().backward()
    assert_close(interpreter.run(module, {"args_0": x.detach().numpy()})["args_0.grad"], x.grad.numpy(), 1e-6)


def test_an_onnx_model_by_its_own_names():
    module = baton.load(small_model())
    assert list(baton.weights(load_json(save_json(module)))) == ["fc/w:0", "gamma", "beta"]
    wrt = {"gamma": WEIGHTS["gamma"], "x": X, "fc/w:0": WEIGHTS["fc/w:0"]}
    outputs = interpreter.run(baton.value_and_grad(module, wrt), wrt)
    assert list(outputs) == ["y", "best", "gamma.grad", "x.grad", "fc/w:0.grad"]
    for name, value in wrt.items():
        step = 1e-2 * RNG.standard_normal(value.shape, np.float32)
        above, below = (
            run_onnxruntime(small_model(WEIGHTS | ({} if name == "x" else moved)), {"x": moved.get("x", X)})["y"].sum()
            for moved in ({name: value + step}, {name: value - step})
        )
        assert (outputs[f"{name}.grad"] * step).sum() == pytest.approx((above - below) / 2, abs=2e-5)


def test_trained_values_go_back():
    module, new = baton.load(small_model()), {"gamma": WEIGHTS["gamma"] * 2}
    changed = baton.with_weights(module, new)
    expected = run_onnxruntime(small_model(WEIGHTS | new), {"x": X})["y"]
    assert_close(interpreter.run(changed, {"x": X})["y"], expected)
    np.testing.assert_array_equal(baton.weights(changed)["gamma"], new["gamma"])
    np.testing.assert_array_equal(baton.weights(module)["gamma"], WEIGHTS["gamma"])
    assert "x" in baton.weights(baton.with_weights(module, {"x": X}))


def test_a_loss_brings_its_own_inputs_and_outputs():
    def loss(y, best):
        return {"error": relay.sum(y * relay.var("target", shape=(3, 3))), "best": best}

    module, target = baton.value_and_grad(baton.load(small_model()), "target", loss=loss), np.ones((3, 3), np.float32)
    outputs = interpreter.run(module, {"x": X, "target": target})
    assert list(outputs) == ["error", "best", "target.grad"]
    assert_close(outputs["target.grad"], run_onnxruntime(small_model(), {"x": X})["y"])


def test_a_loss_can_read_a_weight():
    def penalty(y, best):
        return relay.sum(relay.var("gamma", shape=(3,)) * relay.var("gamma", shape=(3,)))

    module = baton.value_and_grad(baton.load(small_model()), "gamma", loss=penalty)
    assert_close(interpreter.run(module, {"x": X, "gamma": WEIGHTS["gamma"]})["gamma.grad"], 2 * WEIGHTS["gamma"])


def test_an_onnx_loop_and_a_size_that_depends_on_data():
    nodes = """y = Loop<body = turn (int64 i, bool go, float[2, 4] old) => (bool again, float[2, 4] new) {
        again = Identity(go) new = Mul(old, w) }>(count, "", x)
    positive = Greater(x, zero) flat = Reshape(positive, all) z = Compress(y, flat) total = ReduceSum(z)"""
    weights = {"w": np.float32([2, 3, 4, 5]), "zero": np.float32(0), "all": np.array([-1])}
    inputs = {"x": X, "count": np.array(3)}
    module = baton.value_and_grad(baton.load(onnx_model(nodes, inputs, ["total"], weights)), "w")
    outputs = baton.compile(module, threads=1).run(inputs | {"w": weights["w"]})
    assert_close(outputs["w.grad"], 3 * weights["w"] ** 2 * np.maximum(X, 0).sum(0))


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_a_recurrent_layer_with_each_activation(activation):
    x = ir.var("x", shape=(3, 2, 2), dtype="float64")
    weights = [ir.const(weight, "float64") for weight in np.random.default_rng(0).standard_normal((2, 1, 2, 2))]
    layer = Recurrence("rnn", "forward", (activation,), (0.3,), (0.4,))
    check_grad(ir.Function([x], recurrent_layer(layer, x, *weights)[0]), mode="first_order", scale=1)


@pytest.mark.parametrize("cell", ["gru", "lstm"])
def test_second_derivatives_of_a_recurrent_layer(cell):
    units = 2 * {"gru": 3, "lstm": 4}[cell]
    shapes = {"x": (2, 1, 1), "w": (1, units, 1), "r": (1, units, 2)}
    x, *weights = (ir.var(name, shape=shape, dtype="float64") for name, shape in shapes.items())
    weights = [ir.const(RNG.standard_normal(w.tensor_type.shape), "float64") for w in weights]
    first = relay.transform.gradient(
        ir.Function([x], recurrent_layer(Recurrence(cell), x, *weights)[0]), mode="first_order"
    )
    check_grad(ir.Function(first.params, first.body[1][0]), scale=1)


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda m: baton.value_and_grad(m, "gama"), "no input or weight named 'gama'; the nearest is 'gamma'"),
        (lambda m: baton.value_and_grad(m, "rows"), "only tensors of floats have gradients"),
        (lambda m: baton.value_and_grad(m, []), "wrt names nothing"),
        (lambda m: baton.value_and_grad(m, [0]), "no input or weight named 0"),
        (lambda m: baton.value_and_grad(m, [["x"]]), r"no input or weight named \['x'\]"),
        (lambda m: baton.value_and_grad(m, "x", loss="mse"), "loss must be a function"),
        (lambda m: baton.value_and_grad(m, "x", loss=lambda y: y), r"of the model's outputs, \['y', 'best'\]"),
        (lambda m: baton.value_and_grad(m, "x", loss=lambda y, best: {0: y}), "a dict of them by name"),
        (lambda m: baton.value_and_grad(m, "x", loss=lambda y, best: y - relay.var("t")), "'t' of the loss needs a"),
        (lambda m: baton.value_and_grad(m, None), "wrt must be a name, or several"),
        (lambda m: baton.value_and_grad(m, "x", loss=lambda y, best: 1.0), "loss must give a Relay expression"),
        (lambda m: baton.value_and_grad(m, "x", loss=lambda y, best: best), "the first output, 'loss', has type"),
        (lambda m: baton.value_and_grad(m, "x", loss=lambda *_: relay.var("x", shape=())), "and float32 in the loss"),
        (lambda m: baton.value_and_grad("model.onnx", "x"), "takes a module"),
        (lambda m: baton.with_weights(m, {"gama": X}), "the nearest is 'gamma'"),
        (lambda m: baton.with_weights(m, {"gamma": X}), r"'gamma' has shape \[2, 4\], and the model expects \[3\]"),
    ],
)
def test_mistakes_are_named(action, message):
    with pytest.raises(baton.BatonError, match=message):
        action(baton.load(small_model()))


def test_the_example_learns_the_digits():
    pytest.importorskip("sklearn")
    example = runpy.run_path(ROOT / "examples/train_digits.py")
    assert min(map(example["accuracy"], (example["trained"], example["small"]))) >= 0.97

"""What a back end with an arithmetic gets of a quantized graph, and what partitioning says of the rest."""

import numpy as np
import pytest
from compiler.passes.graphs import operators
from support import onnx_model
from transforms.offload.partitions import Toy, checked, contents, subgraphs

import baton
from baton import ir, relay
from baton.ops import interpreter
from baton.relay.dataflow_pattern import is_constant, is_op, is_tuple_get_item, wildcard
from baton.transforms.offload.partitioning.partition import explain

LAYER = ["qnn.conv2d", "nn.bias_add", "qnn.requantize", "clip"]
FLOAT_CONV = is_op("nn.conv2d")(wildcard(), is_constant())
INTEGER_CONV = is_op("qnn.conv2d")(wildcard(), *(is_constant() for _ in range(5)))
BIASED = is_op("nn.bias_add")(INTEGER_CONV, is_constant())
INTEGER_LAYER = is_op("clip")(is_op("qnn.requantize")(BIASED, *(is_constant() for _ in range(4))))


def device(*operators, patterns=(), **arithmetic):
    backend = Toy(*operators, patterns=patterns)
    backend.arithmetic = baton.Arithmetic(**{"symmetric": True} | arithmetic)
    return backend


def rounded(x, scale=0.05):
    parameters = relay.const(scale, "float32"), relay.const(0)
    return relay.qnn.dequantize(relay.qnn.quantize(x, *parameters, out_dtype="int8"), *parameters)


def network(tail=lambda x, y: y):
    """Two convolutions, of which the second is dilated."""
    rng = np.random.default_rng(0)
    x = y = rounded(relay.var("x", shape=(1, 4, 6, 6)))
    for dilation in (1, 2):
        steps, scales = rng.integers(-127, 128, (4, 4, 3, 3), np.int8), rng.uniform(1e-3, 3e-3, 4).astype("f")
        weight = relay.qnn.dequantize(relay.const(steps), relay.const(scales), relay.const(0), axis=0)
        y = relay.nn.conv2d(y, weight, padding=dilation, dilation=dilation)
        y = rounded(relay.nn.relu(relay.nn.bias_add(y, relay.const(rng.standard_normal(4), "float32"))))
    return baton.IRModule.from_expr(tail(x, y))


def handed(module, backend, **options):
    """The operators of each subgraph, which must hold no float tensor, and give nearly the same values."""
    parts = baton.partition(module, [backend], **options)
    inputs = {"x": np.random.default_rng(1).standard_normal((1, 4, 6, 6), np.float32)}
    np.testing.assert_allclose(*(interpreter.run(each, inputs)["out0"] for each in (parts, module)), atol=0.11)
    for function in subgraphs(parts).values():
        calls = [node for node in ir.post_order(function) if isinstance(node, ir.Call)]
        assert {node.checked_type.dtype for node in function.params} == {"int8"}
        assert {call.checked_type.dtype for call in calls} <= {"int8", "int32"}
        assert all(isinstance(call.args[1], ir.Constant) for call in calls if getattr(call.op, "name", "") in LAYER[:3])
    return parts


def reasons(module, *backends, **options):
    return {call.op.name: reason for call, reason in explain(module, backends, **options).reasons.items()}


@pytest.mark.parametrize("names", [("nn.conv2d", "nn.relu"), LAYER])
def test_layers_that_are_taken_by_their_float_or_integer_operators_arrive_in_integers(names):
    parts = handed(network(), device(*names))
    assert contents(parts) == [LAYER * 2] and operators(parts["main"]) == ["qnn.quantize", "qnn.dequantize"]


@pytest.mark.parametrize(
    "pattern",
    [
        is_op("nn.relu")(FLOAT_CONV),
        FLOAT_CONV.optional(is_op("nn.relu")),
        is_op("nn.relu")(is_op("nn.bias_add")(FLOAT_CONV, wildcard())),
        is_op("nn.relu")(is_op("add")(is_constant(), FLOAT_CONV)),
        is_op("nn.relu")(is_tuple_get_item(is_op("nn.batch_norm")(FLOAT_CONV, *(is_constant() for _ in range(4))), 0)),
        INTEGER_LAYER,
    ],
)
def test_a_match_arrives_as_a_composite_of_integer_operators(pattern):
    second = handed(network(), device(patterns=[("toy.layer", pattern)]))["toy_0"].body
    for call in (second, second.args[0]):
        assert (call.op.attrs["Composite"], len(call.args), operators(call.op)) == ("toy.layer", 1, LAYER)


def test_a_pattern_reaches_across_a_rounding_and_bytes_leave_a_layer_whose_activation_is_not_taken():
    module = network(lambda x, y: rounded(x + y, 0.1))
    pattern = is_op("add")(wildcard(), is_op("nn.relu")(FLOAT_CONV))
    parts = handed(module, device("nn.conv2d", patterns=[("toy.residual", pattern)]))
    assert contents(parts) == [LAYER[:3], [*LAYER, "qnn.add"]] and "clip" in operators(parts["main"])


def test_floats_stay_on_the_host_unless_the_device_dequantizes():
    module = network(lambda x, y: relay.nn.conv2d(y, relay.const(np.ones((1, 4, 1, 1), "f") / 4)))
    assert contents(handed(module, device("nn.conv2d", "nn.relu"))) == [LAYER * 2]
    assert reasons(module, device("nn.conv2d", "nn.relu"))["nn.conv2d"].endswith("and this is not quantized")
    mixed = baton.partition(module, [device("nn.conv2d", "nn.relu", "qnn.dequantize")])
    assert contents(mixed) == [[*LAYER, *LAYER, "qnn.dequantize", "nn.conv2d"]]
    assert "qnn.conv2d" not in str(baton.partition(network(), [Toy("nn.conv2d")]))


@pytest.mark.parametrize("pattern", [is_op("nn.relu")(FLOAT_CONV), INTEGER_LAYER])
def test_a_check_that_refuses_is_given_as_the_reason(pattern):
    def is_plain(root):
        convolution = [node for node in ir.post_order(root) if hasattr(getattr(node, "attrs", None), "dilation")][-1]
        return tuple(convolution.attrs.dilation) == (1, 1)

    backend = device(patterns=[("toy.layer", pattern, is_plain)])
    assert contents(handed(network(), backend)) == [LAYER]
    assert reasons(network(), backend)["nn.conv2d"] == "toy: it matches the pattern toy.layer, whose check refuses it"


def test_the_reasons_of_a_float_model_name_the_pattern_too():
    module, pair = (
        baton.IRModule.from_expr(relay.exp(-relay.var("x", shape=(2,)))),
        is_op("exp")(is_op("negative")(wildcard())),
    )
    refusing = Toy(patterns=[("toy.pair", pair, lambda root: False)])
    assert set(reasons(module, refusing).values()) == {"toy: it matches the pattern toy.pair, whose check refuses it"}
    assert reasons(module, Toy(patterns=[("toy.pair", pair)]), withhold="exp")["negative"].endswith("exp is withheld")
    assert reasons(module, Toy(patterns=[("toy.twice", is_op("exp")(pair))]))["exp"].endswith("no pattern matches here")


@pytest.mark.parametrize(
    ("arithmetic", "reason"),
    [({"per_channel": False}, "a scale for each channel"), ({"symmetric": False}, "its data is int8, and that of the")],
)
def test_a_file_that_is_quantized_for_another_arithmetic_is_refused(arithmetic, reason):
    assert reason in reasons(network(), device("nn.conv2d", **arithmetic))["nn.conv2d"]


def test_withheld_layers_and_those_of_an_earlier_back_end_are_not_converted():
    assert not subgraphs(baton.partition(network(), [device(*LAYER)], withhold="nn.conv2d"))
    parts = baton.partition(network(), [Toy("nn.conv2d", name="first"), device(*LAYER)])
    assert list(subgraphs(parts)) == ["first_0", "first_1"]


def linear(nodes):
    rng = np.random.default_rng(0)
    weights = {"w": rng.standard_normal((4, 4), np.float32), "b": rng.standard_normal((1, 4), np.float32)}
    return baton.load(onnx_model(nodes, {"x": ("float32", [3, 4])}, ["y"], weights))


@pytest.mark.parametrize(
    "nodes", ["p = MatMul (x, w)  y = Add (b, p)", "y = Gemm (x, w, b)", "y = Gemm <transB = 1> (x, w, b)"]
)
def test_a_linear_layer_has_one_form(nodes):
    parts = baton.partition(module := linear(nodes), [Toy("nn.dense", "nn.matmul", "nn.bias_add", "add")])
    assert contents(parts) == [["nn.dense", "nn.bias_add"]]
    inputs = {"x": np.random.default_rng(0).standard_normal((3, 4), np.float32)}
    np.testing.assert_allclose(*(interpreter.run(each, inputs)["y"] for each in (parts, module)), rtol=1e-6)


def test_a_back_end_that_takes_only_the_models_own_spelling_gets_that():
    module = linear("p = MatMul (x, w)  y = Add (p, b)")
    for names in (["nn.matmul", "add"], ["nn.dense", "add"]):
        assert contents(checked(baton.partition(module, [Toy(*names)]), module)) == [names]
    assert not subgraphs(baton.partition(module, [Toy("nn.dense")], withhold="nn.matmul"))

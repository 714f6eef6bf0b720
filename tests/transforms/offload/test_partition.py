"""`baton.partition`, and the reasons that it gives."""

import numpy as np
import pytest
from compiler.passes.graphs import calls, operators, var, weight
from support import assert_close, onnx_model, run_onnxruntime
from transforms.offload.partitions import Toy, as_module, checked, contents, in_one_step, subgraphs, supporting

import baton
from baton import ir, relay
from baton.base import dims
from baton.ops import interpreter
from baton.ops.assumption import Assume
from baton.relay import nn
from baton.relay.dataflow_pattern import is_op, wildcard
from baton.transforms.offload.partitioning.partition import explain

ADD_RELU = ("add_relu", is_op("nn.relu")(is_op("add")(wildcard(), wildcard())))


def reasons(program, backends, **options):
    module = as_module(program)
    explanation = explain(module, backends, **options)
    checked(explanation.module, module)
    assert list(explanation.reasons) == calls(explanation.module["main"])
    return list(explanation.reasons.values())


@pytest.fixture(scope="module")
def imported():
    rng = np.random.default_rng(0)
    weights = {"w": rng.standard_normal((5, 4)).astype("float32"), "flat": np.array([-1, 4])}
    nodes = """
        [rows] rows = Reshape(x, flat)
        [turn] turned = Transpose(w)
        [project] product = MatMul(rows, turned)
        [gate] gated = Softmax(product)
        [mix] mixed = MatMul(gated, w)
        [size] shape = Shape(x)
        [back] restored = Reshape(mixed, shape)
        [out] y = Relu(restored)
    """
    model = onnx_model(nodes, {"x": ("float32", ["batch", "length", 4])}, ["y", "gated"], weights)
    inputs = {"x": rng.standard_normal((2, 3, 4)).astype("float32")}
    return model, inputs


@pytest.mark.parametrize("withhold", [["nn.softmax"], "gate"])
def test_an_imported_model_keeps_its_names_sizes_and_values(imported, withhold):
    model, inputs = imported
    module = baton.load(model)
    parts = baton.partition(module, [Toy(*operators(module["main"]))], withhold=withhold)
    actual, expected = interpreter.run(parts, inputs), run_onnxruntime(model, inputs)
    assert list(actual) == ["y", "gated"]
    for name in expected:
        assert_close(actual[name], expected[name])

    assert list(subgraphs(parts)) == ["toy_0", "toy_1"]
    assert [str(call.span) for call in calls(parts["main"])] == ["back", "gate"]
    assert operators(parts["main"]) == ["baton.assume", "nn.softmax"]  # To Reshape, a size of 0 means something else.
    assert [str(call.span) for call in calls(parts["toy_1"])] == ["mix", "back", "out"]
    # The rows alone do not tell the batch from the length, so the second subgraph also gets the model's input.
    batch, length = dims.Symbol("batch"), dims.Symbol("length")
    assert [p.tensor_type.shape for p in parts["toy_1"].params] == [(batch * length, 5), (batch, length, 4)]


def test_a_check_of_sizes_splits_no_subgraph_and_is_still_made():
    size = dims.Symbol("n")
    x, y = ir.var("x", shape=(3,)), ir.var("y", shape=(size, 3))
    module = as_module(nn.relu(Assume((size,), (2,))(nn.relu(x) + y)))
    parts = baton.partition(module, [Toy("nn.relu", "add")])
    assert contents(parts) == [["nn.relu", "add", "nn.relu"]]
    model = baton.compile(baton.partition(module, "onnxruntime"))
    assert_close(model.run({"x": np.ones(3), "y": np.ones((2, 3))})["out0"], np.full((2, 3), 2, "float32"))
    with pytest.raises(baton.BatonError, match="n = 1"):
        model.run({"x": np.ones(3), "y": np.ones((1, 3))})


def test_weights_and_shapes_are_folded_first():
    x = var(2, 6)
    flat = relay.reshape(nn.dense(x, relay.transpose(weight(6, 6))), relay.shape_of(x))
    module = in_one_step(nn.relu(flat), toy=["nn.dense", "reshape", "nn.relu"])
    assert contents(module) == [["nn.dense", "reshape", "nn.relu"]]
    assert (operators(module["main"]), len(module["toy_0"].params)) == ([], 1)


def test_a_chain_of_lets_is_one_subgraph():
    x, a, b = var(3), ir.Var("a"), ir.Var("b")
    module = in_one_step(ir.Let(a, nn.relu(x), ir.Let(b, a + x, b + a)), toy=["nn.relu", "add"])
    assert contents(module) == [["nn.relu", "add", "add"]]


def test_only_tensors_cross():
    pair = relay.split(nn.relu(var(4, 2)), 2).astuple()
    joined = relay.concatenate([relay.tanh(ir.TupleGetItem(pair, 0)), ir.TupleGetItem(pair, 1)], 0)
    module = in_one_step(ir.Tuple([pair, nn.relu(joined)]), toy=["nn.relu", "split", "concatenate"])
    half = ir.TensorType((2, 2))
    assert module["toy_0"].ret_type == ir.TupleType([half, half])
    assert module["toy_1"].checked_type.arg_types == (half, half)


def test_each_operator_on_the_host_has_a_reason():
    result = relay.exp(relay.transpose(relay.tanh(nn.relu(var(2, 3)))))
    assert reasons(result, [Toy("nn.relu", "transpose", "exp"), Toy(name="dsp")], withhold=["exp"]) == [
        "toy: tanh is not among its operators; dsp: tanh is not among its operators",
        "toy: its subgraph would only move data; dsp: transpose is not among its operators",
        "exp is withheld",
    ]


def test_what_is_not_worth_a_subgraph_goes_to_the_next_back_end():
    result = relay.exp(relay.transpose(relay.tanh(var(2, 3))))
    module = in_one_step(result, toy=["transpose"], dsp=["tanh", "transpose", "exp"])
    assert contents(module) == [["tanh", "transpose", "exp"]]


def test_a_size_that_no_input_tells_keeps_an_operator_on_the_host():
    module = as_module(nn.relu(var(2 * dims.Symbol("n"))))
    assert list(explain(module, Toy("nn.relu")).reasons.values()) == [
        "the size n does not follow from the shape of any input"
    ]


def test_patterns_become_composites_only_where_they_are_offloaded():
    x = var(3)
    result, fusing = nn.relu(x + x), Toy(patterns=[ADD_RELU])
    assert checked(baton.partition(as_module(result), fusing), as_module(result))["toy_0"].body.op.attrs["Composite"]
    assert reasons(result, fusing, withhold=["add"]) == [
        "add is withheld",
        "toy: it matches the pattern add_relu, but add is withheld",
    ]
    assert contents(baton.partition(as_module(result), [Toy("add", name="first"), fusing])) == [["add"]]

    fusing.objection = lambda call: "it is busy"
    assert reasons(result, fusing) == ["toy: it is busy"] * 2


def test_a_name_with_only_relay_attributes_is_a_back_end():
    with supporting(declared=["nn.relu"]):
        assert reasons(relay.exp(nn.relu(var(3))), ["declared"]) == ["declared: exp is not among its operators"]


def test_the_given_module_is_left_alone_and_a_second_run_adds_to_the_first():
    module = as_module(relay.exp(nn.relu(var(3))))
    before = dict(module.functions)
    first = baton.partition(module, Toy("nn.relu"))
    assert module.functions == before
    assert list(subgraphs(in_one_step(first, toy=["nn.relu", "exp"]))) == ["toy_0", "toy_1"]


class Broken(Toy):
    def objection(self, call):
        return self.operators[0]()


@pytest.mark.parametrize(
    ("backends", "withhold", "message"),
    [
        ([], (), "at least one back end"),
        (["absent"], (), "no back end named 'absent'"),
        ([Toy(), Toy()], (), "'toy' is given twice"),
        ([Toy()], ["nn.rleu"], "cannot withhold 'nn.rleu'.*the nearest is 'nn.relu'"),
        ([Broken(lambda: 1 / 0)], (), "'toy' failed on nn.relu: ZeroDivisionError"),
        ([Broken(lambda: relay.op.get("nothing"))], (), "'toy' failed on nn.relu: there is no operator"),
        (["ccompiler"], 0, "withhold must be a name, or several"),
        ([Broken(lambda: True)], (), "gave True, not a reason or None"),
    ],
)
def test_bad_arguments_are_reported(backends, withhold, message):
    with pytest.raises(baton.BatonError, match=message):
        baton.partition(as_module(nn.relu(var(3))), backends, withhold=withhold)

"""Cutting programs into stages, at named operators and by cost."""

import itertools
import random

import numpy as np
import pytest
from compiler.passes.graphs import conv, operators, random_inputs, var, weight
from compiler.passes.test_whole_graphs import random_graph
from support import assert_close

import baton
from baton import ir, relay
from baton.base import target
from baton.base.dims import Symbol
from baton.compiler.native.plan import ExecutionPlan
from baton.compiler.options import Options
from baton.ops import interpreter
from baton.ops.shape import reshape
from baton.relay.backend.pipeline_executor import PipelineModule, build
from baton.relay.testing import run_opt_pass
from baton.transforms.offload.pipelines.balancing import Fused, balance


def after(name, index=0):
    return {"op_name": name, "op_index": index}


def inputs_of(stages):
    return [[param.name_hint for param in stage["main"].params] for stage in stages]


def interpret(stages, inputs):
    """One stage after another on NumPy, connected as their configuration says."""
    config, values = stages.pipeline_config(), {}
    for stage in stages:
        sources = {binding.name: binding.parents[0] for binding in config[stage]["input"]}
        given = {name: values[source] if source.module else inputs[source.name] for name, source in sources.items()}
        outputs = list(interpreter.run(stage, given).values())
        values.update((config[stage]["output"][i], array) for i, array in enumerate(outputs))
    return outputs


def execute(stages, inputs):
    with PipelineModule(build(stages.pipeline_config())) as pipeline:
        for name, array in inputs.items():
            pipeline.set_input(name, array)
        pipeline.run()
        return [output.numpy() for output in pipeline.get_output()]


def check(program, cuts, run=interpret, inputs=None):
    module = program if isinstance(program, ir.IRModule) else ir.IRModule.from_expr(program)
    inputs = inputs or random_inputs(ir.Tuple(module["main"].params))
    stages = relay.graph_split(program, cuts)
    for actual, expected in zip(run(stages, inputs), interpreter.run(module, inputs).values(), strict=True):
        assert_close(actual, expected, 1e-4)
    return stages


def test_each_use_is_an_input_and_a_skip_passes_over_stages():
    x, y = var(2, 3), var(2, 3, name="y")
    early = relay.exp(x)
    first = relay.tanh(early)
    second = relay.sigmoid(first * first + y)
    stages = check(second - early, [after("tanh"), after("sigmoid")])
    assert inputs_of(stages) == [["x"], ["data_n_0", "data_n_1", "y"], ["data_n_2", "data_n_3"]]
    assert [operators(stage["main"]) for stage in stages] == [
        ["exp", "tanh"],
        ["multiply", "add", "sigmoid"],
        ["subtract"],
    ]
    assert [field.op.name for field in stages[0]["main"].body.fields] == ["tanh", "exp"]


def test_every_stage_has_its_own_constants():
    x, w = var(2, 3), var(3, name="w")
    shared, scale = weight(3), relay.sqrt(relay.abs(w))
    function = relay.Function([x, w], (relay.tanh(x * scale + shared) + shared) * scale)
    values = {"x": weight(2, 3).value, "w": np.float32([1, -4, 9])}
    stages = relay.graph_split(function, [after("tanh")], {"w": values["w"]})
    assert inputs_of(stages) == [["x"], ["data_n_0"]]
    expected = (np.tanh(values["x"] * [1, 2, 3] + shared.value) + shared.value) * [1, 2, 3]
    np.testing.assert_allclose(interpret(stages, values)[0], expected, rtol=1e-5)


def test_tuples_cross_as_their_tensors():
    x = var(4, 6)
    halves, single = relay.split(x, 2, axis=1), relay.exp(x)
    joined = relay.concatenate([relay.concatenate(halves.astuple(), 1), single, single], 0)
    result = ir.Tuple([ir.Tuple([halves[1], single]), joined, x])
    for cuts in ([after("split")], [after("split"), after("exp")], [after("concatenate", 1)]):
        stages = check(result, cuts)
        assert all(isinstance(p.checked_type, ir.TensorType) for stage in stages for p in stage["main"].params)


def test_a_stage_gives_what_is_needed_and_not_the_operator_at_the_cut():
    x = var(3)
    a, b = var(3, name="a"), var(3, name="b")
    stages = check(relay.Let(a, relay.exp(x), relay.Let(b, relay.tanh(a), -a)), [after("tanh")])
    assert operators(stages[0]["main"]) == ["exp"]


def test_lets_decide_the_order():
    x, a, b = var(3), var(3, name="a"), var(3, name="b")
    stages = check(relay.Let(a, relay.exp(x), relay.Let(b, relay.tanh(x), b - a)), [after("exp")])
    assert [operators(stage["main"]) for stage in stages] == [["exp"], ["tanh", "subtract"]]


def test_a_stage_can_be_split_again():
    x = var(3)
    _, rest = relay.graph_split(relay.tanh(relay.exp(-x)) + relay.abs(x), [after("negative")])
    assert inputs_of(check(rest, [after("exp")])) == [["data_n_0"], ["data_n_1", "x"]]


def test_a_size_that_no_crossing_tensor_tells():
    batch, length = Symbol("batch"), Symbol("length")
    flat = relay.exp(reshape(var(batch, length, 2), (batch * length, 2)))
    result, inputs = reshape(-flat, (length, batch, 2)), {"x": weight(3, 5, 2).value}
    assert inputs_of(check(result, [after("exp")], execute, inputs)) == [["x"], ["data_n_0", "x"]]


def test_unknown_sizes_cross():
    x = var(relay.Any(), 2)
    check(relay.sum(relay.exp(x) * x, axis=0), [after("exp")], execute, {"x": weight(5, 2).value})


PROGRAM = """
def @twice(%v: Tensor[(3), float32]) { %v + %v }
def @main(%x: Tensor[(3), float32]) {
  let %a = exp(%x);
  let %scale = fn (%v: Tensor[(3), float32]) { %v * %a };
  let %loop = fn (%i: int32, %v: Tensor[(3), float32]) -> Tensor[(3), float32] {
    if (%i < 3) { %loop(%i + 1, %v - %a) } else { %v }
  };
  let %b = tanh(%loop(0, %scale(@twice(%x))));
  if (sum(%b) < 0f) { abs(%loop(1, %scale(%b))) } else { @twice(%a) }
}
"""


def test_functions_loops_and_branches_stay_whole():
    module = relay.parse(f'#[version = "0.0.5"]{PROGRAM}')
    stages = check(module, [after("exp"), after("tanh")], execute)
    assert ["twice" in stage for stage in stages] == [False, True, True]
    check(module, 3)
    with pytest.raises(baton.BatonError, match="outside branches and functions, the program calls exp, less"):
        relay.graph_split(module, [after("abs")])
    inputs = [{"x": np.float32([1, 2, 3]) * sign} for sign in (1, -1, 0.1)]
    for given, outputs in zip(inputs, baton.pipeline(module, 2).map(inputs), strict=True):
        assert_close(outputs["out0"], interpreter.run(module, given)["out0"])


def test_only_tensors_cross():
    module = relay.parse("""#[version = "0.0.5"]
        type Box { Full(Tensor[(3), float32]) }
        def @main(%x: Tensor[(3), float32]) {
          let %box = Full(exp(%x));
          let %y = tanh(%x);
          abs(match (%box) { Full(%v) => %v + %y })
        }""")
    with pytest.raises(baton.BatonError, match="only tensors can cross"):
        relay.graph_split(module, [after("tanh")])
    check(module, 3)
    with pytest.raises(baton.BatonError, match="references"):
        relay.graph_split(relay.RefRead(relay.RefCreate(relay.exp(var(3)))), [after("exp")])


@pytest.mark.parametrize(
    ("cuts", "message"),
    [
        ([after("nn.conv2d")], "matches nothing.*calls exp, tanh"),
        ([after("exp", 2)], "numbered 0 to 1"),
        ([after("exp", -1)], "numbered 0 to 1"),
        ([after("tanh"), after("exp")], "in order"),
        ([after("exp"), after("exp")], "in order"),
        ([{"op_name": "exp"}], "a cut is a dict"),
        (after("exp"), "a list of cuts"),
        (0, "from 1 up"),
        (1.5, "from 1 up"),
        (4, "enough operators for 3"),
    ],
)
def test_bad_cuts(cuts, message):
    with pytest.raises(baton.BatonError, match=message):
        relay.graph_split(relay.exp(relay.tanh(relay.exp(var(3)))), cuts)


def random_cuts(expr, rng):
    names = operators(expr)
    places = sorted(rng.sample(range(len(names)), rng.randint(1, 4)))
    return [after(names[place], names[:place].count(names[place])) for place in places]


@pytest.mark.parametrize("seed", range(30))
def test_random_cuts_of_random_graphs(seed):
    expr = random_graph(seed)
    check(expr, random_cuts(expr, random.Random(seed)), execute if seed < 6 else interpret)


@pytest.mark.parametrize("seed", range(4))
def test_random_graphs_in_balanced_stages(seed):
    expr = random_graph(seed)
    module, inputs = ir.IRModule.from_expr(expr), [random_inputs(expr, n) for n in range(3)]
    check(expr, 2)
    for given, outputs in zip(inputs, baton.pipeline(module, 3).map(inputs), strict=True):
        for name, expected in interpreter.run(module, given).items():
            assert_close(outputs[name], expected, 1e-4)


def test_balance_is_the_best_possible():
    rng = random.Random(0)
    for _ in range(300):
        costs, stages = rng.choices([0, 1, 2, 5, 30], k=rng.randint(1, 8)), rng.randint(1, 4)
        numbers, count = balance(costs, stages), min(stages, len(costs))
        choices = ((0, *ends, len(costs)) for ends in itertools.combinations(range(1, len(costs)), count - 1))
        assert numbers == sorted(numbers) and set(numbers) == set(range(count))
        best = min(max(sum(costs[a:b]) for a, b in itertools.pairwise(ends)) for ends in choices)
        assert np.bincount(numbers, costs).max() == best


def test_kernels_with_two_results_or_in_place_are_measured():
    y = var(1, 64, 56, 56)
    for _ in range(3):
        y = relay.nn.relu(y + conv(relay.nn.relu(conv(relay.nn.relu(conv(y, 16, 1)), 16)), 64, 1))
    y = relay.exp(both := relay.cumsum(y, 1)) * relay.sum(both)
    fused = Fused(ir.IRModule.from_expr(y)["main"], Options(target.host()))
    steps = fused.flow.placed()
    assert any(isinstance(step.checked_type, ir.TupleType) for step in steps)
    assert ExecutionPlan(fused.flow.main).originals
    assert set(fused.measure(None, 1)) == set(steps)


def test_an_even_split_follows_the_kernels(monkeypatch):
    def measure(self, sample, threads):
        return {step: 30 if number == 0 else 10 for number, step in enumerate(self.flow.steps)}

    monkeypatch.setattr(Fused, "measure", measure)
    y = var(1, 4, 1, 1)
    for _ in range(4):
        y = relay.nn.relu(conv(y, 4, 1) + weight(4, 1, 1))
    layer = ["nn.conv2d", "add", "nn.relu"]
    assert [operators(stage["main"]) for stage in check(y, 2)] == [layer, 3 * layer]


def test_a_long_chain():
    y = var(2)
    for _ in range(5000):
        y = y + y
    assert [len(operators(stage["main"])) for stage in relay.graph_split(y, [after("add", 999)])] == [1000, 4000]


def test_sharing_survives_both_normal_forms():
    """What a splitter written by hand relies on."""
    names = [relay.Var(name) for name in "abc"]
    body = names[2] * names[2]
    for variable, value in reversed(list(zip(names, [relay.const(3), *(n * n for n in names)], strict=False))):
        body = relay.Let(variable, value, body)
    graph = run_opt_pass(relay.Function([], body), relay.transform.ToGraphNormalForm())
    listed = run_opt_pass(graph, relay.transform.ToANormalForm())
    for function, has_lets in ((graph, False), (listed, True)):
        assert (relay.analysis.Feature.fLet in relay.analysis.detect_feature(function)) == has_lets
        assert operators(function) == ["multiply"] * 3
        assert relay.create_executor().evaluate(function)().numpy() == 3**8


def bindings_of(expr):
    rest, found = run_opt_pass(run_opt_pass(expr, relay.transform.ToANormalForm()), relay.transform.InferType()), []
    rest = rest.body if isinstance(rest, relay.Function) else rest
    while isinstance(rest, relay.Let):
        found.append(rest)
        rest = rest.body
    return found


def test_preprocessing_is_grafted_onto_the_first_layer_by_hand():
    x, kernel = var(1, 3, 4, 4), var(2, 3, 3, 3, name="kernel")
    module = ir.IRModule.from_expr(relay.nn.relu(relay.nn.conv2d(x, kernel, strides=2, padding=1)))
    original, mean = module.clone(), np.float32([100, 110, 120])
    pixels = relay.var("pixels", relay.TensorType((4, 4, 3), "float32"))
    prepared = relay.transpose(relay.expand_dims(pixels, 0) - relay.const(mean), (0, 3, 1, 2))
    first = bindings_of(module["main"].body)[0]
    attrs = first.value.attrs
    layer = relay.nn.conv2d(prepared, first.value.args[1], strides=attrs.strides, padding=attrs.padding)
    module["main"] = run_opt_pass(relay.Let(first.var, layer, first.body), relay.transform.ToGraphNormalForm())
    image, weights = weight(4, 4, 3).value + 110, weight(2, 3, 3, 3).value
    expected = interpreter.run(original, {"x": (image - mean).transpose(2, 0, 1)[None], "kernel": weights})
    assert_close(interpreter.run(module, {"pixels": image, "kernel": weights})["out0"], expected["out0"])


def test_a_cut_by_hand_gives_the_same_modules():
    x = var(3)
    function = relay.Function([x], relay.abs(relay.tanh(relay.exp(x))))
    first, second, third = bindings_of(function)
    received = relay.var("data_n_0", second.var.checked_type)
    call = relay.Call(third.value.op, [received], third.value.attrs, third.value.type_args, third.value.span)
    head = relay.Let(first.var, first.value, relay.Let(second.var, second.value, second.var))
    for part, stage in zip((head, call), relay.graph_split(function, [after("tanh")]), strict=True):
        by_hand = ir.IRModule.from_expr(run_opt_pass(part, relay.transform.ToGraphNormalForm()))
        ir.assert_structural_equal(relay.transform.InferType()(by_hand), stage)

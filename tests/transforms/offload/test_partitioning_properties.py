"""Random programs under random support sets. `checked` compares their values and their form."""

import os

import numpy as np
import programs
import pytest
from compiler.passes.functional import RandomProgram
from compiler.passes.graphs import operators, var, weight
from transforms.offload.partitions import as_module, by_passes, checked, contents, in_one_step, subgraphs

from baton import ir, relay
from baton.relay import nn, transform

SEEDS = range(200 if os.environ.get("HYPOTHESIS_PROFILE") == "thorough" else 20)
STEPS = {
    "add": relay.add,
    "maximum": relay.maximum,
    "multiply": lambda a, _: a * weight(4),
    "nn.relu": lambda a, _: nn.relu(a),
    "tanh": lambda a, _: relay.tanh(a),
    "split": lambda a, _: relay.concatenate(relay.split(a, 2).astuple(), 0),
    "concatenate": lambda a, b: relay.split(relay.concatenate([a, b], 0), 2)[1],
}


def random_graph(rng, names):
    values = [var(4), var(4, name="y")]
    for name in rng.choice(names, 25):
        values.append(STEPS[name](values[-rng.integers(1, 3)], values[rng.integers(len(values))]))
    return ir.Tuple([values[-1], *(values[index] for index in rng.integers(len(values), size=3))])


def random_support(rng, names):
    return {target: [name for name in names if rng.random() < 0.6] for target in ("npu", "dsp")[: rng.integers(1, 3)]}


def assert_placed(module, support, *, fully):
    for function in subgraphs(module).values():
        assert set(operators(function)) <= set(support[function.attrs["Compiler"]])
    hosted = {name for f in module.functions.values() if "Compiler" not in f.attrs for name in operators(f)}
    assert not hosted & set().union(*support.values()) - (set() if fully else {"split", "concatenate"})


@pytest.mark.parametrize("seed", SEEDS)
def test_graphs(seed):
    rng = np.random.default_rng(seed)
    graph, support = random_graph(rng, list(STEPS)), random_support(rng, STEPS)
    module = by_passes(graph, include_non_call_ops=bool(seed % 3), **support)
    assert_placed(module, support, fully=True)
    assert sum(len(operators(f)) for f in module.functions.values()) == len(operators(graph))  # Nothing runs twice.
    checked(transform.PackOutputs()(module), as_module(graph))
    assert_placed(in_one_step(graph, **support), support, fully=False)


@pytest.mark.parametrize("seed", SEEDS)
def test_subgraphs_are_apart_only_where_joining_them_would_make_a_cycle(seed):
    rng, names = np.random.default_rng(seed), ["add", "maximum", "nn.relu", "tanh"]
    main = in_one_step(random_graph(rng, names), **random_support(rng, names))["main"]
    for user in ir.post_order(main):
        if isinstance(user, ir.Call) and isinstance(user.op, ir.GlobalVar):
            feeders = {arg.tuple_value if isinstance(arg, ir.TupleGetItem) else arg for arg in user.args}
            for feeder in feeders:
                if getattr(getattr(feeder, "op", None), "name_hint", "")[:3] == user.op.name_hint[:3]:
                    assert any(feeder in ir.post_order(other) for other in feeders - {feeder})


@pytest.mark.parametrize("seed", SEEDS)
def test_programs_with_control_flow_and_references(seed):
    case = programs.draw(seed, depth=3)
    support = random_support(np.random.default_rng(seed), ["add", "subtract", "tanh", "less", "greater"])
    for module in (
        by_passes(case.module, inputs=case.inputs, **support),
        in_one_step(case.module, inputs=case.inputs, **support),
    ):
        assert_placed(module, support, fully=True)


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_programs_whose_effects_are_ordered_by_the_graph_alone(seed):
    module = RandomProgram(seed).module
    support = random_support(np.random.default_rng(seed), ["add", "subtract", "multiply", "abs", "less"])
    for partition in (by_passes, in_one_step):
        assert_placed(partition(module, **support), support, fully=True)


def test_a_graph_deeper_than_the_python_stack():
    x = var(2)
    for _ in range(400):
        x = nn.relu(relay.tanh(x)) + x
    for partition in (by_passes, in_one_step):
        assert contents(partition(x, npu=["nn.relu", "add"])) == [["nn.relu", "add"]] * 400

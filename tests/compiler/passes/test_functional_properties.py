"""What holds for every pass over the functional language."""

import functools
import itertools
import random

import programs
import pytest
from compiler.passes.functional import RandomProgram, lets, nodes, number, program, run, transformed
from support import assert_close

from baton import ir, relay
from baton.ops import interpreter
from baton.relay import transform as t

PIPELINES = {
    "fold": [t.FoldConstant()],
    "common": [t.ToGraphNormalForm(), t.EliminateCommonSubexpr()],
    "dead": [t.DeadCodeElimination()],
    "dead and inline": [t.DeadCodeElimination(inline_once=True)],
    "fuse": [t.FuseOps()],
    "defuse": [t.FuseOps(), t.DefuseOps()],
    "lets": [t.ToANormalForm()],
    "lets and back": [t.ToANormalForm(), t.ToGraphNormalForm()],
    "blocks": [t.ToGraphNormalForm(), t.ToBasicBlockNormalForm()],
    "inline": [t.Inline(), t.RemoveUnusedFunctions()],
    "lift": [t.LambdaLift()],
    "eta": [t.EtaExpand(True, True)],
    "partial": [t.PartialEvaluate(), t.DeadCodeElimination(inline_once=True)],
}


@functools.cache
def random_module(seed):
    return RandomProgram(seed).module


@pytest.mark.parametrize("name", PIPELINES)
def test_random_programs_keep_their_values(name):
    for seed in range(20):
        transformed(random_module(seed), *PIPELINES[name], args=(seed % 5 - 2, 1))


@pytest.mark.parametrize("seed", range(12))
def test_passes_can_follow_each_other_in_any_order(seed):
    case = programs.draw(seed, depth=3)
    module, expected = case.module, interpreter.run(case.module, case.inputs)
    for name in random.Random(seed).sample(list(PIPELINES), 6):
        for step in PIPELINES[name]:
            module = step(module)
    for pair in zip(interpreter.run(module, case.inputs).values(), expected.values(), strict=True):
        assert_close(*pair)


def test_random_programs_keep_their_values_in_continuation_passing_style():
    for seed in range(12):
        module = random_module(seed).clone()
        module["main"] = t.un_cps(t.to_cps(module["main"], module))
        assert run(ir.infer_types(module), 2, -1) == run(random_module(seed), 2, -1)


def test_random_programs_reach_the_normal_forms():
    for seed in range(12):
        named = t.ToANormalForm()(random_module(seed))
        ir.assert_structural_equal(t.ToANormalForm()(named), named)
        for node in nodes(named["main"], ir.Call | ir.Tuple | ir.TupleGetItem | ir.RefWrite):
            assert all(isinstance(part, ir.Var | ir.GlobalVar | ir.Constructor) for part in node.children)
        blocks = t.ToBasicBlockNormalForm()(t.ToGraphNormalForm()(named))
        assert relay.analysis.check_basic_block_normal_form(blocks["main"])


@functools.cache
def long_programs():
    """Deeper than Python's stack, and exponential if sharing is lost."""
    x = graph = number()
    names = [x, *(number() for _ in range(1200))]
    for _ in range(1200):
        graph = relay.maximum(graph, graph)
    chain = lets(*((new, relay.maximum(old, old)) for old, new in itertools.pairwise(names)), names[-1])
    return program(graph), program(chain)


@pytest.mark.parametrize("name", PIPELINES)
def test_long_chains_pass_without_recursion(name):
    for module in long_programs():
        result = t.Sequential(PIPELINES[name])(module)
        calls = [call for call in nodes(result["main"], ir.Call) if isinstance(call.op, ir.Op)]
        assert len(calls) == 1200


@pytest.mark.parametrize("name", PIPELINES)
def test_spans_survive(name):
    x, y, helper = number("x"), number("y"), ir.GlobalVar("helper")
    spans = {"abs": ir.Span(ir.SourceName("first")), "negative": ir.Span(ir.SourceName("second"))}
    with ir.located(spans["abs"]):
        inner = relay.abs(y)
    with ir.located(spans["negative"]):
        outer = relay.negative(helper(x))
    module = program(ir.Function([x], outer), {helper: ir.Function([y], inner).with_attr("Inline", 1)})
    result = transformed(module, *PIPELINES[name])
    calls = [call for function in result.functions.values() for call in nodes(function, ir.Call)]
    assert {(call.op.name, call.span) for call in calls if isinstance(call.op, ir.Op)} == set(spans.items())

"""Folding, common subexpressions, dead code and fusion, in programs that are more than a graph."""

import pytest
from compiler.passes.functional import INT, UNARY, assert_same, lets, nodes, number, program, transformed
from compiler.passes.graphs import apply, conv, operators, var, weight

from baton import BatonError, ir, relay
from baton.ir import Function, If, Let, RefCreate, RefRead, RefWrite, Tuple, TupleGetItem, Var, const
from baton.relay import transform as t
from baton.relay.testing import run_opt_pass
from baton.relay.testing.temp_op_attr import TempOpAttr


def test_constants_fold_through_lets_tuples_and_ifs():
    x, a, pair = number(), Var("a"), Var("pair")
    body = lets((a, const(2) * 3), (pair, Tuple([x, a + 1])), If(a > 5, TupleGetItem(pair, 1) * 2 + x, x))
    expected = Let(pair, Tuple([x, const(7)]), const(14) + x)
    assert_same(transformed(program(body), t.FoldConstant())["main"], expected)


def test_operators_with_several_results_fold():
    halves = relay.split(const([1, 2, 3, 4]), 2)
    assert t.FoldConstantExpr(halves[0] * halves[1]).value.tolist() == [3, 8]


def test_known_shapes_fold_and_unknown_ones_do_not():
    x = var(2, 5)
    assert t.FoldConstantExpr(relay.shape_of(-x)).value.tolist() == [2, 5]
    assert t.FoldConstantExpr(relay.ndarray_size(x)).value == 10
    assert operators(t.FoldConstantExpr(relay.shape_of(var(relay.Any(), 5)))) == ["shape_of"]


@pytest.mark.parametrize(
    "build",
    [
        lambda: relay.annotation.stop_fusion(const(1.0)),
        lambda: relay.nn.dropout(const([1.0])),
        lambda: Function([], const(1) + 1, attrs={"Primitive": 1})(),
        lambda: relay.broadcast_to(const(1.0), (4096, 4096)),
        lambda: relay.zeros((2,), "int32"),
        lambda: const(1) / const(0),
        lambda: TupleGetItem(Tuple([RefWrite(Var("cell", ir.RefType(INT)), const(1)), const(2)]), 1),
    ],
)
def test_what_folding_leaves_alone(build):
    expr = build()
    assert t.FoldConstantExpr(expr) is expr


def test_a_stateful_operator_is_not_folded_merged_dropped_or_fused():
    x = number()
    module = program(lets(relay.abs(const(1)), relay.abs(x) + relay.abs(x)))
    with TempOpAttr("abs", "TOpIsStateful", True):
        result = transformed(module, t.FoldConstant(), t.EliminateCommonSubexpr(), t.DeadCodeElimination(), t.FuseOps())
    assert groups(result["main"]) == [["abs"]] * 3 + [["add"]]


def test_equal_calls_merge_unless_skipped():
    x = number()
    module = program((x + 1) * (x + 1) - relay.abs(x) * relay.abs(x))
    result = transformed(module, t.EliminateCommonSubexpr(lambda call: call.op.name == "abs"))
    assert operators(result["main"]) == ["add", "multiply", "abs", "abs", "multiply", "subtract"]


def test_merging_takes_nothing_out_of_the_branch_that_guards_it():
    x = number()
    module = program(-x + If(x > 0, 6 / x, -x) + If(x > 1, 6 / x, x))
    names = operators(transformed(module, t.EliminateCommonSubexpr(), t.ToANormalForm(), args=(0,))["main"])
    assert (names.count("divide"), names.count("negative")) == (2, 1)


def test_dead_lets_go_with_all_that_only_they_needed():
    x, n, a, b, loop, cell = number(), number("n"), Var("a"), Var("b"), Var("loop"), Var("cell")
    body = lets(
        (a, -x), (b, a * a), (loop, Function([n], loop(n + b), INT)), (cell, RefCreate(a)), RefWrite(cell, b), x
    )
    assert_same(transformed(program(body), t.DeadCodeElimination())["main"], x)


def test_effects_stay_unless_they_are_to_be_ignored():
    x, cell, bump = number(), Var("cell"), Var("bump")
    body = lets((cell, RefCreate(x)), (bump, Function([], RefWrite(cell, x + 1))), bump(), RefRead(cell))
    assert_same(transformed(program(body), t.DeadCodeElimination())["main"], body)
    assert_same(t.DeadCodeElimination(True, True)(program(body))["main"], RefRead(RefCreate(x)))


def test_a_call_of_an_unknown_function_stays():
    x, f = number(), Var("f", UNARY)
    assert_same(t.DeadCodeElimination(True)(program(lets(f(x), x)))["main"], lets(f(x), x))


def test_a_shared_read_does_not_slip_past_a_write():
    x, cell = number(), Var("cell")
    read = RefRead(cell)
    transformed(program(lets((cell, RefCreate(x)), read, RefWrite(cell, -x), read)), t.DeadCodeElimination(True))


def test_a_value_with_one_use_moves_there_but_not_into_a_function():
    x, y, outer, inner = number(), number("y"), Var("outer"), Var("inner")
    body = Let(outer, -x, Function([y], Let(inner, y * y, inner + outer))(x))
    expected = Let(outer, -x, Function([y], y * y + outer)(x))
    assert_same(transformed(program(body), t.DeadCodeElimination(inline_once=True))["main"], expected)


def groups(root):
    return sorted(operators(f) for f in nodes(root, Function) if f.attrs.get("Primitive"))


def test_groups_stay_within_their_scope():
    x, a = number(), Var("a")
    shared = relay.abs(-x)
    module = program(Let(a, shared * 2 + 1, If(a > 4, -shared - a, a * a * a)))
    expected = [["negative", "abs"], ["multiply", "add"], ["greater"], ["negative", "subtract"], ["multiply"] * 2]
    result = transformed(module, t.FuseOps())
    assert groups(result["main"]) == sorted(expected)
    assert t.FuseOps()(result)["main"] is result["main"]


def test_fusion_keeps_the_order_of_effects():
    x, cell = number(), Var("cell")
    transformed(
        program(Let(cell, RefCreate(x), RefRead(cell) + relay.abs(lets(RefWrite(cell, x * 9), x)))), t.FuseOps()
    )


def test_the_level_the_depth_and_stop_fusion_limit_groups():
    x = number()
    module = program(-relay.abs(-relay.abs(x + 1)))
    assert list(map(len, groups(t.FuseOps(0)(module)["main"]))) == [1] * 5
    with t.PassContext(config={"relay.FuseOps.max_depth": 2}):
        assert sorted(map(len, groups(t.FuseOps()(module)["main"]))) == [1, 2, 2]
    with t.PassContext(config={"relay.FuseOps.max_depth": 0}), pytest.raises(BatonError, match="max_depth is 0"):
        t.FuseOps()(module)
    stopped = t.FuseOps()(program(-relay.annotation.stop_fusion(relay.abs(x))))["main"]
    assert (groups(stopped), len(operators(stopped))) == ([["abs"], ["negative"]], 2)


def test_a_network_with_tuples_is_fused_and_defused():
    normalized = relay.nn.batch_norm(conv(var(1, 2, 4, 4), 4), *(relay.abs(weight(4)) for _ in range(4)))[0]
    parts = relay.split(relay.nn.relu(normalized), 2, 1)
    whole = relay.concatenate(relay.split(-parts[0], 2, 2).astuple(), 2)
    network = relay.nn.softmax(relay.nn.batch_flatten(relay.concatenate([whole, relay.exp(parts[1])], 1)))
    fused = apply(network, lambda expr: run_opt_pass(expr, t.FuseOps()))
    assert sorted(name for group in groups(fused) for name in group) == sorted(operators(network))
    assert max(map(len, groups(fused))) > 1
    ir.assert_structural_equal(run_opt_pass(fused, t.DefuseOps()), network)

"""The dataflow pattern language: matching, rewriting and partitioning."""

import numpy as np
import pytest

import baton
from baton import ir, relay
from baton.ops import interpreter
from baton.relay import dataflow_pattern as dp
from baton.relay.dataflow_pattern import is_constant, is_op, is_var, wildcard

LONG = 3000  # A quadratic algorithm would take minutes, and a recursive one overflows.


def tensors(names, dtype="float32"):
    return [relay.var(name, shape=(2, 3), dtype=dtype) for name in names]


def names(expr):
    return [n.op.name for n in ir.post_order(expr) if isinstance(n, ir.Call) and isinstance(n.op, ir.Op)]


def made(expr):
    return [n for n in ir.post_order(expr) if isinstance(n, ir.Function) and "PartitionedFromPattern" in n.attrs]


def value(expr, params):
    rng = np.random.default_rng(0)
    inputs = {p.name_hint: rng.standard_normal((2, 3)).astype("float32") for p in params}
    return list(interpreter.run(ir.infer_types(ir.IRModule({"main": ir.Function(params, expr)})), inputs).values())


class Callback(dp.DFPatternCallback):
    def __init__(self, pattern, build, **options):
        super().__init__(**options)
        self.pattern, self.build = pattern, build

    def callback(self, pre, post, node_map):
        return self.build(post, node_map)


def elementwise():
    return wildcard().has_attr({"TOpPattern": 0})(wildcard())


def repeated(name, end):
    """One or more calls of `name` on `end`."""
    again = wildcard()
    pattern = is_op(name)(again | end)
    again.redirect_to(pattern)
    return pattern


def test_leaves():
    x, y = tensors("xy")
    assert is_var().match(x) and is_var("x").match(x) and not is_var("x").match(y)
    assert is_constant().match(relay.const(1)) and not is_constant().match(x)
    assert dp.is_expr(relay.const(1)).match(relay.const(1)) and not dp.is_expr(relay.const(1)).match(relay.const(1.0))
    assert dp.is_expr(x + y).match(x + y) and not dp.is_expr(x + y).match(y + x)


def test_a_pattern_that_is_used_twice_means_one_node():
    (x, y), a = tensors("xy"), wildcard()
    assert (a - a).match(x - x) and not (a - a).match(x - y)


def test_only_sums_and_products_commute():
    x, y = tensors("xy")
    a, b = is_var("x"), is_var("y")
    assert (a + b).match(y + x) and (a * b).match(y * x)
    assert not (a - b).match(y - x) and not (a / b).match(y / x)


def test_an_early_choice_is_taken_back():
    (x, y), a, b = tensors("xy"), wildcard(), wildcard()
    assert (a * b - a).match(x * y - y)


@pytest.mark.parametrize(("dtype", "regroups"), [("float32", True), ("int32", False)])
def test_products_and_quotients_regroup_unless_they_round(dtype, regroups):
    x, y, z = tensors("xyz", dtype)
    a, b, c = map(is_var, "xyz")
    assert (a * b / c).match(y / z * x) == (a * (b / c)).match(y * x / z) == regroups
    assert not (a * b / c).match(x * (z / y))


def test_tuples_functions_lets_and_ifs():
    x, y = tensors("xy")
    pair = ir.Tuple([x, y])
    assert dp.is_tuple(None).match(pair) and not dp.is_tuple([wildcard()]).match(pair)
    assert dp.is_tuple_get_item(wildcard()).match(ir.TupleGetItem(pair, 1))
    assert not dp.is_tuple_get_item(wildcard(), 0).match(ir.TupleGetItem(pair, 1))
    a, b = wildcard(), wildcard()
    assert dp.FunctionPattern([a, b], a - b).match(ir.Function([x, y], x - y))
    assert not dp.FunctionPattern([a, b], a - b).match(ir.Function([x, y], y - x))
    assert dp.is_let(a, b, a).match(ir.Let(x, y, x)) and not dp.is_let(a, b, a).match(ir.Let(x, y, y))
    assert dp.is_if(is_constant(), a, b).match(ir.If(relay.const(True), x, y))


def test_attributes_and_types():
    [x] = tensors("x")
    total = relay.sum(x, axis=[1], keepdims=True)
    assert dp.has_attr({"axis": [1], "keepdims": True}).match(total)
    assert not dp.has_attr({"axis": [0]}).match(total) and not dp.has_attr({"axes": [1]}).match(total)
    assert dp.has_shape((2, 1)).has_dtype("float32").has_type(relay.TensorType((2, 1))).match(total)
    assert not dp.has_shape((2, 3)).match(total) and not dp.has_dtype("int8").match(total)


def test_types_are_inferred_where_they_can_be():
    [x] = tensors("x")
    assert dp.has_shape((2, 5)).match(relay.nn.dense(x, relay.var("w"), units=5))
    assert not dp.has_dtype("float32").match(relay.exp(relay.var("unknown")))


def test_a_dominator_needs_one_parent_that_serves_nothing_else():
    x, y = tensors("xy")
    diamond = dp.dominates(wildcard() * wildcard(), elementwise(), wildcard() - wildcard())
    top = x * y
    bottom = relay.exp(relay.tanh(top)) - relay.abs(top)
    assert diamond.match(bottom)
    assert not diamond.match(relay.exp(top) - relay.abs(x * y))
    assert not diamond.match(relay.exp(top + x) - top)
    assert [f.attrs["PartitionedFromPattern"] for f in made(diamond.partition(bottom))] == [
        "multiply_tanh_exp_abs_subtract_"
    ]
    assert not made(diamond.partition(ir.Tuple([bottom, top])))


def test_a_redirected_wildcard_repeats():
    x, y = tensors("xy")
    pattern = repeated("exp", wildcard() - wildcard())
    assert pattern.match(relay.exp(relay.exp(relay.exp(x - y)))) and not pattern.match(relay.exp(relay.exp(x + y)))
    endless = wildcard()
    endless.redirect_to(endless | is_var("x"))
    assert endless.match(x) and not endless.match(y)


def test_rewrite_runs_until_nothing_changes_and_keeps_spans():
    ([x], a), span = (tensors("x"), wildcard()), ir.Span(ir.SourceName("layer"))
    twice = Callback(is_op("negative")(is_op("negative")(a)), lambda _, found: found[a][0])
    assert twice.rewrite(-relay.negative(-relay.negative(-x))).args[0] is x
    with ir.located(span):
        start = relay.exp(x)
    assert Callback(is_op("exp")(a), lambda _, found: relay.log(found[a][0])).rewrite(start).span == span


def test_rewrite_once_and_a_rewrite_that_never_ends():
    [x] = tensors("x")
    pattern, wrap = is_op("exp")(wildcard()), lambda post, _: -post
    assert names(Callback(pattern, wrap, rewrite_once=True).rewrite(relay.exp(x))) == ["exp", "negative"]
    with pytest.raises(baton.BatonError, match=r"Callback still changed.*rewrite_once"):
        Callback(pattern, wrap).rewrite(relay.exp(x))


def test_require_type_reads_the_module():
    x, y = tensors("xy")
    module = ir.IRModule({"f": ir.Function([y], relay.sum(y, axis=0))})
    zeros = Callback(
        is_op("exp")(None), lambda post, _: relay.zeros(post.checked_type.shape, "int8"), require_type=True
    )
    assert dp.rewrite(zeros, relay.exp(module.get_global_var("f")(x)), module).attrs.shape == (3,)
    assert [name.name_hint for name in module.functions] == ["f"]


def test_mistakes_are_named():
    [x] = tensors("x")
    with pytest.raises(baton.BatonError, match="is_expr makes a pattern"):
        is_op("exp")(x)
    with pytest.raises(baton.BatonError, match=r"nearest is 'nn\.relu'"):
        is_op("nn.rel")
    with pytest.raises(baton.BatonError, match="must set its attribute `pattern`"):
        dp.DFPatternCallback().rewrite(x)
    with pytest.raises(baton.BatonError, match=r"Callback\.callback must be an expression, not NoneType"):
        Callback(wildcard(), lambda *_: None).rewrite(x)


def test_partition_orders_parameters_by_the_pattern_and_embeds_named_constants():
    (x, y), one, two = tensors("xy"), relay.const(1.0), relay.const(2.0)
    pattern = (wildcard() - is_constant()) * wildcard() + wildcard()
    call = pattern.partition(y + two * (x - one), {"Composite": "affine"})
    assert call.args == (x, two, y) and call.checked_type == x.checked_type
    assert dict(call.op.attrs) == {"PartitionedFromPattern": "subtract_multiply_add_", "Composite": "affine"}
    assert pattern.partition(call) is call


def test_partition_leaves_what_is_refused_or_needed_outside():
    [x] = tensors("x")
    pattern, inner = is_op("tanh")(is_op("exp")(wildcard())), relay.exp(x)
    both = relay.tanh(inner) + inner
    assert pattern.partition(both) is both
    assert not made(pattern.partition(both.args[0], check=lambda call: False))


def test_partition_keeps_branches_lazy_and_lets_closed():
    x, v = tensors("xv")
    choice = ir.If(relay.sum(x) > 0, relay.exp(x), relay.tanh(x))
    call = dp.is_if(wildcard(), wildcard(), wildcard()).partition(choice)
    assert names(call.op) == ["exp", "tanh"] and call.args == (choice.cond, x)
    binding = ir.Let(v, -x, relay.exp(v) * x)
    call = dp.is_let(wildcard(), wildcard(), wildcard()).partition(binding)
    assert ir.free_vars(call) == [x] and not ir.free_vars(call.op)
    np.testing.assert_array_equal(value(call, [x]), value(binding, [x]))


@pytest.mark.parametrize("seed", range(40))
def test_partitions_of_random_graphs_are_closed_and_keep_the_values(seed):
    rng, params = np.random.default_rng(seed), tensors("xy")
    nodes = [*params, relay.const(0.5)]
    for _ in range(25):
        a, b = (nodes[-min(rng.geometric(0.5), len(nodes))] for _ in range(2))
        nodes.append([a + b, a * b, a - b, relay.tanh(a), -a][rng.integers(5)])
    graph = result = ir.Tuple([nodes[-1], nodes[rng.integers(len(nodes))]])
    patterns = [
        dp.dominates(wildcard() * wildcard(), elementwise(), wildcard() + wildcard()),
        (wildcard() * wildcard() + wildcard()).optional(is_op("tanh")),
        repeated("negative", wildcard()),
        wildcard().has_attr({"TOpPattern": 1})(wildcard(), elementwise()),
    ]
    for pattern in patterns:
        result = pattern.partition(result)
    assert not any(map(ir.free_vars, made(result)))
    for actual, expected in zip(value(result, params), value(graph, params), strict=True):
        np.testing.assert_array_equal(actual, expected)


def test_long_chains():
    x, y = tensors("xy")
    chain = x - y
    for _ in range(LONG):
        chain = ir.Call(ir.Op.get("negative"), [chain])
    for end, count in [(wildcard() - wildcard(), 1), (wildcard() + wildcard(), 0)]:
        assert len(made(repeated("negative", end).partition(chain))) == count
        assert len(made(dp.dominates(end, elementwise(), elementwise()).partition(chain))) == count
    a = wildcard()
    assert names(Callback(is_op("negative")(is_op("negative")(a)), lambda _, m: m[a][0]).rewrite(chain)) == ["subtract"]

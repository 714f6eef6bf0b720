"""A-normal, graph and basic block form, and the ways in which users walk them."""

import numpy as np
import pytest
from compiler.passes.functional import INT, assert_same, lets, nodes, number, program, transformed
from compiler.passes.graphs import operators, var, weight
from support import assert_close, random_array

from baton import BatonError, ir, relay
from baton.compiler.passes.bindings import chained, unchained
from baton.ir import Function, If, Let, RefCreate, RefRead, RefWrite, Tuple, Var, const
from baton.ir.scopes import Scope
from baton.ops import interpreter
from baton.relay import transform as t
from baton.relay.testing import run_opt_pass


def steps(body):
    return [b.value.op.name if isinstance(b.value, ir.Call) else type(b.value).__name__ for b in unchained(body)[0]]


def test_operands_are_bound_from_left_to_right_and_once():
    x = number()
    shared = relay.abs(x)
    main = transformed(program((-shared + 2) * shared), t.ToANormalForm())["main"]
    assert steps(main.body) == ["abs", "negative", "Constant", "add", "multiply"]
    bindings, result = unchained(main.body)
    assert result is bindings[-1].var
    assert bindings[-1].value.args == (bindings[3].var, bindings[0].var)
    assert len({binding.var.name_hint for binding in bindings}) == 5


def test_a_value_is_bound_in_the_innermost_scope_that_holds_its_uses():
    x = number()
    both = relay.abs(x)
    main = transformed(program(If(x < x, -both, both * both)), t.ToANormalForm())["main"]
    assert steps(main.body) == ["less", "abs", "If"]
    choice = unchained(main.body)[0][-1].value
    assert (steps(choice.true_branch), steps(choice.false_branch)) == (["negative"], ["multiply"])


def test_nested_lets_join_the_chain_and_keep_their_variables():
    x, inner = number(), number("inner")
    main = transformed(program(Let(inner, -x, relay.abs(inner)) + x), t.ToANormalForm())["main"]
    assert steps(main.body) == ["negative", "abs", "add"]
    assert main.body.var is inner


def test_a_node_that_a_recursive_function_shares_with_its_caller_is_not_bound_before_it():
    f, n = Var("f"), number("n")
    base = f(const(0))
    body = Let(f, Function([n], If(n > 0, base + n, const(7)), INT), base + f(x := number()))
    transformed(program(Function([x], body)), t.ToANormalForm())


def test_functions_that_share_their_parameters_are_told_apart():
    x, y = number(), number("y")
    body = -y
    transformed(program(Function([y], body)(x) + Function([y], body)(x + 1)), t.ToANormalForm())


def test_an_expression_without_types_gets_the_form_too():
    x = Var("x")
    assert steps(t.ToANormalFormExpr(-x * x)) == ["negative", "multiply"]


def test_a_kernel_is_bound_whole_next_to_its_call():
    main = t.ToANormalForm()(t.FuseOps(0)(program(relay.abs(-number()))))["main"]
    values = [binding.value for binding in unchained(main.body)[0]]
    assert [type(value) for value in values] == [Function, ir.Call] * 2
    assert not nodes(values[0], Let)


def test_the_graph_form_shares_what_lets_named_and_goes_back():
    a, b, c, x = Var("a"), Var("b"), Var("c"), number()
    graph = transformed(program(lets((a, x), (b, a * a), (c, b * b), c * c)), t.ToGraphNormalForm())
    assert not nodes(graph["main"], Let)
    assert operators(graph["main"]) == ["multiply"] * 3
    assert steps(transformed(graph, t.ToANormalForm())["main"].body) == ["multiply"] * 3


def test_the_graph_form_keeps_the_lets_of_effects_and_of_recursion():
    x, n, cell, old, twice, loop = number(), number("n"), Var("cell"), Var("old"), Var("twice"), Var("loop")
    body = lets(
        (cell, RefCreate(x)),
        (old, RefRead(cell)),
        (twice, old + old),
        (loop, Function([n], If(n > 0, loop(n - 1), twice), INT)),
        RefWrite(cell, const(5)),
        loop(x) + RefRead(cell),
    )
    main = transformed(program(body), t.ToGraphNormalForm())["main"]
    assert [binding.var.name_hint for binding in unchained(main.body)[0]] == ["cell", "old", "loop", "_"]


def test_basic_blocks_name_only_what_crosses_scopes():
    x, name = number(), Var("name")
    shared, two = relay.abs(x), const(2)
    module = program(If(x > 0, shared + two, -shared * two))
    with pytest.raises(BatonError, match="several blocks use the same abs"):
        relay.analysis.check_basic_block_normal_form(module["main"])
    result = transformed(module, t.ToBasicBlockNormalForm())
    assert_same(result["main"], Let(name, relay.abs(x), If(x > 0, name + two, -name * two)))
    assert t.ToBasicBlockNormalForm()(result)["main"] is result["main"]


def test_the_common_scope_is_the_one_that_walking_up_finds():
    rng, scopes = np.random.default_rng(0), [Scope()]
    for _ in range(400):
        scopes.append(Scope(scopes[-rng.integers(1, min(len(scopes), 4) + 1)]))

    def around(scope):
        while scope.depth:
            yield scope
            scope = scope.parent
        yield scope

    for a, b in rng.choice(scopes, (200, 2)):
        assert a.common(b) is max(set(around(a)) & set(around(b)), key=lambda scope: scope.depth)


def small_network(image, kernel):
    features = relay.nn.relu(relay.nn.conv2d(image, kernel, padding=(1, 1)))
    return relay.tanh(relay.nn.max_pool2d(features, (2, 2), (2, 2)) * weight(4, 1, 1))


def value_of(expr, **given):
    return interpreter.evaluate(expr, {v: given[v.name_hint] for v in ir.free_vars(expr)})


IMAGE = random_array(np.random.default_rng(0), (1, 3, 4, 4), "float32")


def test_a_stretch_of_the_chain_can_be_marked():
    network = small_network(var(1, 3, 4, 4), weight(4, 3, 3, 3))
    bindings, result = unchained(run_opt_pass(network, t.ToANormalForm()))
    names = steps(chained(bindings, result))
    for position, mark in [(names.index("nn.relu"), "start"), (names.index("tanh") - 1, "end")]:
        marked = ir.Call(ir.Op.get(f"annotation.bitpack_{mark}"), [bindings[position].value])
        bindings[position] = bindings[position]._replace(value=marked)
    graph = run_opt_pass(chained(bindings, result), t.ToGraphNormalForm())
    inside = ["annotation.bitpack_start", "nn.max_pool2d", "multiply", "annotation.bitpack_end"]
    assert operators(graph) == ["nn.conv2d", "nn.relu", *inside, "tanh"]
    assert_close(value_of(graph, x=IMAGE), value_of(network, x=IMAGE))


def test_the_first_binding_can_be_given_another_input():
    kernel, pixels = var(4, 3, 3, 3, name="kernel"), var(4, 4, 3, name="pixels")
    first = run_opt_pass(small_network(var(1, 3, 4, 4), kernel), t.ToANormalForm())
    prepared = relay.transpose(relay.expand_dims(pixels, 0) / 2, (0, 3, 1, 2))
    call = relay.nn.conv2d(prepared, first.value.args[1], padding=first.value.attrs.padding)
    graph = run_opt_pass(Let(first.var, call, first.body), t.ToGraphNormalForm())
    assert ir.structural_equal(graph, small_network(prepared, kernel))


def test_the_chain_can_be_cut_into_stages():
    network = small_network(var(1, 3, 4, 4), weight(4, 3, 3, 3))
    bindings, result = unchained(run_opt_pass(network, t.ToANormalForm()))
    cut = steps(chained(bindings, result)).index("nn.relu") + 1
    crossing = bindings[cut - 1].var
    head, tail = (
        run_opt_pass(stage, t.ToGraphNormalForm())
        for stage in (chained(bindings[:cut], Tuple([crossing])), chained(bindings[cut:], result))
    )
    assert operators(head) == ["nn.conv2d", "nn.relu"]
    assert ir.free_vars(tail) == [crossing]
    [middle] = value_of(head, x=IMAGE)
    assert_close(value_of(tail, **{crossing.name_hint: middle}), value_of(network, x=IMAGE))

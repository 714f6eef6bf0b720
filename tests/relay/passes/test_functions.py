"""Inlining, lifting and wrapping functions, and continuation-passing style."""

import pytest
from compiler.passes.functional import (
    EMPTY,
    INT,
    PUSH,
    TYPES,
    assert_same,
    fold_stack,
    lets,
    nodes,
    number,
    program,
    run,
    transformed,
    unpack,
)

from baton import BatonError, ir, relay
from baton.base import dims
from baton.ir import Function, GlobalVar, If, Let, RefCreate, RefRead, RefWrite, Var, const
from baton.relay import transform as t


def names(module):
    return sorted(name.name_hint for name in module.functions)


def inline(params, body, *rest):
    return Function(params, body, *rest).with_attr("Inline", 1)


def test_marked_functions_are_inlined_and_leave():
    x, y, z, leaf, middle, plain = number(), number(), number(), GlobalVar("leaf"), GlobalVar("middle"), GlobalVar("p")
    functions = {leaf: inline([y], -y), middle: inline([z], leaf(z) * leaf(z + 1)), plain: Function([], const(1))}
    result = transformed(program(middle(x) + plain(), functions), t.Inline())
    assert names(result) == ["main", "p"]
    expected = program(-x * -(x + 1) + plain(), {plain: functions[plain]})
    ir.assert_structural_equal(result, expected)


def test_functions_that_call_each_other_are_not_inlined():
    a, b, even, odd = number(), number(), GlobalVar("even"), GlobalVar("odd")
    functions = {even: inline([a], If(a > 0, odd(a - 1), const(1)), INT), odd: inline([b], 1 - even(b), INT)}
    module = program(even(number()), functions)
    assert t.Inline()(module).functions == module.functions


def test_each_inlined_call_has_its_own_references_and_its_arguments_come_first():
    x, y, cell, own, count = number(), number(), Var("cell"), Var("own"), GlobalVar("count")
    make = RefCreate(const(0))
    counter = inline([y], lets((own, make), RefWrite(own, RefRead(own) + 1), RefRead(own)))
    body = lets((cell, RefCreate(x)), count(lets(RefWrite(cell, -x), x)) + count(x) * RefRead(cell))
    transformed(program(body, {count: counter}), t.Inline())


def test_a_generic_function_is_inlined_at_each_type():
    kind, same, x = ir.TypeVar("T"), GlobalVar("same"), number()
    value, copy = Var("value", kind), Var("copy", kind)
    module = program(If(same(x > 0), same(x), x), {same: inline([value], Let(copy, value, copy), kind, [kind])})
    assert names(transformed(module, t.Inline())) == ["main"]


@pytest.mark.parametrize("step", [t.Inline, t.PartialEvaluate])
def test_a_function_of_symbolic_sizes_keeps_them_bound(step):
    x, rows, size = number(), ir.var("rows", shape=[dims.Symbol("n")], dtype="int32"), GlobalVar("size")
    transformed(program(size(x * const([1, 2])), {size: inline([rows], relay.shape_of(rows))}), step())


def test_another_compilers_function_stays_a_function():
    x, y, part = number(), number(), GlobalVar("part")
    function = inline([y], -y).with_attr("Compiler", "elsewhere")
    assert_same(transformed(program(part(x), {part: function}), t.Inline())["main"], function(x))


def test_functions_that_no_entry_reaches_are_removed():
    used, stored, other = GlobalVar("used"), GlobalVar("stored"), GlobalVar("other")
    functions = {used: Function([], stored), stored: Function([], const(1)), other: Function([], other(), INT)}
    module = program(used()(), functions)
    assert names(t.RemoveUnusedFunctions()(module)) == ["main", "stored", "used"]
    assert names(t.RemoveUnusedFunctions(["other"])(module)) == ["other"]
    with pytest.raises(BatonError, match="no function named 'absent'"):
        t.RemoveUnusedFunctions(["absent"])(module)


def test_a_recursive_closure_is_lifted_with_what_it_captures():
    x, n, loop = number(), number("n"), Var("loop")
    step = relay.abs(x)
    module = program(Let(loop, Function([n], If(n > 0, step + loop(n - 1), const(0)), INT), loop(step)))
    result = transformed(module, t.LambdaLift())
    [lifted] = (function for name, function in result.functions.items() if name.name_hint != "main")
    assert (lifted.attrs["Closure"], len(lifted.params), len(nodes(result["main"], Function))) == (1, 1, 1)
    assert t.LambdaLift()(result).functions == result.functions


def test_a_closure_in_generic_code_takes_its_type_parameters_along():
    kind, keep = ir.TypeVar("T"), GlobalVar("keep")
    value, other = Var("value", kind), Var("other", kind)
    generic = Function([value], Function([other], other)(Function([], value)()), kind, [kind])
    assert len(transformed(program(keep(number()), {keep: generic}), t.LambdaLift()).functions) == 4


def test_only_values_are_eta_expanded():
    x, fold, top = number(), GlobalVar("fold"), GlobalVar("top")
    stack, f = Var("stack"), Var("f")
    functions = {fold: fold_stack(fold), top: Function([stack], unpack(stack, lambda item, _: item, const(0)))}
    module = program(Let(f, top, f(fold(PUSH, EMPTY(), PUSH(x, EMPTY())))), functions)
    for flags in [(False, False), (True, False), (False, True), (True, True)]:
        assert len(nodes(transformed(module, t.EtaExpand(*flags))["main"], Function)) == 1 + sum(flags)


def test_in_continuation_passing_style_every_call_is_the_last_thing_done():
    x, n, total = number(), number("n"), GlobalVar("total")
    module = ir.IRModule({total: Function([n], If(n > 0, n + total(n - 1), n), INT)}, TYPES)
    converted = t.to_cps(Function([x], total(x) * total(x + 1)), module)
    assert names(module) == ["total", "total_cps"]
    for function in converted, module["total_cps"]:
        for let in nodes(function, Let):
            assert not isinstance(let.value, ir.Call) or isinstance(let.value.op, ir.Op)
    module["main"] = t.un_cps(converted)
    assert run(ir.infer_types(module), 3) == 60
    with pytest.raises(BatonError, match="un_cps takes a function that to_cps made"):
        t.un_cps(module[total])

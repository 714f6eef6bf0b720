"""Each construct of the language, on the virtual machine."""

import subprocess
import sys

import numpy as np
import pytest
from compiler.vm.samples import INT, count, lists, machine

import baton
from baton import ir, relay
from baton.runtime import machine as bytecode_machine
from baton.runtime.values import ADT

VALUES = np.array([1, -2, 3], "float32")


def vector(name="x"):
    return ir.var(name, shape=(3,))


def test_lets_tuples_and_known_functions_leave_one_region():
    x, p, pair, double = vector(), vector("p"), ir.Var("pair"), ir.Var("double")
    fused = ir.Function([q := vector("q")], relay.nn.relu(q), attrs={"Primitive": 1})
    body = ir.Let(pair, ir.Tuple([double(x), fused(x)]), double(ir.TupleGetItem(pair, 0)) + ir.TupleGetItem(pair, 1))
    program = ir.Function([x], ir.Let(double, ir.Function([p], p + p), body))
    assert (count(program, "region"), count(program, "closure")) == (1, 0)
    np.testing.assert_array_equal(machine(program).run(VALUES).numpy(), 4 * VALUES + np.maximum(VALUES, 0))


def test_an_arm_that_is_not_taken_does_no_work():
    a, b = ir.Var("a", INT), ir.Var("b", INT)
    run = machine(ir.Function([a, b], ir.If(relay.equal(b, ir.const(0)), a, a / b))).run
    assert (run(7, 0).numpy(), run(7, 2).numpy()) == (7, 3)
    with pytest.raises(baton.BatonError, match="zero"):
        machine(ir.Function([a, b], a / b)).run(7, 0)


def test_a_value_that_both_arms_use_is_computed_once():
    x = y = ir.Var("x", INT)
    for _ in range(40):
        y = ir.If(y > 0, y - 3, y + 2)
    expected = 17
    for _ in range(40):
        expected += -3 if expected > 0 else 2
    assert machine(ir.Function([x], y)).run(17).numpy() == expected


def test_nested_tuples_go_in_and_come_out():
    tensor = ir.TensorType((3,))
    nest = ir.Var("nest", ir.TupleType([ir.TupleType([tensor, INT]), tensor]))
    inner = ir.TupleGetItem(nest, 0)
    body = ir.Tuple([inner, ir.Tuple([]), ir.TupleGetItem(inner, 0) * ir.TupleGetItem(nest, 1)])
    (first, number), nothing, product = machine(ir.Function([nest], body)).run(((VALUES, 5), VALUES + 1))
    assert (first.numpy().tolist(), number.numpy(), len(nothing)) == (VALUES.tolist(), 5, 0)
    np.testing.assert_array_equal(product.numpy(), VALUES * (VALUES + 1))


def test_a_tensor_of_the_wrong_shape_may_pass_through_but_reaches_no_kernel():
    pair = ir.Var("pair", ir.TupleType([ir.TensorType((1,)), ir.TensorType((3,))]))
    first, long = ir.TupleGetItem(pair, 0), np.arange(41, dtype="float32")
    np.testing.assert_array_equal(machine(ir.Function([pair], first)).run((long, VALUES)).numpy(), long)
    with pytest.raises(baton.BatonError, match=r"'pair.0' has shape \[41\], and the model expects \[1\]"):
        machine(ir.Function([pair], first + first)).run((long, VALUES))


def test_results_share_no_memory_with_inputs_or_constants():
    x, given = vector(), VALUES.copy()
    vm = machine(ir.Function([x], ir.Tuple([x, ir.const(VALUES)])))
    for result in vm.run(given):
        result.copyfrom(np.zeros(3))
    assert [given.tolist(), *(result.numpy().tolist() for result in vm.run(given))] == [VALUES.tolist()] * 3


def test_a_closure_keeps_its_own_reference():
    start, step, cell = ir.Var("start", INT), ir.Var("step", INT), ir.Var("cell")
    advance = ir.Let(ir.Var("_"), ir.RefWrite(cell, ir.RefRead(cell) + step), ir.RefRead(cell))
    vm = machine(ir.Function([start], ir.Let(cell, ir.RefCreate(start), ir.Function([step], advance))))
    one, other = vm.run(10), vm.run(20)
    assert [f(n).numpy() for f, n in [(one, 1), (other, 2), (one, 3)]] == [11, 22, 14]
    f = ir.Var("f", ir.FuncType([INT], INT))
    assert machine(ir.Function([f], f(f(ir.const(1))))).run(one).numpy() == 30


def test_effects_keep_their_order_around_operators():
    x, cell, before = ir.Var("x", INT), ir.Var("cell"), ir.Var("before")
    body = ir.Let(ir.Var("_"), ir.RefWrite(cell, x * 10), ir.Tuple([before + 1, ir.RefRead(cell) + 2]))
    program = ir.Function([x], ir.Let(cell, ir.RefCreate(x), ir.Let(before, ir.RefRead(cell), body)))
    assert [field.numpy() for field in machine(program).run(3)] == [4, 32]


def test_a_tail_call_reuses_its_frame(monkeypatch):
    monkeypatch.setattr(bytecode_machine, "_DEEPEST", 3)
    n, i, total, loop = ir.Var("n", INT), ir.Var("i", INT), ir.Var("total", INT), ir.Var("loop")
    step = ir.Function([i, total], ir.If(i < n, loop(i + 1, total + i % 7), ir.Tuple([i, total])))
    result = machine(ir.Function([n], ir.Let(loop, step, loop(ir.const(0), ir.const(0))))).run(100_000)
    assert [field.numpy() for field in result] == [100_000, sum(i % 7 for i in range(100_000))]


def test_functions_call_each_other():
    even, odd, a, b, n = ir.GlobalVar("even"), ir.GlobalVar("odd"), *(ir.Var(name, INT) for name in "abn")
    functions = {
        even: ir.Function([a], ir.If(a > 0, odd(a - 1), ir.const(True))),
        odd: ir.Function([b], ir.If(b > 0, even(b - 1), ir.const(False))),
        "main": ir.Function([n], even(n)),
    }
    vm = machine(ir.IRModule(functions))
    assert (vm.run(5001).numpy(), vm.invoke("odd", 5001).numpy()) == (False, True)


def test_endless_recursion_is_an_error(monkeypatch):
    monkeypatch.setattr(bytecode_machine, "_DEEPEST", 1000)
    main, n = ir.GlobalVar("main"), ir.Var("n", INT)
    with pytest.raises(baton.BatonError, match="recursion"):
        machine(ir.IRModule({main: ir.Function([n], main(n) + 1, INT)})).run(0)


def with_map():
    module, chain, link, end = lists()
    a, b, name = ir.TypeVar("A"), ir.TypeVar("B"), ir.GlobalVar("map")
    f, items, head, tail = ir.Var("f", ir.FuncType([a], b)), ir.Var("items", chain(a)), ir.Var("head"), ir.Var("tail")
    clauses = [
        ir.Clause(
            ir.PatternConstructor(link, [ir.PatternVar(head), ir.PatternVar(tail)]), link(f(head), name(f, tail))
        ),
        ir.Clause(ir.PatternConstructor(end), end()),
    ]
    module[name] = ir.Function([f, items], ir.Match(items, clauses), chain(b), [a, b])
    return module, chain, link, end, name


def test_a_generic_function_recurses_down_a_long_list():
    module, chain, link, end, map_ = with_map()
    items, n, pair = ir.Var("items", chain(INT)), ir.Var("n", INT), ir.Var("pair", ir.TupleType([INT, INT]))
    paired = map_(ir.Function([n], ir.Tuple([n, n * n])), items)
    module["main"] = ir.Function([items], map_(ir.Function([pair], ir.TupleGetItem(pair, 1)), paired))
    given = ADT(end.tag, [])
    for number in reversed(range(20_000)):
        given = ADT(link.tag, [number, given])
    result, squares = machine(module).run(given), []
    while result.tag == link.tag:
        squares.append(result[0].numpy())
        result = result[1]
    assert squares == [number**2 for number in range(20_000)]


@pytest.mark.parametrize(
    ("fields", "complaint"), [([1.5], "holds float32"), ([(1, 2)], "not a tensor"), ([], "field 0"), (None, "needs a")]
)
def test_a_malformed_value_of_a_data_type_is_refused(fields, complaint):
    module, chain, link, end, map_ = with_map()
    items, n = ir.Var("items", chain(INT)), ir.Var("n", INT)
    module["main"] = ir.Function([items], map_(ir.Function([n], n + n), items))
    with pytest.raises(baton.BatonError, match=complaint):
        machine(module).run(3 if fields is None else ADT(link.tag, fields and [*fields, ADT(end.tag, [])]))


def test_a_constructor_is_a_function():
    module, chain, link, end = lists()
    make, apply = ir.Var("make", ir.FuncType([INT, chain(INT)], chain(INT))), ir.GlobalVar("apply")
    module[apply] = ir.Function([make], make(ir.const(4), end()))
    module["main"] = ir.Function([], apply(link))
    result = machine(module).run()
    assert (result.tag, result[0].numpy(), result[1].tag) == (link.tag, 4, end.tag)


def test_a_match_that_no_clause_fits_is_an_error():
    module, chain, link, end = lists()
    pair, n = ir.Var("pair", ir.TupleType([INT, chain(INT)])), ir.Var("n")
    clause = ir.Clause(ir.PatternTuple([ir.PatternVar(n), ir.PatternConstructor(end)]), n + n)
    module["main"] = ir.Function([pair], ir.Match(pair, [clause], complete=False))
    vm, empty = machine(module), ADT(end.tag, [])
    assert vm.run((4, empty)).numpy() == 8
    with pytest.raises(baton.BatonError, match="no clause"):
        vm.run((4, ADT(link.tag, [1, empty])))


def test_inlining_stops_before_it_grows_exponentially():
    flag, names = ir.var("flag", "bool"), [ir.Var(f"f{i}") for i in range(40)]
    body = ir.If(flag, names[-1](ir.const(1)), ir.const(2))
    for i, name in reversed(list(enumerate(names))):
        n = ir.Var("n", INT)
        body = ir.Let(name, ir.Function([n], names[i - 1](names[i - 1](n)) if i else n), body)
    assert machine(ir.Function([flag], body)).run(False).numpy() == 2


def test_a_long_chain_of_effects_needs_few_registers():
    x, cell = ir.Var("x", INT), ir.Var("cell", ir.RefType(INT))
    body = ir.RefRead(cell)
    for _ in range(1000):
        body = ir.Let(ir.Var("_"), ir.RefWrite(cell, ir.RefRead(cell) + x), body)
    executable = relay.vm.compile(ir.Function([x], ir.Let(cell, ir.RefCreate(x), body)))
    [routine] = executable._content.program.routines
    assert routine.registers < 8 and "Regions: 1," in executable.stats
    assert relay.vm.VirtualMachine(executable).run(2).numpy() == 2002


def test_two_ifs_choose_between_the_same_values(test_data):
    script = test_data / "cases/relay/vm_two_ifs_choose_between_the_same_values.py"
    assert subprocess.check_output([sys.executable, "-m", "baton.compat", script], text=True) == "ok\n"

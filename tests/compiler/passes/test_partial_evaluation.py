import pytest
from compiler.passes.functional import (
    EMPTY,
    INT,
    PUSH,
    STACK,
    UNARY,
    assert_same,
    fold_stack,
    lets,
    nodes,
    number,
    program,
    transformed,
    unpack,
)

from baton import ir, relay
from baton.compiler.passes import partial_evaluation
from baton.ir import Function, GlobalVar, If, Let, RefCreate, RefRead, RefWrite, Tuple, Var, const
from baton.relay import transform as t

PASSES = t.PartialEvaluate(), t.DeadCodeElimination(inline_once=True)


def residual(body, functions=None, args=(3,)):
    return transformed(program(body, functions), *PASSES, args=args)["main"]


def test_a_loop_with_a_known_count_is_unrolled():
    x, n, power = number(), number("n"), Var("power")
    body = Let(power, Function([n], If(n > 1, x * power(n - 1), x), INT), power(const(3)))
    assert_same(residual(body), x * (x * x))


def test_a_loop_that_counts_in_a_reference_is_unrolled():
    x, left, loop = number(), Var("left"), Var("loop")
    again = lets(RefWrite(left, RefRead(left) - 1), -loop())
    body = lets((left, RefCreate(const(2))), (loop, Function([], If(RefRead(left) > 0, again, x), INT)), loop())
    assert_same(residual(body), relay.negative(-x))


def test_generic_code_over_a_known_list_disappears():
    x, a, b, fold = number(), number("a"), number("b"), GlobalVar("fold")
    body = fold(Function([a, b], a - b), const(1), PUSH(x, PUSH(const(5), EMPTY())))
    assert_same(residual(body, {fold: fold_stack(fold)}), x - 4)


def test_an_unknown_tail_is_left_to_the_function_at_the_right_types():
    x, fold, tail = number(), GlobalVar("fold"), Var("tail", STACK(INT))
    body = Let(tail, If(x > 0, PUSH(x, EMPTY()), EMPTY()), fold(PUSH, EMPTY(), PUSH(-x, tail)))
    main = residual(unpack(body, lambda top, _: top, x), {fold: fold_stack(fold)})
    [call] = (call for call in nodes(main, ir.Call) if call.op is fold)
    assert call.type_args == (INT, STACK(INT))


def backpropagated_power(x, count):
    """`x` squared `count` times and its derivative, by closures that are chained through a reference."""
    tape, slopes, values, steps = Var("tape"), [Var("slope")], [x], []
    for _ in range(count):
        value, slope, rest = Var("value"), Var("slope"), Var("rest")
        back = lets(RefWrite(slopes[-1], RefRead(slopes[-1]) + RefRead(slope) * values[-1] * 2), rest())
        steps += [(value, values[-1] * values[-1]), (slope, RefCreate(const(0))), (rest, RefRead(tape))]
        steps.append(RefWrite(tape, Function([], back)))
        values.append(value)
        slopes.append(slope)
    start = (tape, RefCreate(Function([], Tuple([])))), (slopes[0], RefCreate(const(0)))
    return lets(
        *start, *steps, RefWrite(slopes[-1], const(1)), RefRead(tape)(), Tuple([values[-1], RefRead(slopes[0])])
    )


@pytest.mark.parametrize("count", [2, 100])
def test_a_gradient_by_closures_and_references_becomes_a_plain_graph(count):
    main = residual(backpropagated_power(number(), count))
    assert not nodes(main.body, Function | RefCreate | RefRead | RefWrite)
    assert len(nodes(main, ir.Call)) == 4 * count


@pytest.mark.parametrize("x", [-1, 1])
def test_a_reference_that_an_unknown_branch_writes_becomes_real(x):
    v, cell = number(), Var("cell")
    body = lets((cell, RefCreate(v)), RefWrite(cell, -v), If(v > 0, RefWrite(cell, v * 7), Tuple([])), RefRead(cell))
    assert len(nodes(residual(body, args=(x,)), RefWrite)) == 1


def test_an_escaped_closure_sees_later_writes():
    x, cell, get, hidden = number(), Var("cell"), Var("get"), Var("hidden")
    steps = (cell, RefCreate(x)), (get, Function([], RefRead(cell))), (hidden, If(x > 0, get, get))
    residual(lets(*steps, RefWrite(cell, x * 5), hidden()))


def test_recursion_through_a_reference_is_tied_again():
    x, n, m, cell = number(), number("n"), number("m"), Var("cell", ir.RefType(UNARY))
    factorial = Function([n], If(n > 0, n * RefRead(cell)(n - 1), const(1)))
    residual(lets((cell, RefCreate(Function([m], m))), RefWrite(cell, factorial), RefRead(cell)(x)), args=(4,))


@pytest.mark.parametrize("step", [lambda f, n: f(n), lambda f, n: f(n + 1), lambda f, n: f(n + 1) + f(n + 2)])
def test_it_ends_when_the_program_does_not(step, monkeypatch):
    monkeypatch.setattr(partial_evaluation, "_RECURSIONS", 50)
    n, forever = number("n"), GlobalVar("forever")
    result = t.Sequential(PASSES)(program(forever(const(0)), {forever: Function([n], step(forever, n), INT)}))
    assert forever in nodes(result["main"], GlobalVar)


def test_it_stops_before_an_exponential_program_is_written_out(monkeypatch):
    monkeypatch.setattr(partial_evaluation, "_STEPS", 0)
    x, steps = number(), [(Var("f"), Function([y := number()], -y))]
    for _ in range(40):
        previous = steps[-1][0]
        steps.append((Var("f"), Function([y := number()], previous(previous(y)))))
    main = t.Sequential(PASSES)(program(lets(*steps, steps[-1][0](x))))["main"]
    assert len(ir.post_order(main)) < 20_000


def test_a_function_that_returns_its_next_step_is_not_unfolded_for_ever():
    x, n, y, repeat = number(), number("n"), number("y"), GlobalVar("repeat")
    steps = Function([n], Function([y], If(n > 0, repeat(n - 1)(y * 2), y)), UNARY)
    assert len(nodes(residual(repeat(x)(x), {repeat: steps}), If)) <= 2


def test_the_place_where_two_arms_join_is_not_copied_into_both():
    body = y = number("y")
    for _ in range(20):
        join, previous = Var("join"), y
        y = number("y")
        body = Let(join, Function([previous], body), If(y > 0, join(y - 1), join(-y)))
    assert len(nodes(residual(body), If)) <= 20 * 20


def test_a_fault_is_left_for_the_branch_that_has_it():
    x = number()
    assert_same(residual(If(x > 0, x, const(1) / 0)), If(x > 0, x, const(1) / 0))

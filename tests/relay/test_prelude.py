import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import baton
from baton import relay
from baton.relay import testing
from baton.relay.prelude import StaticTensorArrayOps

P = relay.Prelude()
INT = relay.scalar_type("int32")


def listed(items):
    result = P.nil()
    for item in reversed(items):
        result = P.cons(item if isinstance(item, relay.Expr) else relay.const(item), result)
    return result


def function(arity, body):
    params = [relay.var(f"p{i}", INT) for i in range(arity)]
    return relay.Function(params, body(*params))


def native(value):
    if hasattr(value, "numpy"):
        return value.numpy().tolist()
    if value.tag == P.cons.tag:
        return [native(value.fields[0]), *native(value.fields[1])]
    return [] if value.tag == P.nil.tag else tuple(map(native, value.fields))


def evaluate(expr, kind="debug"):
    return native(relay.create_executor(kind, P.mod).evaluate(expr))


def check_lists(xs, ys, kind):
    left, right, minus = listed(xs), listed(ys), function(2, relay.subtract)
    running = function(2, lambda total, x: relay.Tuple([total + x, total]))
    alternating = sum(xs[::2]) - sum(xs[1::2])
    cases = [
        (P.hd(left), xs[0]),
        (P.tl(left), xs[1:]),
        (P.length(left), len(xs)),
        (P.sum(left), sum(xs)),
        (P.rev(left), xs[::-1]),
        (P.nth(left, relay.const(len(xs) - 1)), xs[-1]),
        (P.update(left, relay.const(len(xs) - 1), relay.const(99)), [*xs[:-1], 99]),
        (P.concat(left, right), xs + ys),
        (P.zip(left, right), list(zip(xs, ys, strict=False))),
        (P.map(function(1, lambda x: x * x), left), [x * x for x in xs]),
        (P.filter(function(1, lambda x: x > 0), left), [x for x in xs if x > 0]),
        (P.foldl(minus, relay.const(0), left), -sum(xs)),
        (P.foldr(minus, relay.const(0), left), alternating),
        (P.foldr1(minus, left), alternating),
        (P.map_accuml(running, relay.const(0), left), (sum(xs), [sum(xs[:i]) for i in range(len(xs))][::-1])),
        (P.map_accumr(running, relay.const(0), left), (sum(xs), [sum(xs[i + 1 :]) for i in range(len(xs))])),
    ]
    assert evaluate(relay.Tuple([expr for expr, _ in cases]), kind) == tuple(value for _, value in cases)


@given(st.lists(st.integers(-9, 9), min_size=1, max_size=6), st.lists(st.integers(-9, 9), max_size=6))
def test_the_list_functions_agree_with_pythons(xs, ys):
    check_lists(xs, ys, "debug")


def test_the_list_functions_run_on_the_vm():
    check_lists([3, -1, 4, 1], [5, 9], "vm")


@pytest.mark.parametrize("kind", ["debug", "vm"])
def test_functions_options_and_trees(kind):
    double, minus = function(1, lambda x: x + x), function(2, relay.subtract)
    down = function(1, lambda n: relay.If(n > 0, P.some(relay.Tuple([n - 1, n])), P.none()))
    tree = P.rose(relay.const(1), listed([P.rose(relay.const(n), P.nil()) for n in (2, 3)]))
    cases = [
        (P.iterate(double, relay.const(5))(relay.const(1)), 32),
        (P.compose(double, function(1, lambda x: x + 1))(P.id(relay.const(3))), 8),
        (P.flip(minus)(relay.const(1), relay.const(10)), 9),
        (P.unfoldr(down, relay.const(3)), [3, 2, 1]),
        (P.unfoldl(down, relay.const(3)), [1, 2, 3]),
        (P.size(tree), 3),
        (P.tmap(double, tree), (2, [(4, []), (6, [])])),
        (P.length(P.nil()), 0),
    ]
    assert evaluate(relay.Tuple([expr for expr, _ in cases]), kind) == tuple(value for _, value in cases)


def test_natural_numbers():
    five = P.add(P.double(P.s(P.z())), testing.make_nat_expr(P, 3))
    assert testing.count(P, relay.create_executor(mod=P.mod).evaluate(five)) == 5
    changed = P.nat_update(listed([7, 8, 9]), P.s(P.z()), relay.const(0))
    assert evaluate(relay.Tuple([changed, P.nat_nth(changed, testing.make_nat_expr(P, 2))])) == ([7, 0, 9], 9)


def test_a_second_prelude_leaves_the_first_ones_names():
    assert relay.Prelude(P.mod).cons is P.cons


def test_the_prelude_does_not_replace_a_function_of_the_same_name():
    with pytest.raises(baton.BatonError, match="defines @sum, and so does the module"):
        relay.Prelude(baton.IRModule({"sum": function(2, relay.add)}))


ROWS = np.arange(12, dtype="float32").reshape(4, 3)


@pytest.mark.parametrize("kind", ["debug", "vm"])
def test_tensor_arrays(kind):
    def call(name, *args):
        return P.get_global_var(f"tensor_{name}", "float32")(
            *(relay.const(x) if isinstance(x, int | list) else x for x in args)
        )

    rows, whole = (
        call("array_unstack_tensor2", relay.const(ROWS)),
        P.get_tensor_ctor("tensor2", "float32")(relay.const(ROWS)),
    )
    cases = [
        (call("array_stack", rows), ROWS),
        (call("array_concat", rows), ROWS.ravel()),
        (call("array_gather", rows, [3, 0]), ROWS[[3, 0]]),
        (call("array_stack", call("array_scatter", call("array", 4), [3, 2, 1, 0], rows)), ROWS[::-1]),
        (call("array_read", call("array_split", call("array", 2), whole, [1, 3]), 1), ROWS[1:]),
        (call("array_read", call("array_write", rows, 2, call("take", whole, 1, 3)), 2), ROWS[1:3]),
        (call("expand_dims", call("concatenate", whole, whole)), np.vstack([ROWS, ROWS])[None]),
    ]
    assert evaluate(relay.Tuple([expr for expr, _ in cases]), kind) == tuple((value.tolist(),) for _, value in cases)


def test_static_tensor_arrays():
    StaticTensorArrayOps(P, "float32", (4, 3)).register()
    rows = P.get_global_var_static("tensor_array_unstack", "float32", (4, 3))(relay.const(ROWS))
    stacked = P.get_global_var_static("tensor_array_stack", "float32", (3,), 4)(rows)
    assert evaluate(P.get_global_var_static("tensor_get_data", "float32", (4, 3))(stacked)) == ROWS.tolist()
    assert evaluate(P.get_global_var_static("tensor_array_concat", "float32", (3,))(rows)) == (ROWS.ravel().tolist(),)

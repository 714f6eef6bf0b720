"""The kinds of program that Relay's users wrote, on each executor, against NumPy."""

import numpy as np
import pytest
from scipy.special import expit
from support import assert_close, random_array

import baton
from baton import IRModule, relay
from baton.relay.testing import lstm

KINDS = ("debug", "graph", "vm")
everywhere = pytest.mark.parametrize("kind", KINDS)


def evaluate(kind, program, *args):
    module = program if isinstance(program, IRModule) else IRModule.from_expr(program)
    return as_numpy(relay.create_executor(kind, module).evaluate()(*args))


def as_numpy(value):
    return value.numpy() if hasattr(value, "numpy") else tuple(map(as_numpy, value))


def arrays(*shapes, dtype="float32"):
    random = np.random.default_rng(len(shapes))
    return [random_array(random, shape, dtype) for shape in shapes]


def pair(first, second):
    return relay.var("pair", relay.TupleType([relay.TensorType(first), relay.TensorType(second)]))


@everywhere
@pytest.mark.parametrize("field", [0, 1])
def test_a_field_that_only_passes_through_may_be_longer_than_declared(kind, field):
    given = arrays(41, 10)
    assert_close(evaluate(kind, relay.TupleGetItem(pair([1], [10]), field), tuple(given)), given[field])


@pytest.mark.parametrize("kind", ["graph", "vm"])
def test_no_kernel_is_given_a_field_that_is_shorter_than_declared(kind):
    with pytest.raises(baton.BatonError, match="41"):
        evaluate(kind, relay.exp(relay.TupleGetItem(pair([4096], [10]), 0)), tuple(arrays(41, 10)))


@everywhere
def test_a_field_of_a_tuple_argument_is_reshaped(kind):
    given = arrays((1, 3, 5), (2, 7))
    flat = relay.reshape(relay.TupleGetItem(pair([1, 3, 5], [2, 7]), 0), (1, -1))
    assert_close(evaluate(kind, flat, tuple(given)), given[0].reshape(1, 15))


@everywhere
def test_a_function_without_parameters_picks_from_a_tuple_of_constants(kind):
    mixed = relay.Tuple([relay.const(7), relay.const(2.5)])
    assert_close(evaluate(kind, relay.TupleGetItem(mixed, 0)), np.array(7, "int32"))
    assert_close(evaluate(kind, relay.TupleGetItem(mixed, 1)), np.array(2.5, "float32"))


@everywhere
def test_some_parts_of_a_split_are_returned(kind):
    [x] = arrays((2, 9, 4))
    parts = relay.split(relay.abs(relay.var("x", shape=x.shape)), 3, axis=1)
    first, last = evaluate(kind, relay.Tuple([parts[0], relay.tanh(relay.TupleGetItem(parts.tuple_value, 2))]), x)
    assert_close(first, abs(x)[:, :3])
    assert_close(last, np.tanh(abs(x)[:, 6:]))


@everywhere
def test_a_concatenation_of_one_part_behind_a_fusion_barrier(kind):
    [x] = arrays(15)
    head, _, _ = relay.split(relay.var("x", shape=[15]), 3)
    assert_close(evaluate(kind, relay.annotation.stop_fusion(relay.concatenate([head], 0)), x), x[:5])


@everywhere
def test_two_clips_of_one_byte_tensor(kind):
    x = np.arange(64, dtype="uint8").reshape(4, 16)
    whole = relay.clip(relay.var("x", shape=x.shape, dtype="uint8"), 0, 255)
    high, low = evaluate(kind, relay.Tuple((relay.clip(whole, 20, 40), relay.clip(whole, 0, 9))), x)
    assert_close(high, x.clip(20, 40))
    assert_close(low, x.clip(0, 9))


@everywhere
def test_primitive_functions_that_do_nothing_or_return_their_argument(kind):
    a, b, x = (relay.var(name, shape=[6]) for name in "abx")
    same = relay.Function([a], a.astype("float32")).with_attr("Primitive", 1)
    both = relay.Function([b], relay.Tuple([b, b * relay.const(3.0)])).with_attr("Primitive", 1)(x)
    [given] = arrays(6)
    assert_close(evaluate(kind, same(relay.TupleGetItem(both, 0) + relay.TupleGetItem(both, 1)), given), 4 * given)


@everywhere
def test_outputs_packed_into_one_tensor_by_a_global_and_unpacked_by_main(kind):
    module, inner, x = IRModule(), relay.var("inner", shape=(3, 4)), relay.var("x", shape=(3, 4))
    flat = [relay.reshape(f(inner), newshape=12) for f in (relay.nn.relu, relay.tanh)]
    module["packed"] = relay.Function([inner], relay.concatenate(flat, 0)).with_attr("Inline", 1)
    left, right = relay.split(module.get_global_var("packed")(x), [12])
    module["main"] = relay.Function([x], relay.reshape(left, (3, 4)) - relay.reshape(right, (3, 4)))
    [given] = arrays((3, 4))
    assert_close(evaluate(kind, module, given), np.maximum(given, 0) - np.tanh(given))


def test_the_types_of_a_callee_reach_the_unannotated_parameters_of_its_caller():
    inner = [relay.var("data", shape=(5, 7)), *map(relay.var, "gbmv")]
    normalized, mean, _ = relay.nn.batch_norm(*inner)
    module = IRModule({"norm": relay.Function(inner, relay.Tuple([normalized, mean]))})
    outer = [relay.Var(param.name_hint) for param in inner]
    module["main"] = relay.Function(outer, relay.log(relay.TupleGetItem(module.get_global_var("norm")(*outer), 1)))
    main = relay.transform.InferType()(module)["main"]
    assert [param.checked_type.concrete_shape for param in main.params] == [(5, 7), *[(7,)] * 4]
    assert main.ret_type == relay.TensorType([7])


@everywhere
def test_three_modules_are_strung_together_through_lets(kind):
    def stage(dtype, body):
        value = relay.var("value", shape=[8], dtype=dtype)
        return relay.Function([value], relay.Tuple([body(value)]))

    stages = {
        "narrow": stage("float32", lambda v: (v * 16.0).astype("int8")),
        "work": stage("int8", relay.abs),
        "widen": stage("int8", lambda v: v.astype("float32") / 16.0),
    }
    module = IRModule(functions={relay.GlobalVar(name): function for name, function in stages.items()})
    scope, x = relay.ScopeBuilder(), relay.Var("x")
    value = x
    for name in stages:
        value = relay.TupleGetItem(scope.let(name, module.get_global_var(name)(value)), 0)
    scope.ret(value)
    module["main"] = relay.Function([x], scope.get())
    [given] = arrays(8)
    assert_close(evaluate(kind, module, given), abs((given * 16).astype("int8")).astype("float32") / 16)


@everywhere
def test_an_lstm_layer_with_a_tuple_for_its_state(kind):
    steps, width = 3, 5
    xs, weight, bias, h, c = arrays((steps, 1, width), (4 * width, 2 * width), 4 * width, (1, width), (1, width))
    params = [relay.var(f"p{i}", shape=x.shape) for i, x in enumerate((xs, weight, bias))]
    scope, start = relay.ScopeBuilder(), pair(h.shape, c.shape)
    state = start
    for step, x in enumerate(relay.split(params[0], steps)):
        seen = relay.concatenate([relay.squeeze(x, [0]), relay.TupleGetItem(state, 0)], 1)
        i, f, g, o = relay.split(relay.nn.dense(seen, params[1]) + params[2] + relay.zeros_like(params[2]), 4, 1)
        cell = relay.sigmoid(f) * relay.TupleGetItem(state, 1) + relay.sigmoid(i) * relay.tanh(g)
        state = scope.let(
            (f"state{step}", start.type_annotation), relay.Tuple([relay.sigmoid(o) * relay.tanh(cell), cell])
        )
    scope.ret(state)
    actual = evaluate(kind, relay.Function([*params, start], scope.get()), xs, weight, bias, (h, c))
    for x in xs:
        i, f, g, o = np.split(np.hstack([x, h]) @ weight.T + bias, 4, 1)
        c = expit(f) * c + expit(i) * np.tanh(g)
        h = expit(o) * np.tanh(c)
    assert_close(actual[0], h)
    assert_close(actual[1], c)


def test_an_unrolled_network_of_lstm_cells_agrees_on_every_executor():
    network = lstm.get_net(2, 4)
    given = arrays(*(param.type_annotation.concrete_shape for param in network.params))
    expected, *compiled = (evaluate(kind, network, *given) for kind in KINDS)
    for actual in compiled:
        assert_close(actual, expected)


@pytest.mark.parametrize("kind", ["debug", "vm"])
def test_an_environment_of_optional_slots_is_updated_and_searched(kind):
    prelude = relay.Prelude()
    option, some, none = prelude.mod.get_type("Option")
    env, number = relay.GlobalTypeVar("Env"), relay.scalar_type("float32")
    make = relay.Constructor("Slots", [relay.TupleType([option(number)] * 2)], env)
    prelude.mod[env] = relay.TypeData(env, [], [make])

    def slots(value):
        inside = relay.var("inside")
        clause = relay.Clause(relay.PatternConstructor(make, [relay.PatternVar(inside)]), inside)
        return relay.Match(value, [clause], complete=False)

    def find(value, position):
        found = relay.var("found")
        hit = relay.Clause(relay.PatternConstructor(some, [relay.PatternVar(found)]), found)
        miss = relay.Clause(relay.PatternConstructor(none, []), relay.const(-1.0))
        return relay.Match(relay.TupleGetItem(slots(value), position), [hit, miss])

    x = relay.var("x", number)
    updated = make(relay.Tuple([relay.TupleGetItem(slots(make(relay.Tuple([none(), none()]))), 0), some(x)]))
    prelude.mod["main"] = relay.Function([x], relay.Tuple([find(updated, 0), find(updated, 1)]))
    assert evaluate(kind, prelude.mod, 4.0) == (-1, 4)


@pytest.mark.parametrize("kind", ["debug", "vm"])
def test_a_long_loop_does_not_use_pythons_stack(kind):
    i, total = relay.var("i", "int32"), relay.var("total", "int64")
    loop = relay.loops.while_loop(lambda i, _: i < 5000, [i, total], lambda i, t: [i + 1, t + i.astype("int64")])
    assert evaluate(kind, loop(relay.const(0), relay.const(0, "int64"))) == (5000, sum(range(5000)))

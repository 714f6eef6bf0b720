import subprocess
import sys

import numpy as np
import pytest

from baton import IRModule, relay
from baton.ir import assert_structural_equal, structural_equal, structural_hash

X, Y = relay.var("x", shape=[2]), relay.var("y", shape=[2])


def generic(name):
    type_ = relay.TypeVar(name)
    value = relay.Var(name, type_)
    return relay.Function([value], value, type_, [type_])


def programs():
    """Each call gives new nodes. No two programs of one call are the same."""
    a, b, shared = relay.var("a", shape=[2]), relay.var("b", shape=[2]), -X
    return [
        X,
        Y,
        X - Y,
        Y - X,
        shared + shared,
        -X + -X,
        relay.Function([a, b], a),
        relay.Function([a, b], b),
        relay.Function([a, b], a).with_attr("Inline", 1),
        relay.Function([relay.var("a", shape=[3]), b], b),
        relay.Let(a, X, a),
        relay.Let(a, X, X),
        relay.TupleGetItem(X, 0),
        relay.TupleGetItem(X, 1),
        relay.TupleGetItem(Y, 1),
        relay.Tuple([relay.Tuple([X]), Y]),
        relay.Tuple([relay.Tuple([X, Y])]),
        relay.sum(X, axis=0),
        relay.sum(X, axis=0, keepdims=True),
        relay.clip(X, float("nan"), 1),
        *(relay.const(value) for value in (0, 0.0, -0.0, [0], float("nan"), np.zeros((0, 2)))),
        relay.TensorType([relay.Any()]),
        relay.TensorType([1]),
        generic("t"),
        IRModule({"main": generic("t")}),
        IRModule({"other": generic("t")}),
    ]


def test_programs_equal_their_copies_and_nothing_else():
    for i, left in enumerate(programs()):
        for j, right in enumerate(programs()):
            assert structural_equal(left, right) == (structural_hash(left) == structural_hash(right)) == (i == j)


def test_names_and_spellings_do_not_matter():
    assert structural_equal(generic("t"), generic("u"))
    assert structural_equal(relay.clip(X, 0, 6), relay.clip(X, 0.0, 6.0))
    assert structural_equal(X - Y, Y - X, map_free_vars=True)
    assert not structural_equal(X - Y, X - X, map_free_vars=True)


def test_a_failed_assertion_says_where():
    with pytest.raises(ValueError, match=r"(?s)'exp'.*'log'"):
        assert_structural_equal(relay.exp(X) + Y, relay.log(X) + Y)


def test_a_hash_is_the_same_in_another_process():
    source = "x = relay.var('x', shape=[2]); value = ir.structural_hash(relay.Function([x], relay.sum(x * 2.0, 0)))"
    program = f"from baton import ir, relay; {source}"
    exec(program, names := {})
    output = subprocess.run([sys.executable, "-c", f"{program}; print(value)"], capture_output=True, text=True).stdout
    assert int(output) == names["value"]

"""DynamicToStatic, and the annotations."""

import numpy as np
import pytest

from baton import ir, relay
from baton.base import dims
from baton.compiler.passes.expand import expand_composites
from baton.compiler.passes.fuse import fuse
from baton.ops import interpreter
from baton.ops.dynamic import Dynamic

X = np.arange(6, dtype="float32").reshape(2, 1, 3)


def converted(expr):
    return relay.transform.DynamicToStatic()(ir.IRModule.from_expr(expr))["main"]


def has_dynamic(expr):
    return any(isinstance(getattr(node, "attrs", None), Dynamic) for node in ir.post_order(expr))


def computed(*values):
    """Not a constant, so that Relay's functions build the dynamic operator."""
    return relay.const(values, "int64") + relay.const(0, "int64")


@pytest.mark.parametrize(
    ("build", "name", "expected"),
    [
        (lambda x: relay.reshape(x, computed(-1, 2)), "reshape", X.reshape(3, 2)),
        (lambda x: relay.tile(x, relay.shape_of(x)), "tile", np.tile(X, X.shape)),
        (lambda x: relay.squeeze(x, computed(1)), "squeeze", X[:, 0]),
        (lambda x: relay.expand_dims(x, computed(-1)), "expand_dims", X[..., None]),
        (lambda x: relay.broadcast_to(x, computed(2, 2, 3)), "broadcast_to", X.repeat(2, 1)),
        (lambda x: relay.ones(relay.shape_of(x), "float32"), "ones", np.ones_like(X)),
        (lambda x: relay.full(relay.max(x), computed(2)), "full", [5, 5]),
        (lambda x: relay.strided_slice(x, computed(1), [2]), "strided_slice", X[1:]),
        (lambda x: relay.arange(relay.ndarray_size(x), dtype="int32"), "arange", range(6)),
    ],
)
def test_each_operator(build, name, expected):
    x = relay.var("x", shape=X.shape)
    assert dims.ANY in build(x).tensor_type.shape
    main = converted(relay.Function([x], build(x)))
    assert main.body.op.name == name
    assert main.ret_type.shape == np.shape(expected)
    np.testing.assert_array_equal(interpreter.evaluate(main.body, {main.params[0]: X}), expected)


def test_shapes_become_known_through_lets_and_other_dynamic_operators():
    x, shape, flat = relay.var("x", shape=X.shape), relay.var("shape"), relay.var("flat")
    body = relay.Let(shape, computed(-1), relay.Let(flat, relay.reshape(x, shape), relay.tile(x, relay.shape_of(flat))))
    main = converted(body)
    assert not has_dynamic(main)
    assert main.ret_type.shape == (2, 1, 18)


def test_a_rank_may_be_unknown_before_the_pass():
    x = relay.var("x", shape=X.shape)
    leading = relay.strided_slice(relay.shape_of(x), [0], computed(2))
    assert converted(relay.zeros(leading, "int8")).ret_type == relay.TensorType((2, 1), "int8")


def test_what_depends_on_the_inputs_stays():
    x, shape = relay.var("x", shape=(dims.ANY, 3)), relay.var("shape", shape=[2], dtype="int64")
    for expr in (relay.reshape(x, shape), relay.zeros(relay.shape_of(x), "int8")):
        assert converted(expr).body is expr


def test_a_long_chain():
    y = relay.var("x", shape=[3])
    for _ in range(1500):
        y = relay.reshape(y, relay.shape_of(y))
    assert converted(y).ret_type.shape == (3,)


def test_stop_fusion_ends_a_kernel():
    def kernels(expr):
        return sum(isinstance(node, ir.Function) for node in ir.post_order(fuse(expand_composites(expr))))

    y = relay.exp(relay.var("x", shape=[3]))
    assert kernels(relay.tanh(relay.annotation.checkpoint(y))) == 1
    assert kernels(relay.tanh(relay.annotation.stop_fusion(y))) == 2
    assert kernels(relay.tanh(relay.TupleGetItem(relay.annotation.stop_fusion(relay.Tuple([y])), 0))) == 2


def test_debug_shows_the_value_to_its_callback():
    seen, x = [], relay.var("x", shape=X.shape)
    np.testing.assert_array_equal(interpreter.evaluate(-relay.debug(x + x, seen.append), {x: X}), -2 * X)
    np.testing.assert_array_equal(seen, [2 * X])

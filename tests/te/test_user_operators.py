"""A user's compute as an operator of a compiled model."""

import numpy as np
import pytest
from te.kernel_running import numbers

import baton
from baton import ir, relay, te, topi
from baton.ops import interpreter


@pytest.fixture
def declare(monkeypatch):
    monkeypatch.setattr(ir.Op, "registry", dict(ir.Op.registry))

    def declared(inputs):
        relay.op.register("test.mine")
        relay.op.get("test.mine").set_num_inputs(inputs)
        return relay.op.get("test.mine")

    return declared


def distances(attrs, inputs, out_type):
    (a, b), k = inputs, te.reduce_axis((0, inputs[0].shape[1]))
    return [te.compute((a.shape[0], b.shape[0]), lambda i, j: te.sum(te.abs(a[i, k] - b[j, k]) * attrs.scale, axis=k))]


def by_hand(attrs, outs, target):
    s = te.create_schedule(outs)
    rows, columns = outs[0].op.axis
    s[outs[0]].parallel(rows)
    s[outs[0]].vectorize(s[outs[0]].split(columns, te.vector_lanes("float32", target))[1])
    return s


@pytest.mark.parametrize("scheduled", [False, True])
def test_it_runs_between_other_operators_at_any_size(declare, tmp_path, scheduled):
    op = declare(2)
    relay.op.register_compute("test.mine", distances)
    if scheduled:
        relay.op.register_schedule("test.mine", by_hand)
    x, centres = relay.var("x", shape=(te.var("n"), 5)), numbers(19, 5)
    module = ir.IRModule.from_expr(relay.sqrt(relay.Call(op, [relay.nn.relu(x), relay.const(centres)], {"scale": 2})))
    baton.compile(module).save(tmp_path / "mine.baton")
    model = baton.load_compiled(tmp_path / "mine.baton")
    for data in (numbers(1, 5), numbers(7, 5)):
        expected = np.sqrt(2 * abs(data.clip(0)[:, None] - centres).sum(2))
        np.testing.assert_allclose(*model.run({"x": data}).values(), expected, 1e-6)
    np.testing.assert_allclose(*interpreter.run(module, {"x": data}).values(), expected, 1e-6)


def test_a_strategy_with_two_results(declare):
    op = declare(1)

    @relay.op.register_strategy("test.mine")
    def strategy(attrs, inputs, out_type, target):
        ways = relay.op.OpStrategy()
        ways.add_implementation(lambda _, x, __: [x[0], x[0]], None, plevel=5)
        ways.add_implementation(lambda _, x, __: [topi.sort(x[0] * 2), topi.argmax(x[0], 1)], None)
        return ways

    module = ir.IRModule.from_expr(relay.Call(op, [relay.var("x", shape=(3, 6))]))
    ordered, best = baton.compile(module).run({"x": (x := numbers(3, 6))}).values()
    np.testing.assert_array_equal(ordered, np.sort(x * 2))
    np.testing.assert_array_equal(best, x.argmax(1))


def test_a_compute_must_agree_with_the_type_rule(declare):
    op = declare(1)
    op.add_type_rel("Identity")
    relay.op.register_compute("test.mine", lambda attrs, inputs, out_type: [topi.sum(inputs[0])])
    with pytest.raises(baton.BatonError, match=r"compute of test\.mine gives"):
        baton.compile(ir.IRModule.from_expr(relay.Call(op, [relay.var("x", shape=(3,))])))
    with pytest.raises(baton.BatonError, match="has its own kernel"):
        relay.op.register_compute("add", distances)

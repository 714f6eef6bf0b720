"""`annotation.checkpoint` trades arithmetic for memory."""

import numpy as np
import pytest

import baton
from baton import ir, relay
from baton.base import target
from baton.compiler.models import plan_model
from baton.compiler.options import Options
from baton.ops import interpreter
from baton.relay import transform
from baton.relay.testing import check_grad, count_ops


def network(layers, every, batch=256, width=32):
    y = relay.var("x", shape=(batch, width))
    for number in range(1, layers + 1):
        y = relay.tanh(relay.nn.dense(y, relay.var(f"w{number}", shape=(width, width))))
        y = relay.annotation.checkpoint(y) if every and number % every == 0 else y
    return ir.IRModule.from_expr(relay.sum(y * y))


def with_gradients(module, mode):
    if mode == "model":
        return baton.value_and_grad(module, [param.name_hint for param in module["main"].params[1:]])
    return ir.IRModule.from_expr(transform.gradient(module["main"], mode=mode))


@pytest.mark.parametrize("mode", ["model", "higher_order"])
def test_checkpoints_at_least_halve_the_planned_memory_of_64_layers(mode):
    whole, checkpointed = (
        plan_model(with_gradients(network(64, n), mode), Options(target.host()), {})[0] for n in (0, 8)
    )
    assert checkpointed.arena_bytes <= whole.arena_bytes / 2
    assert whole.arena_bytes <= 70 * 256 * 32 * 4, "one activation for each layer, and no gradient of one is kept"


def test_the_compiled_gradients_are_the_same():
    plain, checkpointed = (with_gradients(network(4, every, batch=3, width=5), "model") for every in (0, 2))
    rng = np.random.default_rng(0)
    inputs = {p.name_hint: rng.standard_normal(p.tensor_type.shape, np.float32) / 2 for p in plain["main"].params}
    actual = baton.compile(checkpointed, threads=1).run(inputs)
    for name, expected in interpreter.run(plain, inputs).items():
        np.testing.assert_allclose(actual[name], expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("mode", ["first_order", "higher_order"])
def test_no_pass_merges_the_copies(mode):
    module = with_gradients(network(4, 2), mode)
    module = transform.ToGraphNormalForm()(transform.DeadCodeElimination()(transform.PartialEvaluate()(module)))
    module = transform.EliminateCommonSubexpr()(transform.SimplifyExpr()(module))
    assert count_ops(module["main"])["tanh"] == 8


def test_checkpoints_of_tuples_and_of_values_that_are_used_elsewhere():
    a, b = (relay.var(name, shape=(2,), dtype="float64") for name in "ab")
    shared = relay.exp(a * b)
    pair = relay.annotation.checkpoint(relay.Tuple([relay.sin(shared), shared + a]))
    result = relay.annotation.checkpoint(relay.TupleGetItem(pair, 0) * relay.TupleGetItem(pair, 1) * shared)
    check_grad(relay.Function([a, b], result), scale=1)

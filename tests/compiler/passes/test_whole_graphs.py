"""Random graphs and very long ones through all the passes, and the memory plan."""

import itertools
import random

import numpy as np
import pytest
from compiler.passes.graphs import random_inputs, random_step, var
from support import assert_close, check_against_interpreter, onnx_model

import baton
from baton import ir
from baton.base import dims, target
from baton.base.dims import Symbol
from baton.base.errors import TypeCheckError
from baton.compiler.driver import build
from baton.compiler.native import memory
from baton.compiler.native.lower import structure
from baton.compiler.options import Options
from baton.compiler.pipeline import optimize
from baton.ops.activation import Softmax
from baton.ops.slicing import concatenate
from baton.runtime.abi import ALIGNMENT


def random_graph(seed):
    rng = random.Random(seed)
    values = [var(rng.choice([1, 2, Symbol("n")]), *rng.choices([1, 2, 4, 9], k=3))]
    while len(values) < 10:
        result = random_step(rng, rng.choice(values[-2:]), rng.choice(values))
        try:
            values += [result] if result.tensor_type.rank == 4 else []
        except TypeCheckError:
            continue
    return ir.Tuple([values[-1], values[-2], rng.choice(values)])


@pytest.mark.parametrize("seed", range(25))
def test_random_graph_agrees_with_the_interpreter(seed):
    expr = random_graph(seed)
    check_against_interpreter(expr, random_inputs(expr, seed), tolerance=1e-4)


def test_long_chain_compiles():
    nodes = " ".join(f"a{i} = Add(v{i}, one) b{i} = Neg(a{i}) v{i + 1} = Max(b{i}, v{i})" for i in range(1200))
    x = expected = np.float32([-5, 0, 5])
    for _ in range(1200):
        expected = np.maximum(-(expected + 1), expected)
    model = baton.compile(onnx_model(nodes, {"v0": x}, ["v1200"], {"one": np.float32(1)}), threads=1)
    assert_close(model.run({"v0": x})["v1200"], expected)


def test_long_chain_of_bindings_compiles():
    names = [var(3, name=f"v{i}") for i in range(2001)]
    body = names[-1]
    for old, new in reversed(list(itertools.pairwise(names))):
        body = ir.Let(new, old + 1, body)
    [result] = baton.compile(ir.IRModule.from_expr(body), threads=1).run({"v0": np.float32([0, 1, 2])}).values()
    assert result.tolist() == [2000, 2001, 2002]


def test_wide_graph_does_not_get_a_kernel_for_each_constant():
    x = var(5)
    expr = concatenate([x * 3 + number for number in range(1, 261)], 0)
    check_against_interpreter(expr, random_inputs(expr))
    groups = ir.post_order(optimize(ir.Function([x], expr), Options(target.host())).body)
    assert len({structure(node) for node in groups if isinstance(node, ir.Function)}) < 20


N, M = Symbol("n"), Symbol("m")


@pytest.mark.parametrize("seed", range(20))
def test_buffers_alive_together_do_not_overlap(seed):
    rng = random.Random(seed)
    sizes = [
        rng.randrange(500) * rng.choice([0, 1, 1, 1, N, N * M, M + 1, 64 * N, 64 * N, 64 * (M + 1)]) for _ in range(40)
    ]
    starts = rng.choices(range(20), k=len(sizes))
    lifetimes = [memory.Lifetime(size, at, at + rng.randrange(6)) for size, at in zip(sizes, starts, strict=True)]
    offsets, total = memory.plan(lifetimes)
    for values in ({N: 0, M: 3}, {N: 1, M: 1}, {N: 37, M: 0}, {N: 5, M: 100}):
        start = {item: dims.evaluate(offsets[item], values) for item in lifetimes}
        end = {item: start[item] + dims.evaluate(item.size, values) for item in lifetimes}
        assert max(end.values()) <= dims.evaluate(total, values)
        assert all(at % ALIGNMENT == 0 for at in start.values())
        for a, b in itertools.combinations(lifetimes, 2):
            if a.first <= b.last and b.first <= a.last:
                assert min(end[a], end[b]) <= max(start[a], start[b])


@pytest.mark.parametrize("rows", [64, N])
def test_chain_of_layers_reuses_two_buffers(rows):
    y = var(rows, 256)
    for _ in range(20):
        y = Softmax()(y)
    artifact = build(ir.IRModule.from_expr(y), Options(target.host()))
    assert dims.evaluate(artifact.arena_bytes, {N: 64}) == 2 * 64 * 256 * 4

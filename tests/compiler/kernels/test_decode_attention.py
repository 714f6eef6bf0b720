"""Attention for a few queries, against the operator's reference."""

import numpy as np
import pytest
from support import assert_close

import baton
from baton import ir
from baton.base import dims
from baton.base.dims import Symbol
from baton.ops import interpreter
from baton.ops.attention import Attention
from baton.ops.binary import LogicalAnd, Where
from baton.ops.creation import Iota, size_value
from baton.ops.shape import reshape, swap_last_axes
from baton.runtime.model import program_of

QUERIES, POSITIONS, LOWEST = Symbol("queries"), Symbol("positions"), np.finfo("float32").min


def attention(attrs, groups, members, features, outputs, queries=QUERIES, transposed=False):
    query = ir.var("query", shape=(2, groups * members, queries, features))
    key = ir.var("key", shape=(2, groups, features, POSITIONS) if transposed else (2, groups, POSITIONS, features))
    value = ir.var("value", shape=(2, groups, POSITIONS, outputs))
    bias = ir.var("bias", shape=(2, 1, queries, POSITIONS))
    result = attrs.grouped(query, key if transposed else swap_last_axes(key), value, bias)
    return ir.IRModule({"main": ir.Function([query, key, value, bias], result)})


def random_inputs(module, queries, positions):
    rng, sizes = np.random.default_rng(positions), {QUERIES: queries, POSITIONS: positions}
    return {
        x.name_hint: rng.standard_normal([sizes.get(size, size) for size in x.tensor_type.shape], "float32")
        for x in module["main"].params
    }


def check(model, module, inputs):
    [result], [expected] = model.run(inputs).values(), interpreter.run(module, inputs).values()
    assert_close(result, expected)
    return result


def test_one_compile_serves_any_number_of_queries_and_positions_and_of_threads():
    module = attention(Attention(0.125), 2, 3, 64, 64)
    model, alone = baton.compile(module, threads=3), baton.compile(module, threads=1)
    for queries, positions in [(1, 0), (1, 1), (1, 33), (2, 512), (12, 529), (13, 70), (1, 4500), (0, 5)]:
        inputs = random_inputs(module, queries, positions)
        np.testing.assert_array_equal(check(model, module, inputs), *alone.run(inputs).values())


@pytest.mark.parametrize(
    ("target", "shape", "transposed"),
    [
        ("llvm", (1, 7, 80, 40), False),
        ("llvm", (3, 1, 10, 130), True),
        ("llvm -mattr=-avx512f", (1, 10, 20, 24), False),
    ],
)
def test_heads_of_any_size_and_layout(target, shape, transposed):
    if "avx" in target and baton.base.target.host().arch != "x86_64":
        pytest.skip("it names a feature of x86-64")
    module = attention(Attention(0.3, softcap=2.0), *shape, queries=1, transposed=transposed)
    check(baton.compile(module, target), module, random_inputs(module, 1, 107))


@pytest.mark.parametrize("attrs", [Attention(), Attention(zero_rows="all"), Attention(masking=True, zero_rows="blind")])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_masks_and_values_that_are_not_numbers(attrs):
    module = attention(attrs, 2, 2, 16, 16, queries=2)
    model, inputs = baton.compile(module), random_inputs(module, 2, 200)
    for hidden in (-np.inf, LOWEST):
        inputs["bias"][0, 0, 0, :150] = inputs["bias"][0, 0, 1, 20:] = inputs["bias"][1, 0, 0] = hidden
        check(model, module, inputs)
    inputs["key"][1, :, 70, 3] = inputs["value"][1, 0, 70, 5] = np.nan
    check(model, module, inputs)


def test_a_mask_that_layers_share_is_worked_out_in_each_and_takes_no_memory():
    x, keys = ir.var("x", shape=(2, QUERIES, 16)), ir.var("keys", shape=(2, POSITIONS, 16))
    distance = reshape(Iota(QUERIES)(), (QUERIES, 1)) + size_value(POSITIONS) - size_value(QUERIES) - Iota(POSITIONS)()
    mask, y = Where()(LogicalAnd()(distance >= 0, distance < 50), ir.const(0.0), ir.const(LOWEST)), x
    for _ in range(2):
        y = Attention(0.25)(y, swap_last_axes(keys), keys, mask)
    module = ir.IRModule({"main": ir.Function([x, keys], y)})
    model = baton.compile(module)
    assert dims.evaluate(program_of(model).arena_bytes, {QUERIES: 4000, POSITIONS: 4000}) < 4000**2 // 4
    for queries in (1, 70):
        check(model, module, random_inputs(module, queries, 150))

"""Graphs that treat hundreds of columns one by one keep their values, and need few different kernels."""

import random

import numpy as np
import pytest
from compiler.passes.graphs import apply, operators, random_inputs, var, weight
from onnx import TensorProto, helper
from support import assert_close

import baton
from baton import ir
from baton.base import dims
from baton.compiler.native.lower import structure
from baton.compiler.passes.fuse import fuse
from baton.compiler.passes.lift_attributes import lift_attributes
from baton.compiler.passes.merge_columns import merge_columns
from baton.compiler.passes.simplify import simplify_shapes
from baton.ops import interpreter
from baton.ops.activation import Clip, Relu
from baton.ops.binary import Maximum, Where
from baton.ops.indexing import Take
from baton.ops.reduction import Mean
from baton.ops.shape import reshape
from baton.ops.slicing import concatenate, slice_axis
from baton.ops.unary import Abs, Tanh

ROWS = dims.Symbol("rows")


def number(rng):
    return ir.const(rng.uniform(0.5, 2))


def random_chain(rng, x):
    steps = [Relu(), Tanh(), Abs(), Clip(-rng.random(), rng.random())]
    steps += [lambda x: x * number(rng), lambda x: number(rng) - x, lambda x: Where()(x > 0, number(rng), x)]
    for step in rng.choices(steps, k=rng.randrange(4)):
        x = step(x)
    return x


def random_column(rng, table, earlier):
    *rows, width = table.tensor_type.shape
    i, axis = rng.randrange(width - 2), len(rows)
    sources = [
        lambda: slice_axis(table, axis, i, i + rng.choice([1, 1, 1, 3])),
        lambda: Take(-1, mode="fast")(table, ir.const([i, rng.choice([0, -1])])),
        lambda: reshape(random_chain(rng, Take(axis)(table, ir.const(i))), (*rows, 1)),
        lambda: var(*rows, 1, name=f"column{len(earlier)}"),
        lambda: (slice_axis(table, axis, i, i + 1) > weight(rng.randint(2, 5))).astype("float32"),
        lambda: slice_axis(table, axis, i, i + 1) - Mean((0,), keepdims=True)(slice_axis(table, axis, 0, 1)),
        lambda: Maximum()(rng.choice(earlier), slice_axis(table, axis, i, i + 1)),
    ]
    return random_chain(rng, rng.choice(sources if earlier else sources[:-1])())


def random_table(seed):
    rng, columns = random.Random(seed), []
    table = var(*[(ROWS,), (), (2, ROWS), (1,), (4,)][seed % 5], 40)
    for _ in range(rng.choice([20, 70])):
        columns.append(random_column(rng, table, columns))
    return ir.Tuple([concatenate(columns, -1), rng.choice(columns)])


def kernels(expr):
    fused = fuse(simplify_shapes(merge_columns(lift_attributes(expr))))
    return {structure(node) for node in ir.post_order(fused) if isinstance(node, ir.Function)}


def assert_compiles_right(expr):
    module, inputs = ir.IRModule.from_expr(expr), random_inputs(expr)
    actual, expected = baton.compile(module).run(inputs), interpreter.run(module, inputs)
    for name in expected:
        assert_close(actual[name], expected[name])


@pytest.mark.parametrize("seed", range(15))
def test_random_tables_keep_their_values(seed):
    apply(random_table(seed), lift_attributes, merge_columns)


def test_a_random_table_compiles():
    assert_compiles_right(random_table(3))


def test_scaled_columns_become_one_product():
    rng, x = random.Random(0), var(ROWS, 100)
    table = concatenate([slice_axis(x, 1, i, i + 1) * number(rng) for i in range(100)], 1)
    assert operators(apply(table, lift_attributes, merge_columns)) == ["multiply"]


def test_shuffled_columns_become_one_gather():
    x = var(ROWS, 100)
    table = concatenate([slice_axis(x, 1, i, i + 1) for i in random.Random(0).sample(range(100), 100)], 1)
    assert operators(apply(table, merge_columns)) == ["take"]


def test_many_inputs_are_joined_in_order():
    parts = [var(2, 3, name=f"x{i}") for i in range(150)]
    assert_compiles_right(ir.Tuple([concatenate(parts, 0), concatenate(parts[::-1], 1)]))


@pytest.mark.parametrize("combine", [lambda columns: sum(columns[1:], columns[0]), ir.Tuple], ids=["sum", "outputs"])
def test_columns_that_are_not_concatenated_share_kernels(combine):
    rng, x = random.Random(0), var(ROWS, 400)
    expr = combine([random_chain(rng, slice_axis(x, 1, i, i + 1)) for i in range(400)])
    assert len(kernels(expr)) < 20
    apply(expr, lift_attributes, merge_columns)


def test_slices_of_rows_share_kernels():
    x = var(200, ROWS)
    expr = concatenate([Tanh()(slice_axis(x, 0, i, i + 2)) for i in np.arange(128)[::-1].tolist()], 0)
    assert len(kernels(expr)) <= 3
    apply(expr, lift_attributes, merge_columns)


def test_inputs_that_each_name_their_own_rows_are_merged():
    rng, columns = random.Random(0), [var(dims.Symbol(f"rows{i}"), 1, name=f"x{i}") for i in range(40)]
    expr = concatenate([x * number(rng) for x in columns], 1)
    model = baton.compile(ir.IRModule.from_expr(expr))
    assert operators(merge_columns(expr)).count("multiply") == 1
    assert_compiles_right(expr)
    with pytest.raises(baton.BatonError, match="rows7"):
        model.run(random_inputs(expr) | {"x7": np.ones((2, 1), "float32")})


@pytest.mark.parametrize("width", [0, 25, 50])
def test_columns_of_a_table_of_symbolic_width(width):
    x, values = var(2, dims.Symbol("width")), np.arange(2.0 * width, dtype="float32").reshape(2, width)
    table = concatenate([slice_axis(x, 1, i, i + 1) * float(i) for i in range(40)], 1)
    [actual] = baton.compile(ir.IRModule.from_expr(table)).run({"x": values}).values()
    np.testing.assert_array_equal(actual, values[:, :40] * np.arange(min(width, 40)))


def test_a_sum_of_inputs_with_unnamed_rows_still_broadcasts():
    inputs = {f"x{i}": np.full((1 if i % 7 else 3, 1), i, "float32") for i in range(60)}
    declared = [helper.make_tensor_value_info(name, TensorProto.FLOAT, [None, 1]) for name in inputs]
    nodes, outputs = [helper.make_node("Sum", inputs, ["y"])], [helper.make_empty_tensor_value_info("y")]
    model = baton.compile(helper.make_model(helper.make_graph(nodes, "sum", declared, outputs)))
    np.testing.assert_array_equal(model.run(inputs)["y"], sum(inputs.values()), strict=True)

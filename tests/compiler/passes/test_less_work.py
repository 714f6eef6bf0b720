"""Passes that leave less to multiply: rows that nothing reads, and linear layers in a cheaper order."""

import numpy as np
import pytest
from compiler.passes.graphs import apply, calls, conv, operators, var, weight
from support import assert_close

import baton
from baton import ir
from baton.base import dims
from baton.base.errors import BatonError
from baton.compiler.passes.channels_last import choose_layouts
from baton.compiler.passes.expand import expand_composites
from baton.compiler.passes.regroup_products import regroup_products
from baton.compiler.passes.simplify import simplify
from baton.compiler.passes.unread_rows import drop_unread_rows
from baton.ops import interpreter
from baton.ops.activation import Relu
from baton.ops.attention import Attention
from baton.ops.indexing import Take
from baton.ops.matmul import BatchMatmul, matmul
from baton.ops.normalization import Standardize
from baton.ops.shape import reshape, transpose
from baton.ops.slicing import ENDLESS, concatenate, slice_axis


def encoder(x):
    batch, length, width = x.tensor_type.shape
    q, k, v = (reshape(matmul(x, weight(width, width) * n), (batch, length, 2, width // 2)) for n in (0.1, 0.2, 0.3))
    mask = matmul(x, transpose(x, (0, 2, 1)))
    heads = Attention(0.5)(
        transpose(q, (0, 2, 1, 3)),
        transpose(k, (0, 2, 3, 1)),
        transpose(v, (0, 2, 1, 3)),
        reshape(mask, (batch, 1, length, length)),
    )
    y = Standardize((-1,))(x + reshape(transpose(heads, (0, 2, 1, 3)), x.tensor_type.shape))
    return y + matmul(Relu()(matmul(y, weight(width, 12)) + weight(12)), weight(12, width))


def rows_multiplied(expr):
    return [call.tensor_type.shape[-2] for call in calls(expr) if isinstance(call.attrs, BatchMatmul)]


SELECTIONS = {
    "first": lambda y: Take(1, mode="fast")(y, ir.const(0)),
    "last": lambda y: Take(-2, mode="fast")(y, ir.const([-1])),
    "last two": lambda y: slice_axis(y, 1, -2, ENDLESS),
}


@pytest.mark.parametrize("length", [7, dims.Symbol("n")])
@pytest.mark.parametrize("selection", SELECTIONS)
def test_only_keys_and_values_are_computed_for_the_rows_that_nothing_reads(selection, length):
    result = apply(SELECTIONS[selection](encoder(var(2, length, 8))), simplify, drop_unread_rows)
    assert rows_multiplied(result).count(length) == 2


def test_rows_that_another_output_or_a_norm_reads_are_kept():
    y = encoder(var(2, 7, 8))
    first = SELECTIONS["first"]
    for body in ir.Tuple([first(y), y]), ir.Tuple([first(y), SELECTIONS["last"](y)]), first(Standardize((1, 2))(y)):
        assert apply(body, drop_unread_rows) is body


def test_the_last_row_is_found_at_every_length_and_missed_at_none():
    module = ir.IRModule.from_expr(SELECTIONS["last"](encoder(var(2, dims.Symbol("n"), 8))))
    model, rng = baton.compile(module), np.random.default_rng(0)
    for inputs in ({"x": rng.standard_normal((2, n, 8), np.float32)} for n in (1, 2, 40)):
        assert_close(model.run(inputs)["out0"], interpreter.run(module, inputs)["out0"])
    with pytest.raises(BatonError, match="out of"):
        model.run({"x": np.zeros((2, 0, 8), np.float32)})


def multiply_adds(expr):
    layers = (call for call in calls(expr) if call.op.name in ("nn.conv2d", "nn.batch_matmul"))
    return sum(call.tensor_type.size * call.args[1].tensor_type.shape[-2] for call in layers)


def regrouped(expr):
    return apply(expr, expand_composites, simplify, choose_layouts, regroup_products)


@pytest.mark.parametrize("method", ["linear", "nearest_neighbor"])
def test_a_layer_moves_ahead_of_an_upsampling_and_into_the_layer_before(method):
    coarse, fine = var(1, 4, 3, 3), var(1, 16, 6, 6, name="y")
    larger = ir.Op.get("image.resize2d").build(conv(coarse, 32, 1) + weight(32, 1, 1), size=(6, 6), method=method)
    assert multiply_adds(regrouped(conv(concatenate([fine, larger], 1), 8, 1))) == 9 * 4 * 8 + 36 * 16 * 8


def test_a_layer_that_moves_keeps_the_open_sizes_of_the_concatenation():
    coarse, fine = var(1, 4, dims.Symbol("h"), 3), var(1, 16, dims.Symbol("rows"), 6, name="y")
    larger = ir.Op.get("nn.upsampling").build(conv(coarse, 32, 1), scale_h=2, scale_w=2)
    before = after = conv(concatenate([larger, fine], 1), 8, 1)
    for step in (expand_composites, simplify, choose_layouts, regroup_products):
        after = step(after)
    assert "concatenate" not in operators(after)
    assert after.tensor_type == before.tensor_type


def test_a_low_rank_a_shared_result_and_an_activation_keep_two_layers_apart():
    x = var(5, 32)
    wide = matmul(x, weight(32, 64))
    assert operators(regrouped(matmul(wide + weight(64), weight(64, 8)))) == ["nn.batch_matmul", "add"]
    for body in (
        matmul(matmul(x, weight(32, 2)), weight(2, 32)),
        ir.Tuple([wide, matmul(wide, weight(64, 8))]),
        matmul(Relu()(wide), weight(64, 8)),
        matmul(wide + weight(5, 64), weight(64, 8)),
    ):
        assert operators(regrouped(body)).count("nn.batch_matmul") == 2


def test_a_layer_after_a_concatenation_of_vectors_keeps_its_values():
    joined = concatenate([reshape(matmul(var(1, 16), weight(16, 64)), (64,)), var(32, name="y")], 0)
    assert regrouped(matmul(reshape(joined, (1, 96)), weight(96, 8))).tensor_type.shape == (1, 8)

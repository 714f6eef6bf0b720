"""Constant folding, identities, scale folding, common subexpressions and dead code."""

import numpy as np
import pytest
from compiler.passes.graphs import apply, conv, operators, random_inputs, var, weight
from support import check_against_interpreter, onnx_model

import baton
from baton import ir
from baton.base.dims import Symbol
from baton.base.errors import InputError, UnsupportedError
from baton.compiler.passes.common_subexpressions import eliminate_common_subexpressions
from baton.compiler.passes.expand import expand_composites
from baton.compiler.passes.fold_constants import fold_call
from baton.compiler.passes.fold_scales import fold_scales
from baton.compiler.passes.inline import inline_functions
from baton.compiler.passes.simplify import simplify, simplify_shapes
from baton.ops.activation import Clip, Relu
from baton.ops.binary import Power, Where
from baton.ops.indexing import Take
from baton.ops.matmul import matmul
from baton.ops.normalization import BatchNorm
from baton.ops.padding import Pad
from baton.ops.reduction import Max, Min
from baton.ops.shape import BroadcastTo, Transpose, reshape
from baton.ops.slicing import concatenate, slice_axis
from baton.ops.unary import Exp, Tanh

X = var(2, 3, 4)


def fold_constants(body):
    return ir.rewrite(body, ir.Rules(fold_call))


def test_constants_are_folded():
    assert operators(apply(X + Exp()(Transpose()(weight(4, 3))) * 2, fold_constants)) == ["add"]


def test_large_expansion_of_a_constant_is_not_folded():
    large = BroadcastTo((4096, 4096))(weight(4096))
    assert fold_constants(large) is large


def test_constant_index_out_of_range_is_left_for_the_model_to_report():
    with pytest.raises(InputError, match="index 5 is out of range"):
        baton.compile(ir.IRModule.from_expr(Take(0, mode="fast")(weight(3), ir.const([5])))).run({})


@pytest.mark.parametrize(("batch", "remaining"), [(2, 0), ("n", 1)])
def test_arithmetic_on_shapes_is_folded(batch, remaining):
    nodes = "s = Shape(x) n = Gather(s, zero) m = Mul(n, two) y = Concat<axis=0>(m, s)"
    model = onnx_model(nodes, {"x": ("float32", [batch, 5])}, ["y"], {"zero": [0], "two": [2]})
    assert len(operators(simplify(baton.load(model)["main"].body))) == remaining
    assert baton.compile(model).run({"x": np.zeros((2, 5), "float32")})["y"].tolist() == [4, 2, 5]


@pytest.mark.parametrize(
    "expr",
    [
        (0 + X * 1 - 0) / 1,
        Power()(X, ir.const(1.0)),
        Transpose((2, 0, 1))(Transpose((1, 2, 0))(X)),
        reshape(reshape(X, [24]), [2, 3, 4]),
        X.astype("float32"),
        slice_axis(X, 1, 0, 99),
        Pad(((0, 0),) * 3)(X, ir.const(1.0)),
        concatenate([X], 0),
        Where()(ir.const([True] * 4), X, -X),
    ],
)
def test_identity_is_dropped(expr):
    assert simplify(expr) is X


@pytest.mark.parametrize(
    "expr",
    [
        0 - X,
        1 / X,
        X * 0,
        X - X,
        X + ir.const(np.zeros((1, 1, 1, 1))),
        X.astype("int32").astype("float32"),
        slice_axis(X, 1, 1, 99),
        Where()(ir.const([True, False] * 2), X, -X),
    ],
)
def test_near_identity_is_kept(expr):
    assert simplify(expr) is expr


def test_small_power_becomes_a_product():
    assert operators(apply(Power()(X, ir.const(3.0)), simplify)) == ["multiply", "multiply"]


def test_transpose_of_unit_axes_becomes_a_reshape():
    assert operators(apply(Transpose((1, 0, 2))(var(1, 3, 4)), simplify_shapes)) == ["reshape"]


IMAGE = var(Symbol("n"), 3, 5, 4)


def test_batch_norm_is_folded_into_the_convolution():
    statistics = [ir.Constant(row) for row in np.abs(weight(4, 6).value)]
    expr = ir.TupleGetItem(BatchNorm()(conv(IMAGE, 6) + weight(6, 1, 1), *statistics), 0)
    assert operators(apply(expr, expand_composites, simplify, fold_scales)) == ["nn.conv2d", "add"]


@pytest.mark.parametrize("scale", [weight(5), weight(), weight(1, 1, 5)])
def test_scale_is_folded_into_the_matrix(scale):
    assert operators(apply(scale * matmul(X, weight(4, 5)), fold_scales)) == ["nn.batch_matmul"]


SHARED = conv(IMAGE, 4)


@pytest.mark.parametrize(
    "expr",
    [
        conv(IMAGE, 4) * weight(4),
        conv(IMAGE, 1) * weight(4, 1, 1),
        (conv(IMAGE, 1) + weight(4, 1, 1)) * weight(4, 1, 1),
        conv(IMAGE, 4) * np.inf,
        Relu()(conv(IMAGE, 4)) * weight(4, 1, 1),
        SHARED * weight(4, 1, 1) + SHARED,
        matmul(var(3, 4, dtype="float16"), weight(4, 5, dtype="float16")) * 100,
    ],
    ids=["along width", "broadcast", "bias broadcasts", "infinite", "after relu", "shared", "half precision"],
)
def test_scale_is_not_folded(expr):
    assert fold_scales(expr) is expr


def test_equal_subexpressions_are_computed_once():
    expr = Tanh()(X + weight(4)) * Tanh()(X + weight(4))
    assert operators(apply(expr, eliminate_common_subexpressions)) == ["add", "tanh", "multiply"]


@pytest.mark.parametrize(
    "pair",
    [
        (Exp()(X), Tanh()(X)),
        (Max((0,))(X), Min((0,))(X)),
        (Clip(0, 1)(X), Clip(0, 2)(X)),
        (X * 0.0, X * -0.0),
        (ir.const(0, "int32"), ir.const(0, "float32")),
        (ir.const([[1, 2]]), ir.const([[1], [2]])),
    ],
)
def test_different_subexpressions_are_kept_apart(pair):
    first, second = eliminate_common_subexpressions(ir.Tuple(pair)).fields
    assert first is not second


def inlined(body):
    return inline_functions(ir.infer_types(ir.IRModule.from_expr(body)))["main"].body


def test_unused_binding_is_dropped():
    dead, live = var(2, 3, 4, name="dead"), var(2, 3, 4, name="live")
    assert operators(inlined(ir.Let(dead, Exp()(X), ir.Let(live, Tanh()(X), live + live)))) == ["tanh", "add"]


def test_closure_is_inlined_at_each_call():
    p = var(2, 3, 4, name="p")
    shift = ir.Function([p], Tanh()(p) + X)
    expr = ir.Call(shift, [ir.Call(shift, [X])])
    assert operators(inlined(expr)) == ["tanh", "add"] * 2
    check_against_interpreter(expr, random_inputs(expr))


def test_recursion_is_refused():
    forever, p = ir.GlobalVar("forever"), var(2, 3, 4, name="p")
    functions = {forever: ir.Function([p], ir.Call(forever, [p]), p.checked_type)}
    with pytest.raises(UnsupportedError, match="recursion"):
        inline_functions(ir.IRModule(functions | {"main": ir.Function([X], ir.Call(forever, [X]))}))

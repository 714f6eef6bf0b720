"""Calls out of a kernel, tensorize, and what an accelerator's builder gets."""

import numpy as np
import pytest
from te.kernel_running import numbers, run

from baton import te, topi
from baton.base.errors import ScheduleError
from baton.runtime.registry import global_functions
from baton.te import building as te_build
from baton.te import tir

AXPY = """
define i32 @scaled(ptr %x, ptr %y, float %by) {
  %in = load <4 x float>, ptr %x, align 4
  %one = insertelement <4 x float> poison, float %by, i32 0
  %all = shufflevector <4 x float> %one, <4 x float> poison, <4 x i32> zeroinitializer
  %out = fmul <4 x float> %in, %all
  store <4 x float> %out, ptr %y, align 4
  ret i32 0
}
"""


@pytest.fixture(autouse=True)
def functions(monkeypatch):
    def add_product(x, w, out):
        np.asarray(out)[...] += np.asarray(x).astype("int32") @ np.asarray(w).T

    monkeypatch.setitem(global_functions, "test.add_product", add_product)
    monkeypatch.setitem(global_functions, "test.clear", lambda out: np.asarray(out).fill(0))
    monkeypatch.setitem(global_functions, "test.fail", lambda *_: 1 / 0)


def product(X, W, name="C"):
    k = te.reduce_axis((0, X.shape[1]), "k")
    return te.compute(
        (X.shape[0], W.shape[0]), lambda i, j: te.sum(X[i, k].astype("int32") * W[j, k].astype("int32"), axis=k), name
    )


def gemm(scope="", parts=slice(None)):
    x, w = te.placeholder((1, 4), "int8"), te.placeholder((2, 4), "int8")

    def statements(ins, outs):
        return [None, tir.call_packed("test.clear", *outs), tir.call_packed("test.add_product", *ins, *outs)][parts]

    return te.decl_tensor_intrin(
        product(x, w).op, statements, "gemm", binds={x: tir.decl_buffer((1, 4), "int8", scope=scope)}
    )


def tiled(C, columns=2, depth=4):
    s = te.create_schedule(C.op)
    (i, j), (k,) = C.op.axis, C.op.reduce_axis
    (j_outer, j_inner), (k_outer, k_inner) = s[C].split(j, columns), s[C].split(k, depth)
    s[C].reorder(k_outer, i, j_outer, j_inner, k_inner)
    return s, j_inner


@pytest.mark.parametrize("depth", [4, 12])
def test_an_intrinsic_does_the_inner_loops(depth):
    X, W = te.placeholder((3, depth), "int8"), te.placeholder((6, depth), "int8")
    s, inner = tiled(C := product(X, W))
    s[C].tensorize(inner, gemm())
    x, w = numbers(3, depth, dtype="int8"), numbers(6, depth, dtype="int8")
    np.testing.assert_array_equal(run(s, {X: x, W: w}, [C]), x.astype("int32") @ w.T)


def test_an_intrinsic_as_a_formula():
    X, W, k = te.placeholder((5, 3, 1, 4), "int8"), te.placeholder((3, 2, 4), "int8"), te.reduce_axis((0, 3))
    C = te.compute((5, 1, 2), lambda i: gemm()(X[i, k, 0:1, 0:4], W[k, 0:2, 0:4], reduce_axis=k))
    x, w = numbers(5, 3, 1, 4, dtype="int8"), numbers(3, 2, 4, dtype="int8")
    np.testing.assert_array_equal(run(None, {X: x, W: w}, [C]), np.einsum("ikbl,kjl->ibj", x.astype("int32"), w))


def other_formula(X, W):
    k = te.reduce_axis((0, 8))
    return te.compute((3, 6), lambda i, j: te.sum(X[i, k].astype("int32") - W[j, k].astype("int32"), axis=k))


def other_reducer(X, W):
    k = te.reduce_axis((0, 8))
    return te.compute((3, 6), lambda i, j: te.max(X[i, k].astype("int32") * W[j, k].astype("int32"), axis=k))


def other_order(X, W):
    k = te.reduce_axis((0, 8))
    return te.compute((3, 6), lambda i, j: te.sum(X[i, 7 - k].astype("int32") * W[j, k].astype("int32"), axis=k))


@pytest.mark.parametrize(
    ("make", "tile", "intrinsic", "message"),
    [
        (other_formula, {}, {}, "computes .* and the stage"),
        (other_reducer, {}, {}, "computes .* and the stage"),
        (other_order, {}, {}, "computes .* and the stage"),
        (product, {"columns": 3}, {}, "to be 2, and it is 3"),
        (product, {"columns": 4}, {}, "past the end"),
        (product, {}, {"scope": "local.input"}, "in the scope local.input"),
        (product, {}, {"parts": 2}, "needs a reset and an update"),
    ],
)
def test_an_intrinsic_that_does_not_fit_is_an_error(make, tile, intrinsic, message):
    X, W = te.placeholder((3, 8), "int8"), te.placeholder((6, 8), "int8")
    s, inner = tiled(C := make(X, W), **tile)
    s[C].tensorize(inner, gemm(**intrinsic))
    with pytest.raises(ScheduleError, match=message):
        te.lower(s, [X, W, C])


def test_an_intrinsic_written_in_llvm():
    x, A = te.placeholder((4,)), te.placeholder((3, 8))
    intrinsic = te.decl_tensor_intrin(
        te.compute((4,), lambda i: x[i] * 3).op,
        lambda ins, outs: tir.call_extern("int32", "scaled", ins[0].access_ptr("r"), outs[0].access_ptr("w"), 3.0),
    )
    B = te.compute((3, 8), lambda i, j: A[i, j] * 3)
    s = te.create_schedule(B.op)
    s[B].tensorize(s[B].split(B.op.axis[1], 4)[1], intrinsic)
    s[B].pragma(B.op.axis[0], "import_llvm", AXPY)
    np.testing.assert_array_equal(run(s, {A: numbers(3, 8)}, [B]), numbers(3, 8) * 3)


def test_an_exception_in_a_called_function_comes_out():
    A = te.placeholder((2,))
    with pytest.raises(ZeroDivisionError):
        run(None, {A: numbers(2)}, [te.extern((2,), [A], lambda ins, outs: tir.call_packed("test.fail", *ins))])


def test_a_target_takes_over_from_the_lowered_form(monkeypatch):
    X, W = te.placeholder((2, 8), "int8", "X"), te.placeholder((6, 8), "int8", "W")
    padded = topi.nn.pad(X, (1, 0), name="padded")
    C = product(padded, W)
    D = topi.right_shift(C, 1)
    s = te.create_schedule(D.op)
    thread, rows = s[D].split(D.op.axis[0], nparts=2)
    s[D].bind(thread, te.thread_axis("cthread"))
    s[D].pragma(rows, "alu")
    s[C].compute_at(s[D], thread)
    (j_outer, j_inner), (k_outer, k_inner) = s[C].split(C.op.axis[1], 2), s[C].split(C.op.reduce_axis[0], 4)
    s[C].reorder(k_outer, C.op.axis[0], j_outer, j_inner, k_inner)
    s[C].tensorize(j_inner, gemm("local.input"))
    s[padded].set_scope("local.input")
    for tensor in (padded, s.cache_read(W, "local.weight", [C])):
        s[tensor].compute_at(s[C], k_outer)
        s[tensor].pragma(s[tensor].op.axis[0], "dma_copy")

    nodes = []
    monkeypatch.setattr(te_build, "_builders", {})
    te.register_target("ext_dev", lambda function, _: tir.post_order_visit(function.body, nodes.append) or max)
    assert te.build(s, [X, W, D], "ext_dev")(1, 2) == 2

    def found(kind):
        return [node for node in nodes if isinstance(node, kind)]

    memory = {each.buffer.scope(): each.buffer.shape for each in found(tir.Allocate)}
    assert memory == {"local.input": (2, 4), "local.weight": (6, 4), "global": (2, 6)}
    assert [each.attr_key for each in found(tir.AttrStmt)] == ["pragma_dma_copy", "pragma_dma_copy", "pragma_alu"]
    assert found(tir.For)[-1].thread_binding.thread_tag == "cthread"
    assert str(found(tir.BufferStore)[-1].value) == "C[i0_inner, i1] >> 1"
    weights = found(tir.Call)[-1].args[2]
    [column] = {each.loop_var for each in found(tir.For)} & weights.elem_offset.symbols
    assert (weights.shape, weights.strides, tir.coefficient(weights.elem_offset, column)) == ((2, 4), (4, 1), 8)
    x, w = numbers(2, 8, dtype="int8"), numbers(6, 8, dtype="int8")
    np.testing.assert_array_equal(run(s, {X: x, W: w}, [D]), np.pad(x, [(1, 1), (0, 0)]).astype("int32") @ w.T >> 1)

"""What `lower` shows, what a built kernel checks, and the schedules that are refused."""

import pickle
import runpy
from types import SimpleNamespace

import numpy as np
import pytest
from support import ROOT
from te.kernel_running import numbers, run

from baton import BatonError, te
from baton.base import target
from baton.base.errors import FormatError, ScheduleError
from baton.meta_schedule.stored import load_json, save_json
from baton.runtime import ndarray


def row_sums(rows=6):
    A, k = te.placeholder((rows, 8), name="A"), te.reduce_axis((0, 8), "k")
    B = te.compute(A.shape, lambda i, j: A[i, j] * 2, "B")
    C = te.compute((rows,), lambda i: te.sum(B[i, k], axis=k), "C")
    D = te.compute((rows,), lambda i: C[i] + B[i, 0], "D")
    return SimpleNamespace(A=A, B=B, C=C, D=D, k=k, i=D.op.axis[0], s=te.create_schedule(D.op))


def test_the_text_shows_what_each_iteration_needs():
    p = row_sums()
    outer, inner = p.s[p.D].split(p.i, 4)
    p.s[p.B].compute_inline()
    p.s[p.C].compute_at(p.s[p.D], outer)
    p.s[p.D].vectorize(inner)
    assert str(te.lower(p.s, [p.A, p.D])).splitlines() == [
        "def main(A: float32[6, 8], D: float32[6]):",
        "    for i_outer in range(2):",
        "        C = allocate(float32[4])",
        "        for i in range(4):",
        "            if i_outer * 4 + i < 6:",
        "                C[i] = 0.0",
        "                for k in range(8):",
        "                    C[i] = C[i] + A[i_outer * 4 + i, k] * 2.0",
        "        for i_inner in vectorized(4):",
        "            if i_outer * 4 + i_inner < 6:",
        "                D[i_outer * 4 + i_inner] = C[i_inner] + A[i_outer * 4 + i_inner, 0] * 2.0",
    ]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda p: p.s[p.C].vectorize(p.k), "reduces over k"),
        (lambda p: p.s[p.C].parallel(p.k), "reduces over k"),
        (lambda p: p.s[p.C].fuse(p.C.op.axis[0], p.k), "cannot fuse"),
        (lambda p: p.s[p.C].split(p.i, 2), "is not an axis of C"),
        (lambda p: [p.s[p.D].split(p.i, 2), p.s[p.D].unroll(p.i)], "already been split"),
        (lambda p: [p.s[p.D].unroll(p.i), p.s[p.D].split(p.i, 2)], "already annotated"),
        (lambda p: p.s[p.D].split(p.i, 0), "must be positive"),
        (lambda p: p.s[p.D].split(p.i), "either factor or nparts"),
        (lambda p: p.s[p.D].split(p.i, 4, disable_predication=True), "8 iterations over an axis of 6"),
        (lambda p: p.s[p.D].reorder(p.i, p.i), "names a loop twice"),
        (lambda p: p.s[p.C].compute_inline(), "cannot be inlined"),
        (lambda p: p.s[p.D].compute_inline(), "is an output"),
        (lambda p: p.s[p.A].compute_at(p.s[p.D], p.i), "not a te.compute"),
        (lambda p: p.s[p.B].compute_at(p.s[p.C], p.k), "D reads it outside that loop"),
        (lambda p: p.s[p.B].compute_at(p.s[p.D], p.i), "C reads it outside that loop"),
        (lambda p: p.s[p.C].compute_at(p.s[p.B], p.B.op.axis[0]), "does not read it"),
        (lambda p: p.s.cache_read(p.A, "local", [p.D]), "D does not read A"),
        (lambda p: p.s.rfactor(p.C, p.C.op.axis[0]), "is not one"),
        (lambda p: p.s[te.placeholder((1,))], "not part of this schedule"),
    ],
)
def test_an_illegal_schedule_is_an_error(mistake, message):
    p = row_sums()
    with pytest.raises(ScheduleError, match=message):
        mistake(p)
        te.build(p.s, [p.A, p.D])


def test_an_argument_that_is_computed_in_parts_is_written_whole_or_refused():
    A, k = te.placeholder((8,), name="A"), te.reduce_axis((0, 2))
    B = te.compute((8,), lambda i: A[i] + 1, "B")
    for stride, whole in ((2, True), (3, False)):
        C = te.compute((3 + whole,), lambda i, stride=stride: te.sum(B[i * stride + k], axis=k))
        s = te.create_schedule(C.op)
        s[B].compute_at(s[C], C.op.axis[0])
        if whole:
            np.testing.assert_array_equal(run(s, {A: numbers(8)}, [B, C])[0], numbers(8) + 1)
        else:
            with pytest.raises(ScheduleError, match="only a part"):
                te.lower(s, [A, B, C])


def test_a_kernel_checks_its_arguments():
    p = row_sums(te.var("n") + 1)
    kernel, a, out = te.build(p.s, [p.A, p.D], name="sums"), numbers(3, 8), ndarray.empty(3)
    kernel(np.asfortranarray(a), out)
    np.testing.assert_array_equal(out.numpy(), 2 * a.sum(1) + 2 * a[:, 0])
    for args, message in [
        ((a,), "takes 2 arguments"),
        ((a.astype("float64"), out), "holds float64 values"),
        ((a, np.zeros(4, "float32")), r"D has shape \[4\], and must have \[n \+ 1\]; n is 2"),
        ((a[0], out), r"A has shape \[8\]"),
        ((a, np.zeros(6, "float32")[::2]), "must be contiguous"),
        ((a.tolist(), out), "must be an array"),
    ]:
        with pytest.raises(BatonError, match=message):
            kernel(*args)
    assert len(kernel.time_evaluator("sums", ndarray.cpu(), number=2, repeat=3)(a, out).results) == 3
    assert "define" in kernel.get_source()


def test_an_output_may_be_an_input_and_a_zero_divisor_is_an_error():
    A = te.placeholder((40,), "int32")
    B = te.compute((40,), lambda i: 100 // A[39 - i])
    kernel, a = te.build(te.create_schedule(B.op), [A, B]), np.arange(1, 41, dtype="int32")
    kernel(a, a)
    np.testing.assert_array_equal(a, 100 // np.arange(40, 0, -1))
    with pytest.raises(BatonError, match="divided by zero"):
        kernel(0 * a, a)


@pytest.mark.parametrize("copy", [lambda x: load_json(save_json(x)), lambda x: pickle.loads(pickle.dumps(x))])
def test_a_stored_schedule_lowers_to_the_same(copy):
    p = row_sums(te.var("n"))
    part = p.s.rfactor(p.C, p.s[p.C].split(p.k, 3)[1])
    p.s[part].compute_at(p.s[p.C], p.s[p.C].op.axis[0])
    p.s[p.D].pragma(p.i, "note", "text")
    twin = copy(p.s)
    assert str(te.lower(twin, [twin.stages[0].op.output(0), twin.outputs[0].output(0)])) == str(
        te.lower(p.s, [p.A, p.D])
    )


def test_damaged_json_is_an_error():
    text = save_json(row_sums().s)
    for damaged in (text[:-40], text.replace('"version": 1', '"version": 2'), text.replace('"read"', '"write"')):
        with pytest.raises(FormatError, match="cannot be read"):
            load_json(damaged)


@pytest.mark.parametrize("name", ["llvm", "llvm -mcpu=x86-64-v3"])
def test_the_matmul_example(name):
    if name != "llvm" and "avx2" not in target.host().features:
        name = "llvm"
    s, (A, B, C) = runpy.run_path(ROOT / "examples/matmul_schedule.py")["matmul"](70, name)
    a, b = numbers(70, 70), numbers(70, 70, seed=1)
    np.testing.assert_array_equal(run(s, {A: a, B: b}, [C], target=name), a @ b)

"""Any legal schedule gives what NumPy does."""

import numpy as np
import pytest
from hypothesis import settings
from te.kernel_running import numbers, run

from baton import te
from baton.base.errors import ScheduleError


def product(size, rng):
    """A matrix product with a bias and a rectifier."""
    n, m, depth = map(int, rng.integers(1, 20, 3))
    A, B = te.placeholder((size("n", n), size("l", depth)), name="A"), te.placeholder((size("l", depth), m), name="B")
    k = te.reduce_axis((0, A.shape[1]), "k")
    C = te.compute((A.shape[0], m), lambda i, j: te.sum(A[i, k] * B[k, j], axis=k), "C")
    D = te.compute(C.shape, lambda i, j: C[i, j] + j, "D")
    E = te.compute(C.shape, lambda i, j: te.max(D[i, j], 0), "E")
    a, b = numbers(n, depth), numbers(depth, m)
    return {A: a, B: b}, E, np.maximum(a @ b + np.arange(m), 0)


def stencil(size, rng):
    """A strided window over padded data, whose results are read twice and in reverse."""
    h, w, stride = *map(int, rng.integers(3, 14, 2)), int(rng.integers(1, 3))
    A = te.placeholder((size("h", h), w), name="A")
    H = A.shape[0]
    P = te.compute(
        (H + 2, w + 2), lambda y, x: te.if_then_else(te.all(y >= 1, y <= H, x >= 1, x <= w), A[y - 1, x - 1], 0), "P"
    )
    dy, dx, width = te.reduce_axis((-1, 2), "dy"), te.reduce_axis((0, 3), "dx"), (w - 1) // stride + 1
    S = te.compute((H, width), lambda y, x: te.sum(P[y + 1 + dy, x * stride + dx] * (dx + 1), axis=[dy, dx]), "S")
    T = te.compute((H - 1, width), lambda y, x: S[y, width - 1 - x] - S[y + 1, width - 1 - x], "T")
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(a := numbers(h, w), 1), (3, 3))
    s = (windows[:, ::stride] * [1, 2, 3]).sum((2, 3))[:, ::-1]
    return {A: a}, T, s[:-1] - s[1:]


def reshaping(size, rng):
    """Indices with division, and one that is data."""
    n, m = map(int, rng.integers(2, 10, 2))
    A, I = te.placeholder((size("n", n), m), "int32", "A"), te.placeholder((m,), "int32", "I")  # noqa: E741
    B = te.compute(A.shape, lambda i, j: A[i, j] * 3 + i, "B")
    C = te.compute((A.shape[0] * m,), lambda f: B[f // m, f % m] + f % 3, "C")
    D = te.compute((m, A.shape[0]), lambda j, i: C[i * m + j] - B[i, I[j]], "D")
    a, order = numbers(n, m, dtype="int32"), rng.permutation(m).astype("int32")
    b = a * 3 + np.arange(n)[:, None]
    return {A: a, I: order}, D, (b + np.arange(n * m).reshape(n, m) % 3 - b[:, order]).T


def position_of_largest(size, rng):
    """A reduction with two results and a condition."""
    n, m = map(int, rng.integers(1, 20, 2))
    A = te.placeholder((n, size("m", m)), name="A")

    def better(a, b):
        wins = (b[1] > a[1]) | ((b[1] == a[1]) & (b[0] < a[0]))
        return te.if_then_else(wins, b[0], a[0]), te.if_then_else(wins, b[1], a[1])

    argmax = te.comm_reducer(better, lambda index, value: (te.max_value(index), te.min_value(value)))
    k = te.reduce_axis((0, A.shape[1]), "k")
    at, top = te.compute((n,), lambda i: argmax((k, A[i, k]), axis=k, where=k % 3 != 1), "best")
    B = te.compute((n,), lambda i: at[i] * 10 + top[i], "B")
    seen = np.where(np.arange(m) % 3 != 1, a := numbers(n, m), -99)
    return {A: a}, B, seen.argmax(1) * 10 + seen.max(1)


def pick(rng, items):
    return items[rng.integers(len(items))]


def rearrange(stage, rng):
    for _ in range(rng.integers(4)):
        loops, step = stage.leaf_iter_vars, rng.integers(4)
        first = rng.integers(len(loops))
        if step < 2:
            stage.split(loops[first], **{["factor", "nparts"][step]: int(pick(rng, [1, 2, 3, 4, 5, 8]))})
        elif step == 2:
            stage.reorder(*(loops[i] for i in rng.permutation(len(loops))))
        elif len({loop.iter_type for loop in loops[first : first + 2]}) == 1:
            stage.fuse(*loops[first : first + 2])


def annotate(stage, rng):
    unrolled = 1
    for loop in stage.leaf_iter_vars:
        kind = rng.integers(8)
        if kind == 0 and isinstance(loop.extent, int) and (unrolled := unrolled * loop.extent) <= 4:
            stage.unroll(loop)
        elif kind == 1:
            stage.pragma(loop, "note", 1)
        elif kind < 6 and loop.iter_type != loop.CommReduce:
            marks = [
                stage.vectorize,
                stage.vectorize,
                stage.parallel,
                lambda x: stage.bind(x, te.thread_axis("vthread")),
            ]
            marks[kind - 2](loop)


def random_schedule(output, rng):
    s = te.create_schedule(output.op)
    for stage in [stage for stage in s.stages if stage.op.axis]:
        choice, results = rng.integers(6), stage.origin_op.outputs
        if choice == 0:
            s.cache_read(pick(rng, stage.op.input_tensors), "local", [stage.op])
        elif choice == 1:
            rearrange(stage, rng)
            s.cache_write(results, "local")
        elif choice == 2 and stage.op.reduce_axis:
            rearrange(stage, rng)
            loop = pick(rng, [loop for loop in stage.leaf_iter_vars if loop.iter_type == loop.CommReduce])
            s.rfactor(results[0], loop, int(rng.integers(2)))
    stages = [stage for stage in s.stages if stage.op.axis]
    for stage in reversed(stages):
        rearrange(stage, rng)
        annotate(stage, rng)
        later = [each for each in stages[stages.index(stage) + 1 :] if not each.is_inlined]
        if later and not stage.op.reduce_axis and rng.integers(4) == 0:
            stage.compute_inline()
        for _ in range(3 * (bool(later) and not stage.is_inlined and rng.integers(4) > 0)):
            parent = pick(rng, later)
            stage.compute_at(parent, pick(rng, parent.leaf_iter_vars))
            try:
                te.lower(s, [*(each.op.output(0) for each in s.stages if not each.op.axis), output])
                break
            except ScheduleError as error:
                assert "outside that loop" in str(error)
                stage.compute_root()
    return s


@pytest.mark.parametrize("seed", range(settings().max_examples * 2))
@pytest.mark.parametrize("program", [product, stencil, reshaping, position_of_largest])
def test_a_random_legal_schedule_keeps_the_result(program, seed):
    rng = np.random.default_rng([seed, len(program.__name__)])
    inputs, output, expected = program(lambda name, size: size if seed % 3 else te.var(name), rng)
    schedule = random_schedule(output, rng)
    text = str(te.lower(schedule, [*inputs, output]))
    np.testing.assert_array_equal(run(schedule, inputs, [output], [expected.shape]), expected, text)

"""What formulas compute, against NumPy."""

import numpy as np
import pytest
from scipy import special
from te.kernel_running import numbers, run

from baton import BatonError, te
from baton.te import tir

X = np.linspace(0.1, 0.9, 9, dtype="float32")
WHOLE = np.array([-7, -4, -1, 0, 1, 2, 5, 9, 100], "int32")
POSITIONS = np.arange(9)


def test_the_mathematical_functions():
    alike = "exp", "log", "log2", "log10", "sqrt", "sin", "cos", "tan", "sinh", "cosh", "tanh"
    numpy = {name: getattr(np, name) for name in alike}
    numpy |= {name: getattr(np, f"arc{name[1:]}") for name in ("asin", "acos", "atan", "asinh", "atanh")}
    numpy |= {"floor": np.floor, "ceil": np.ceil, "abs": np.abs, "erf": special.erf, "sigmoid": special.expit}
    numpy |= {"rsqrt": lambda x: x**-0.5, "isnan": np.isnan, "isfinite": np.isfinite, "nearbyint": np.rint}
    A = te.placeholder(X.shape)
    results = run(None, {A: X}, te.compute(X.shape, lambda i: [getattr(te, name)(A[i]) for name in numpy]))
    for (name, function), result in zip(numpy.items(), results, strict=True):
        np.testing.assert_allclose(result, function(X), 1e-5, err_msg=name)


def test_whole_numbers_positions_and_floats_mix_as_in_numpy():
    formulas = [
        lambda w, x, i: w // 3 + w % -3 + 7 // (i + 1),
        lambda w, x, i: w * 0.5 + x,
        lambda w, x, i: i / 2.0 - 0.25 * i + (i - 4) // 2,
        lambda w, x, i: (i & 1) + (i >> 1) + (1 << i) + (w << 2),
        lambda w, x, i: (i == 3) | (i + 1 > 7) | (w == 0) & (i != 2),
        lambda w, x, i: w.astype("int8") + 1000,
        lambda w, x, i: (x * 10) // 3 + i.astype("float32") % 4,
    ]
    W, A = te.placeholder((9,), "int32"), te.placeholder((9,))
    results = run(None, {W: WHOLE, A: X}, te.compute((9,), lambda i: [f(W[i], A[i], i) for f in formulas]))
    formulas[5] = lambda w, x, i: w + 1000  # NumPy refuses to widen.
    for formula, result in zip(formulas, results, strict=True):
        np.testing.assert_allclose(result, formula(WHOLE, X, POSITIONS), 1e-6)


def test_an_axis_of_one_element_is_an_axis_like_any_other():
    assert run(None, {}, [te.compute((1,), lambda i: te.if_then_else(~(i + 1 < 3), 5, (i + 2).astype("int8")))]) == [2]


def test_a_typed_constant_keeps_its_type():
    A = te.placeholder((1,), "int8")
    results = te.compute((1,), lambda i: [A[i] + 1, A[i] * te.const(100, "int32"), te.const(2, "float64"), i])
    assert [each.dtype for each in results] == ["int8", "int32", "float64", "int32"]


def test_numbers_as_arguments_may_be_negative():
    shift, scale, A = te.var("shift"), te.var("scale", "float32"), te.placeholder((9,))
    B = te.compute((9,), lambda i: te.if_then_else(shift < 0, A[i] * scale, 0) + te.max(shift, -2) + shift // 2)
    np.testing.assert_allclose(run(None, {shift: -3, scale: 1.5, A: X}, [B]), X * 1.5 - 2 - 2, 1e-6)


def test_a_reduction_may_start_from_a_value_and_end_at_the_element():
    A = te.placeholder((9,), "int32")

    def running(i):
        k = te.reduce_axis((1, i + 1))
        return te.sum(A[k], axis=k, init=A[0])

    np.testing.assert_array_equal(run(None, {A: WHOLE}, [te.compute((9,), running)]), WHOLE.cumsum())


@pytest.mark.parametrize("scheduled", [False, True])
def test_a_scan_with_a_reduction_in_its_step(scheduled):
    steps = te.var("steps")
    A, W, state = (
        te.placeholder((steps, 5), "int64"),
        te.placeholder((5, 5), "int64"),
        te.placeholder((steps, 5), "int64"),
    )
    k = te.reduce_axis((0, 5))
    mixed = te.compute(A.shape, lambda t, i: te.sum(state[t - 1, k] * W[k, i], axis=k))
    update = te.compute(A.shape, lambda t, i: mixed[t, i] + A[t, i])
    result = te.scan(te.compute((1, 5), lambda _, i: A[0, i]), update, state)
    s = te.create_schedule(result.op)
    if scheduled:
        outer, inner = s[update].split(update.op.axis[1], 2)
        s[update].vectorize(inner)
        s[mixed].compute_at(s[update], outer)
    a, w = numbers(6, 5, dtype="int64"), numbers(5, 5, dtype="int64")
    expected = a.copy()
    for t in range(1, 6):
        expected[t] += expected[t - 1] @ w
    np.testing.assert_array_equal(run(s, {A: a, W: w}, [result], [a.shape]), expected)


def test_an_extern_with_loops_that_depend_on_data():
    def sums(ins, outs):
        ib = tir.ir_builder.create()
        x, ends, total, halvings = map(ib.buffer_ptr, [*ins, *outs])
        with ib.for_range(0, 3, kind="parallel") as row:
            held = ib.allocate("int32", (1,), scope="local")
            held[0] = 0
            with ib.for_range(ends[row], ends[row + 1]) as j:
                with ib.if_scope(x[j] > 0):
                    held[0] += x[j]
                with ib.else_scope():
                    held[0] -= x[j]
            total[row], halvings[row] = held[0], 0
            with ib.while_loop(held[0] > 0):
                held[0] //= 2
                halvings[row] += 1
        return ib.get()

    A, E = te.placeholder((3, 3), "int32"), te.placeholder((4,), "int32")
    total, halvings = run(
        None, {A: WHOLE.reshape(3, 3), E: np.array([0, 4, 4, 9], "int32")}, te.extern([(3,), (3,)], [A, E], sums)
    )
    assert (total.tolist(), halvings.tolist()) == ([12, 0, 117], [4, 0, 7])


def test_elements_that_nothing_reads_are_not_computed():
    A = te.placeholder((9,))
    B = te.compute((9,), lambda i: A[i + 1] - A[i - 1])
    np.testing.assert_array_equal(run(None, {A: X}, [te.compute((7,), lambda i: B[i + 1])]), X[2:] - X[:-2])


def test_tag_scopes_do_not_nest():
    with te.tag_scope("mine"):
        assert te.compute((1,), lambda i: 1).op.tag == "mine"
        with pytest.raises(ValueError, match="do not nest"), te.tag_scope("inner"):
            pass


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        (lambda A, k: lambda i: A[i] if i < 3 else 0, "use te.if_then_else"),
        (lambda A, k: lambda i: A[i] > 0 and A[i] < 1, "use te.if_then_else"),
        (lambda A, k: lambda i: A[i, i], "A has 1 axes, and is given 2"),
        (lambda A, k: lambda i, j: A[i], "takes 2 indices"),
        (lambda A, k: lambda i: A[i / 2], "write //"),
        (lambda A, k: lambda i: A[A[i]], "must be a whole number"),
        (lambda A, k: lambda i: A[i] << 1, "does not take float32"),
        (lambda A, k: lambda i: None, "expected a number"),
        (lambda A, k: lambda i: te.sum(A[k], axis=k) * 2, "must be the whole formula"),
        (lambda A, k: lambda i: A[k], "neither has nor reduces over"),
        (lambda A, k: lambda i: A[i] * te.var("lost"), "uses lost"),
        (lambda A, k: lambda i: te.placeholder((9,), name="Z")[i], "reads Z, which is not among its arguments"),
        (lambda A, k: lambda i: A[i + 1], "runs from 1 to 9 on an axis of 9"),
        (lambda A, k: lambda i: te.sum(A[k - 1], axis=k), "runs from -1 to 7"),
    ],
)
def test_a_wrong_formula_is_an_error(formula, message):
    A = te.placeholder((9,), name="A")
    with pytest.raises(BatonError, match=message):
        B = te.compute((9,), formula(A, te.reduce_axis((0, 9), "k")))
        te.build(te.create_schedule(B.op), [A, B])

"""Relay's tensor functions against NumPy. The interpreter runs them; `test_operators.py` holds compiled code to it."""

import itertools
from fractions import Fraction

import numpy as np
import pytest
from support import assert_close, random_array

import baton
from baton import ir, relay
from baton.base import dims
from baton.ops import interpreter

seeds = pytest.mark.parametrize("seed", range(10))


def floats(*shape):
    return random_array(np.random.default_rng(shape), shape, "float64")


def check(build, arrays, expected, tolerance=None):
    """The values must be right, and so must the types, whether the inputs' sizes are known or all are `Any`."""
    expected = [np.asarray(x) for x in (expected if isinstance(expected, list | tuple) else [expected])]
    for hidden in (False, True):
        shapes = [[dims.ANY] * x.ndim if hidden and x.dtype.kind == "f" else x.shape for x in arrays]
        params = [relay.var("x", shape=shape, dtype=x.dtype) for x, shape in zip(arrays, shapes, strict=True)]
        result = build(*params)
        parts = list(result) if isinstance(result, relay.TupleWrapper) else [result]
        values = interpreter.evaluate(ir.Tuple(parts), dict(zip(params, arrays, strict=True)))
        for part, actual, wanted in zip(parts, values, expected, strict=True):
            assert_close(actual, wanted, tolerance)
            assert part.tensor_type.dtype == wanted.dtype.name
            assert all(size in (dims.ANY, n) for size, n in zip(part.tensor_type.shape, wanted.shape, strict=True))


X, V, M = floats(2, 3, 4), floats(5), floats(3, 1)
WHOLE = np.array([-7, 7, -7, 7, 0]), np.array([2, 2, -2, -2, 3])
EXAMPLES = {
    "zeros_like": (relay.zeros_like, [X], np.zeros_like(X)),
    "ones_like": (relay.ones_like, [X], np.ones_like(X)),
    "full_like": (relay.full_like, [X, np.array(3)], np.full_like(X, 3)),
    "cast_like": (relay.cast_like, [X * 9, WHOLE[0]], (X * 9).astype("int64")),
    "reshape_like": (lambda x, y: relay.reshape_like(x, y, 1, None, 0, -1), [X, floats(6, 2, 9)], X.reshape(2, 6, 2)),
    "broadcast_to_like": (relay.broadcast_to_like, [M, X], np.broadcast_to(M, X.shape)),
    "collapse_sum_like": (relay.collapse_sum_like, [X, M], X.sum((0, 2)).reshape(3, 1)),
    "collapse_sum_to": (lambda x: relay.collapse_sum_to(x, [1, 4]), [X], X.sum((0, 1))[None]),
    "slice_like": (relay.slice_like, [X, floats(1, 2)], X[:1, :2]),
    "slice_like axes": (lambda x, y: relay.slice_like(x, y, [-1]), [X, floats(9, 9, 2)], X[..., :2]),
    "reshape": (lambda x: relay.reshape(x, [-3, -1]), [X], X.reshape(6, 4)),
    "reshape allowzero": (lambda x: relay.reshape(x, [0, 5], True), [floats(3, 0)], np.zeros((0, 5))),
    "reverse_reshape": (lambda x: relay.reverse_reshape(x, [-1, 0]), [X], X.reshape(6, 4)),
    "ndarray_size": (relay.ndarray_size, [X], np.int32(24)),
    "split": (lambda x: relay.split(x, 2, -1), [X], np.split(X, 2, -1)),
    "split at": (lambda x: relay.split(x, [1, 3]), [V], np.split(V, [1, 3])),
    "stack": (lambda x, y: relay.stack([x, y], -2), [X, -X], np.stack([X, -X], -2)),
    "concatenate": (lambda x: relay.concatenate(relay.split(x, 2, 2), 0), [X], np.concatenate(np.split(X, 2, 2))),
    "reverse": (lambda x: relay.reverse(x, 1), [X], X[:, ::-1]),
    "sliding_window": (lambda x: relay.sliding_window(x, 0, [3], [2]), [V], np.array([V[:3], V[2:]])),
    "meshgrid": (lambda *x: relay.meshgrid(x, "xy"), [V, V[:2], V[:3]], np.meshgrid(V, V[:2], V[:3])),
    "triu": (lambda x: relay.trilu(x, 1), [X], np.triu(X, 1)),
    "tril": (lambda x: relay.trilu(x, -1, upper=False), [X], np.tril(X, -1)),
    "sequence_mask": (
        lambda x, n: relay.sequence_mask(x, n, 9, axis=1),
        [np.ones((2, 3)), np.array([2, 0])],
        np.array([[1.0, 1, 9], [9, 9, 9]]),
    ),
    "reverse_sequence": (
        relay.reverse_sequence,
        [np.arange(9.0).reshape(3, 3), np.array([2, -1, 7])],
        np.array([[1.0, 0, 2], [3, 4, 5], [8, 7, 6]]),
    ),
    "trunc_divide": (relay.trunc_divide, WHOLE, np.array([-3, 3, 3, -3, 0])),
    "trunc_divide floats": (relay.trunc_divide, [X, M], np.trunc(X / M)),
    "trunc_mod": (relay.trunc_mod, WHOLE, np.fmod(*WHOLE)),
    "reinterpret": (lambda x: relay.reinterpret(x, "uint64"), [np.array([1.0])], np.array([1023 << 52], "uint64")),
    "fast_exp": (relay.fast_exp, [X], np.exp(X)),
    "fast_tanh": (relay.fast_tanh, [X], np.tanh(X)),
    "empty axes mean all": (lambda x: relay.sum(x, []), [X], X.sum()),
    "sum of bool": (lambda x: relay.sum(x, 2), [X > 0], (X > 0).any(2)),
    "variance": (lambda x: relay.variance(x, [0, 2], unbiased=True), [X], X.var((0, 2), ddof=1)),
    "std": (lambda x: relay.std(x, 1, keepdims=True), [X], X.std(1, keepdims=True)),
    "mean_variance": (lambda x: relay.mean_variance(x, 1, exclude=True), [X], (X.mean((0, 2)), X.var((0, 2)))),
    "mean_std": (lambda x: relay.mean_std(x, 0), [M], (M.mean(0), M.std(0))),
    "logsumexp": (lambda x: relay.logsumexp(x, -1), [X + 900], np.logaddexp.reduce(X + 900, -1)),
    "cumsum": (relay.cumsum, [X], X.cumsum()),
    "cumsum of bool": (lambda x: relay.cumsum(x, 1, "int32"), [X > 0], (X > 0).cumsum(1, "int32")),
    "cumprod": (lambda x: relay.cumprod(x, 0, exclusive=True), [V], np.append(1, V[:-1]).cumprod()),
    "dyn.zeros": (lambda s: relay.zeros(s, "int8"), [np.array([2, 0, 3])], np.zeros((2, 0, 3), "int8")),
    "dyn.ones": (lambda s: relay.ones(s, "bool"), [np.array([4])], np.ones(4, bool)),
    "dyn.full": (relay.full, [np.array(2.5), np.array([2, 3])], np.full((2, 3), 2.5)),
    "dyn.broadcast_to": (relay.broadcast_to, [M, np.array([2, 3, 4])], np.broadcast_to(M, (2, 3, 4))),
    "dyn.reshape": (relay.reshape, [X, np.array([0, -1, 2])], X.reshape(2, 6, 2)),
    "dyn.reshape joins": (relay.reshape, [X, np.array([-3, 0, 1])], X.reshape(6, 4, 1)),
    "dyn.squeeze": (relay.squeeze, [X[:1, :, None], np.array([-2, 0])], X[0]),
    "dyn.expand_dims": (lambda x, a: relay.expand_dims(x, a, 2), [X, np.array(-2)], X[:, :, None, None]),
    "dyn.tile": (relay.tile, [M, np.array([2, 1, 3])], np.tile(M, (2, 1, 3))),
    "dyn.tile short": (relay.tile, [X, np.array([2])], np.tile(X, 2)),
    "dyn.strided_slice axes": (lambda x, b: relay.strided_slice(x, b, [3], axes=[2]), [X, np.array([1])], X[..., 1:3]),
    "dyn.strided_slice size": (
        lambda x, b: relay.strided_slice(x, b, [-1, 2], slice_mode="size"),
        [X, np.array([1, -3])],
        X[1:, :2],
    ),
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_example(name):
    check(*EXAMPLES[name])


@pytest.mark.parametrize("dtype", ["int64", "float64"])
@pytest.mark.parametrize("bounds", [(0, 5, 1), (2, 9, 3), (9, 2, -2), (4, 4, 1), (3, 1, 1), (-3, 3, 4)])
def test_arange(bounds, dtype):
    expected = np.arange(*bounds, dtype=dtype)
    check(lambda *x: relay.arange(*x, dtype=dtype), [np.array(bound, dtype) for bound in bounds], expected)
    check(lambda: relay.arange(*bounds, dtype=dtype), [], expected)
    assert relay.arange(*bounds, dtype=dtype).tensor_type.shape == expected.shape


@seeds
def test_slices_follow_python(seed):
    rng, x = np.random.default_rng(seed), floats(4, 5)
    for _ in range(4):
        bounds = rng.integers(-7, 7, 2), rng.integers(-7, 7, 2), rng.choice([-2, -1, 1, 1, 3], 2)
        where = tuple(map(slice, *bounds))
        check(lambda x, bounds=bounds: relay.strided_slice(x, *bounds), [x], x[where])
        check(relay.strided_slice, [x, *bounds], x[where])
        expected = x.copy()
        expected[where] *= -1
        check(relay.strided_set, [x, -x[where], *bounds], expected)


@pytest.mark.parametrize("align", ["RIGHT_LEFT", "LEFT_RIGHT", "LEFT_LEFT", "RIGHT_RIGHT"])
@pytest.mark.parametrize("band", [(0, 0), (2, 2), (-1, 2), (-2, -1), (1, 3)])
def test_matrix_set_diag(band, align):
    offsets = range(band[1], band[0] - 1, -1)
    longest = max(X.diagonal(k, 1, 2).shape[1] for k in offsets)
    rows, expected = floats(2, len(offsets), longest), X.copy()
    for number, k in enumerate(offsets):
        i, j = np.nonzero(np.eye(3, 4, k))
        row, side = rows[:, number], align.split("_")[k < 0]
        expected[:, i, j] = row[:, longest - len(i) :] if side == "RIGHT" else row[:, : len(i)]
    check(
        lambda x, d: relay.matrix_set_diag(x, d, band, align), [X, rows if len(offsets) > 1 else rows[:, 0]], expected
    )


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("ij,jk", [(2, 3), (3, 4)]),
        ("ba", [(2, 3)]),
        ("ii", [(3, 3)]),
        ("iji->ji", [(3, 2, 3)]),
        ("iii->i", [(2, 2, 2)]),
        ("i,j", [(2,), (3,)]),
        (",ij", [(), (2, 3)]),
        ("ij,ij->i", [(1, 3), (2, 3)]),
        ("...ij, ...jk -> ...ki", [(5, 1, 2, 3), (4, 3, 2)]),
        ("a...b,b...", [(2, 3, 4), (4, 3)]),
        ("ab,cd,bc,e->da", [(2, 3), (4, 5), (3, 4), (2,)]),
        ("Ab,ba", [(2, 3), (3, 4)]),
        ("ij,jk", [(2, 0), (0, 3)]),
    ],
)
def test_einsum(equation, shapes):
    arrays = [floats(*shape) for shape in shapes]
    check(lambda *x: relay.einsum(x, equation), arrays, np.einsum(equation, *arrays))


@pytest.mark.parametrize("inverse", [False, True])
@pytest.mark.parametrize("length", [1, 7, 257, 300, 70_000])
def test_dft(length, inverse):
    real, imaginary = floats(2, 2, length)
    expected = (np.fft.ifft if inverse else np.fft.fft)(real + 1j * imaginary)
    check(lambda *x: relay.dft(*x, inverse), [real, imaginary], (expected.real, expected.imag))


@pytest.mark.parametrize(("length", "width"), [(8, 8), (9, 4), (400, 400)])
@pytest.mark.parametrize("flag", [False, True])
def test_stft(length, width, flag):
    signal, window = floats(2, length + 11), floats(width)
    weights = np.roll(np.append(window, np.zeros(length - width)), (length - width) // 2)
    frames = np.stack([signal[:, start : start + length] * weights for start in range(0, 12, 3)], -1)
    spectra = (np.fft.rfft if flag else np.fft.fft)(frames, axis=1, norm="ortho" if flag else None)
    expected = np.stack([spectra.real, spectra.imag], -1)
    check(lambda x, w: relay.stft(x, length, 3, width, w, flag, flag), [signal, window], expected)


@seeds
def test_fixed_point_multiply(seed):
    rng = np.random.default_rng(seed)
    x = rng.integers(-(2**24), 2**24, (3, 4), "int32") >> rng.integers(0, 24, (3, 4), "int32")
    multipliers, shifts = np.array([2**30, *rng.integers(2**30, 2**31, 2)]), rng.integers(-20, 6, 3)
    expected = np.empty_like(x)
    for i, j in itertools.product(range(3), range(4)):
        exact = int(x[i, j]) * int(multipliers[i]) * Fraction(2) ** int(shifts[i] - 31)
        expected[i, j] = (exact + Fraction(1, 2)) // 1
    check(lambda x: relay.fixed_point_multiply(x, multipliers[0], shifts[0]), [x[0]], expected[0])
    factors = multipliers, shifts.clip(0), (-shifts).clip(0)
    check(lambda *x: relay.fixed_point_multiply_per_axis(*x, True, True, [0]), [x, *factors], expected)


@pytest.mark.parametrize("size", [1, 3])
def test_collapse_to_a_size_that_may_be_one(size):
    x, like = (relay.var(name, shape=[dims.Symbol(name), 4], dtype="float64") for name in "xy")
    model = baton.compile(ir.IRModule.from_expr(relay.collapse_sum_like(x, like)))
    actual = model.run({"x": X[0], "y": X[0, :size]})["out0"]
    assert_close(actual, X[0] if size == 3 else X[0].sum(0, keepdims=True))


def test_variance_of_half_precision_does_not_overflow():
    x = np.array([-400, 400, *[0] * 30], "float16")
    check(relay.variance, [x], np.float16(10_000))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x: relay.einsum([x], "ij"), "does not describe a tensor of rank 3"),
        (lambda x: relay.einsum([x, x], "ijk,jik"), "'j' has size 3 in one tensor and 2 in another"),
        (lambda x: relay.einsum([x], "ijk->il"), "must come from an input"),
        (lambda x: relay.stack([x, relay.transpose(x)], 0), r"tensor 1 has shape \[4, 3, 2\]"),
        (lambda x: relay.slice_like(x, relay.transpose(x)), "axis 0 has size 2"),
        (lambda x: relay.reinterpret(x, "int8"), "differ in width"),
        (lambda x: relay.arange(0, 5, 0), "step must not be zero"),
        (lambda x: relay.reshape(x, relay.var("s", shape=[dims.ANY], dtype="int64")), "decides the rank"),
        (lambda x: relay.sliding_window(x, 2, [5], [1]), "does not fit"),
        (lambda x: relay.strided_slice(x, [0], [1], slice_mode="length"), "unknown slice_mode"),
        (lambda x: relay.collapse_sum_to(x, [2]), "is not a broadcast"),
    ],
)
def test_a_bad_call_names_the_cause(build, message):
    with pytest.raises(baton.BatonError, match=message):
        _ = build(relay.var("x", shape=X.shape)).checked_type


@pytest.mark.parametrize(
    ("function", "value", "message"),
    [
        (relay.reshape, [5, -1], "reshape|24 elements"),
        (relay.reshape, [-4, 24], "holds -4, which is not a size"),
        (relay.squeeze, [1], "that have size 1"),
        (relay.expand_dims, 4, "axis 4 is out of range"),
        (relay.tile, [-1], "cannot be negative"),
        (lambda x, step: relay.strided_slice(x, [0], [2], step), [0], "stride of zero"),
        (lambda x, step: relay.arange(relay.max(x), step=step), 0, "its step is zero"),
    ],
)
@pytest.mark.parametrize("compiled", [False, True])
def test_a_bad_value_at_run_time_names_the_cause(function, value, message, compiled):
    x, shape = relay.var("x", shape=X.shape, dtype="float64"), relay.var("s", shape=np.shape(value), dtype="int64")
    module = ir.IRModule.from_expr(relay.Function([x, shape], function(x, shape)))
    run = baton.compile(module).run if compiled else lambda inputs: interpreter.run(module, inputs)
    with pytest.raises(baton.BatonError, match=message):
        run({"x": X, "s": np.array(value)})


def test_an_integer_power_wraps_around_whatever_its_exponent():
    bases, exponents = np.int64([2, 3, -1, 7]), np.int64([64, 70, 2**40 + 1, 129])
    check(relay.power, [bases, exponents], bases**exponents)

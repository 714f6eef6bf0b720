"""The vector forms of the mathematical functions, and of the half-precision conversions."""

import math

import numpy as np
import pytest

import baton
import baton.ops  # Registers the operators.
from baton import ir
from baton.base import dtypes, target

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
erf = np.vectorize(math.erf)
TARGETS = ["llvm", *["llvm -mcpu=x86-64"] * (target.host().arch == "x86_64")]  # With and without fused multiply-add.
HALVES = ["float16", "bfloat16"]
ULPS = 4


def compiled(name, values, machine="llvm", **attributes):
    call = ir.Op.get(name).build(ir.var("x", shape=values.shape, dtype=values.dtype.name), **attributes)
    return baton.compile(ir.IRModule.from_expr(call), machine).run({"x": values})["out0"]


def samples():
    """Every magnitude, the ranges in which the functions bend, and the edges of float32."""
    rng, limits = np.random.default_rng(0), np.finfo(np.float32)
    edges = np.array([0, np.inf, np.nan, limits.max, limits.tiny, limits.smallest_subnormal, 88.72, 88.73, 103.9, 1])
    anything = rng.integers(2**32, size=50_000, dtype=np.uint32).view(np.float32)
    parts = [edges, -edges, anything, rng.uniform(-110, 110, 50_000), rng.uniform(-4, 4, 100_000)]
    return np.concatenate(parts).astype(np.float32)


@pytest.mark.parametrize("machine", TARGETS)
@pytest.mark.parametrize(
    ("name", "exact"),
    [
        ("exp", np.exp),
        ("log", np.log),
        ("tanh", np.tanh),
        ("erf", erf),
        ("sin", np.sin),
        ("cos", np.cos),
        ("atan", np.arctan),
        ("sigmoid", lambda x: 1 / (1 + np.exp(-x))),
        ("baton.expm1", np.expm1),
        ("baton.softplus", lambda x: np.logaddexp(x, 0)),
    ],
)
def test_accuracy(name, exact, machine):
    x = samples()
    actual, expected = compiled(name, x, machine), exact(x.astype(np.float64))
    rounded = expected.astype(np.float32)
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(actual[~finite], rounded[~finite])
    np.testing.assert_array_equal(np.signbit(actual[finite]), np.signbit(rounded[finite]))
    measured = finite & ~((name == "sigmoid") & (actual == 0) & (expected < 1.3e-37))
    assert (np.abs(actual - expected) / np.spacing(np.abs(rounded)))[measured].max() <= ULPS


@pytest.mark.parametrize("machine", TARGETS)
def test_power_is_the_c_librarys(machine):
    edges = np.float32([0, 1, 2, 3, 0.5, 10, 2**24 - 1, 1e-45, 3e38, np.inf, np.nan])
    edges, rng = np.concatenate([edges, -edges]), np.random.default_rng(0)
    x = np.concatenate([np.repeat(edges, edges.size), samples()])
    y = np.concatenate([np.tile(edges, edges.size), rng.uniform(-30, 30, samples().size).round(1)], dtype="float32")
    call = ir.Op.get("power").build(ir.var("x", shape=x.shape), ir.var("y", shape=y.shape))
    actual = baton.compile(ir.IRModule.from_expr(call), machine).run({"x": x, "y": y})["out0"]
    expected = np.power(x, y, dtype=np.float64).astype(np.float32)
    assert_same_values(actual[: edges.size**2], expected[: edges.size**2])
    np.testing.assert_allclose(actual, expected, rtol=2**-23, atol=2e-45)


def test_mish_keeps_its_tail():
    x = samples()
    softplus = ir.Op.get("baton.softplus").build(ir.var("x", shape=x.shape))
    actual = baton.compile(ir.IRModule.from_expr(ir.Op.get("tanh").build(softplus))).run({"x": x})["out0"]
    np.testing.assert_allclose(actual, np.tanh(np.logaddexp(x.astype(np.float64), 0)), rtol=5e-7, atol=3e-45)


def test_accuracy_of_gelu():
    x = np.linspace(-12, 12, 100_001, dtype=np.float32)
    wide = x.astype(np.float64)
    assert (np.abs(compiled("baton.gelu", x) - wide * (1 + erf(wide / math.sqrt(2))) / 2) <= 3e-7 * np.abs(wide)).all()


def assert_same_values(actual, expected):
    assert actual.dtype == expected.dtype
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    np.testing.assert_array_equal(actual, expected)
    np.testing.assert_array_equal(*(np.signbit(x[~np.isnan(x)]) for x in (actual, expected)))


def every_value(dtype):
    return np.arange(2**16, dtype=np.uint16).view(dtypes.to_numpy(dtype))


def ties(dtype):
    """The values halfway between neighbours."""
    values = every_value(dtype).astype(np.float64)
    return np.append((values[1:] + values[:-1]) / 2, [65520, -65520])


@pytest.mark.parametrize("dtype", HALVES)
def test_widening_is_exact(dtype):
    assert_same_values(compiled("cast", every_value(dtype), dtype="float32"), every_value(dtype).astype(np.float32))


@pytest.mark.parametrize(("wide", "dtype"), [("float32", "float16"), ("float32", "bfloat16"), ("float64", "float16")])
def test_narrowing_rounds_to_the_nearest_and_ties_to_even(wide, dtype):
    halfway = ties(dtype).astype(wide)
    x = np.concatenate([halfway, np.nextafter(halfway, np.inf), np.nextafter(halfway, -np.inf), samples()])
    assert_same_values(compiled("cast", x, dtype=dtype), x.astype(dtypes.to_numpy(dtype)))


@pytest.mark.parametrize("machine", TARGETS)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_rounding_to_whole_numbers(dtype, machine):
    x = np.array([0.5, 1.5, 2.5, 0.49999997, 8388609, 1e30, 0, np.inf, np.nan], dtype)
    x = np.concatenate([x, -x])
    away = np.copysign(np.floor(np.abs(x).astype(np.float64) + 0.5), x).astype(dtype)
    for name, expected in {"round": away, "baton.round_even": np.rint(x), "floor": np.floor(x)}.items():
        assert_same_values(compiled(name, x, machine), expected)

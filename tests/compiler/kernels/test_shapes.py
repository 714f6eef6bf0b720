"""Operators that are not products, on the shapes for which they have loops of their own."""

import numpy as np
import pytest
from compiler.kernels.layers import op
from compiler.kernels.test_bounds import fenced

import baton
from baton import ir
from baton.base import dims, target
from baton.ops import interpreter

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
NARROW = "llvm -mattr=-avx512f" if "avx512f" in target.host().features else "llvm"


def reductions(axis):
    return lambda x: [op(name, x, axis) for name in ("sum", "max", "argmin")]


def softmaxes(axis):
    return lambda x: [op("nn.softmax", x, axis) * x, op("nn.log_softmax", x, axis)]


def pools(rank, **window):
    return lambda x: [op(f"nn.{kind}_pool{rank}d", x, **window) for kind in ("max", "avg")]


def best(count, axis):
    return lambda x: [op("topk", x, count, axis, "indices", is_ascend=order) for order in (False, True)]


def pads(x):
    return [op("nn.pad", x, ir.const(0.0), pad_width=[(1, 0), (5, 3)], pad_mode=m) for m in ("reflect", "symmetric")]


def shuffles(x):
    slices = [op("strided_slice", x, [0, 0], [99, 99], [1, step]) for step in (2, 3)]
    return [*slices, op("reverse", x, 1), op("repeat", x, 2, 1), op("tile", x, (2, 3))]


CASES = {
    "short rows": ((37, 21), reductions(1)),
    "long rows": ((9, 203), reductions(1)),
    "a row in parts": ((2, 70_001), reductions(1)),
    "columns in parts": ((1100, 70), reductions(0)),
    "narrow columns": ((30_001, 3), reductions(0)),
    "two axes in parts": ((300, 2, 250), reductions((0, 2))),
    "softmax of short rows": ((3, 7, 21), softmaxes(-1)),
    "softmax of columns": ((2, 5, 131), softmaxes(1)),
    "softmax of turned columns": ((2, 19, 18), lambda x: softmaxes(1)(op("transpose", x, (0, 2, 1)))),
    "planes": ((1, 2, 11, 37), pools(2, pool_size=(5, 3), strides=(1, 2), padding=(2, 1, 0, 2), ceil_mode=True)),
    "a large window": ((2, 9, 10, 19), pools(2, pool_size=5, dilation=(2, 1), padding=2, layout="NHWC")),
    "few channels": ((1, 4, 5, 12, 3), pools(3, pool_size=(2, 3, 3), padding=1, layout="NDHWC")),
    "the best of rows": ((19, 150), best(6, 1)),
    "the best of few rows": ((2, 40), best(3, 1)),
    "the best of columns": ((9, 131), best(1, 0)),
    "running totals": ((5, 131), lambda x: [op("cumsum", x, 0)]),
    "mirrors": ((3, 41), pads),
    "shuffles": ((3, 49), shuffles),
}


SYMBOLIC = ["a row in parts", "softmax of turned columns", "planes", "the best of few rows", "shuffles"]


@pytest.mark.parametrize(
    ("name", "symbolic", "machine"),
    [*((name, False, "llvm") for name in CASES), *((name, True, NARROW) for name in SYMBOLIC)],
)
def test_agrees_with_numpy(name, symbolic, machine):
    (shape, build), rng = CASES[name], np.random.default_rng(0)
    x = ir.var("x", shape=[dims.Symbol(f"n{axis}") for axis in range(len(shape))] if symbolic else shape)
    module = ir.IRModule.from_expr(ir.Tuple(build(x)))
    model = baton.compile(module, machine, threads=2)
    plain = rng.integers(-40, 41, shape).astype("float32") / 4  # Sums are exact, and there are ties.
    special = plain.copy()
    special.flat[rng.choice(plain.size, 6)] = [np.nan, np.inf, -np.inf] * 2
    for data, side in ((special, "start"), (plain, "end")):
        actual, expected = model.run({"x": fenced(data, side)}), interpreter.run(module, {"x": data})
        for key, array in expected.items():
            np.testing.assert_allclose(actual[key], array, rtol=1e-5, atol=1e-6, err_msg=key)


def test_a_sum_in_parts_is_the_same_on_any_number_of_threads():
    x = np.random.default_rng(0).standard_normal(100_000, np.float32)
    module = ir.IRModule.from_expr(op("sum", ir.var("x", shape=x.shape)))
    totals = {baton.compile(module, threads=threads).run({"x": x})["out0"].item() for threads in (1, 2, 3)}
    assert list(totals) == [pytest.approx(x.sum(dtype="float64"), abs=1e-3)]

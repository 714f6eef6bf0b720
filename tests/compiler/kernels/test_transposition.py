"""Large transpositions, which go square by square."""

import numpy as np
import pytest
from compiler.kernels.layers import op
from compiler.kernels.test_bounds import fenced

import baton
from baton import ir
from baton.base import dims, target

TARGETS = ["llvm", *["llvm -mattr=-avx512f"] * ("avx512f" in target.host().features)]


@pytest.mark.parametrize(("symbolic", "machine"), [(False, TARGETS[0]), (True, TARGETS[0]), (False, TARGETS[-1])])
@pytest.mark.parametrize(
    ("shape", "axes", "dtype"),
    [
        ((128, 96), (1, 0), "float32"),
        ((2, 19, 23, 17), (0, 2, 3, 1), "float32"),
        ((21, 3, 5, 37), (3, 2, 1, 0), "int64"),
        ((2, 67, 131), (0, 2, 1), "uint8"),
        ((131, 67), (1, 0), "bool"),
        ((131, 67), (1, 0), "float16"),
    ],
)
def test_a_padded_transposition_is_numpys(shape, axes, dtype, symbolic, machine):
    x = np.random.default_rng(0).integers(0, 2 if dtype == "bool" else 250, shape).astype(dtype)
    data = ir.var("x", shape=[dims.Symbol(f"n{size}") for size in shape] if symbolic else shape, dtype=dtype)
    widths = [(0, 0), (1, 2), *[(0, 0)] * (len(shape) - 2)]
    turned = op("transpose", data, axes)
    model = baton.compile(
        ir.IRModule.from_expr(
            ir.Tuple([turned, op("transpose", op("nn.pad", data, ir.const(0, dtype), pad_width=widths), axes)])
        ),
        machine,
        threads=2,
    )
    for side in ("start", "end"):
        plain, padded = model.run({"x": fenced(x, side)}).values()
        np.testing.assert_array_equal(plain, x.transpose(axes))
        np.testing.assert_array_equal(padded, np.pad(x, widths).transpose(axes))


@pytest.mark.parametrize("dtype", ["int8", "float16"])
def test_a_last_column_of_narrowed_values_spares_its_neighbours(dtype):
    x = np.random.default_rng(0).integers(1, 100, (17, 600)).astype("float32")
    module = ir.IRModule.from_expr(op("transpose", ir.var("x", shape=x.shape)).astype(dtype))
    np.testing.assert_array_equal(baton.compile(module, threads=1).run({"x": x})["out0"], x.T.astype(dtype))

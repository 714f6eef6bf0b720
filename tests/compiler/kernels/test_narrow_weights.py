"""Products and tables whose weights are narrower than float32, and stay so."""

import shutil
import tracemalloc
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest
from export.shared.test_shared_library import run_c
from onnx.reference import ReferenceEvaluator
from support import assert_close, onnx_model, run_onnxruntime

import baton
from baton import ir
from baton.base import dims, target
from baton.compiler.kernels.product import Product
from baton.compiler.options import Options
from baton.compiler.pipeline import optimize
from baton.ops.indexing import Take
from baton.ops.matmul import Dense
from baton.ops.quantized_blocks import DequantizeBlocks, pack_bits
from baton.ops.shape import reshape

RNG = np.random.default_rng(0)
ROWS = dims.Symbol("rows")
RUNNABLE = [
    name
    for name in ("llvm", "llvm -mcpu=x86-64-v3", "llvm -mcpu=x86-64-v2", "llvm -mcpu=x86-64-v4")
    if name == "llvm" or (target.host().arch == "x86_64" and not target.incompatibility(target.parse(name)))
]


def quantized(columns, depth, bits=4, block=32, zero_points="one", rounds_data=True):
    """The matrix as an expression, and its values."""
    blocks = columns, -(-depth // block)
    codes, scales = RNG.integers(0, 2**bits, (*blocks, block)), RNG.standard_normal(blocks).astype("float16")
    zeros = {
        "one": np.uint8(2 ** (bits - 1)),
        "whole": RNG.integers(0, 2**bits, blocks, np.uint8),
        "real": RNG.uniform(0, 2**bits, blocks).astype("float32"),
    }[zero_points]
    values = ((codes - np.float64(zeros)[..., None]) * scales[..., None]).reshape(columns, -1)[:, :depth]
    if bits == 5:  # They come as bytes.
        bits, codes, zeros = 8, codes + 112, zeros + 112
    operands = pack_bits(codes, bits), scales.astype("float32"), zeros
    return DequantizeBlocks(bits, depth, rounds_data)(*map(ir.Constant, operands)), values


def on_the_grid(rows, depth):
    """Data that rounding to int8 does not change, whatever the blocks."""
    steps = RNG.integers(-127, 128, (rows, depth))
    steps[:, ::16] = 127
    return (steps * 2.0 ** RNG.integers(-9, 9, (rows, 1))).astype("float32")


def dense(weight, rows=ROWS):
    return ir.IRModule.from_expr(Dense()(ir.var("x", shape=(rows, weight.tensor_type.shape[1])), weight))


def algorithms(module, machine="llvm", precision="float32"):
    body = optimize(ir.infer_types(module)["main"], Options(target.parse(machine), precision))
    return [node.attrs.algorithm for node in ir.post_order(body) if isinstance(getattr(node, "attrs", None), Product)]


def weight_bytes(module, machine):
    body = optimize(ir.infer_types(module)["main"], Options(target.parse(machine)))
    return sum(x.value.nbytes for x in ir.post_order(body) if isinstance(x, ir.Constant))


def stored_bytes(model, folder):
    model.save(folder / "model.baton")
    return (folder / "model.baton").stat().st_size


def assert_rows_close(actual, expected):
    scale = np.abs(expected).max(-1, keepdims=True)
    assert_close((actual / scale).astype("float32"), (expected / scale).astype("float32"))


@pytest.mark.parametrize(
    ("machine", "bits", "block", "zero_points", "rounds_data"),
    [
        *((machine, 4, 32, "one", True) for machine in RUNNABLE[:2]),
        *((machine, 2, 128, "real", True) for machine in RUNNABLE[:2]),
        *((machine, 8, 16, "whole", True) for machine in RUNNABLE[:2]),
        *((machine, 5, 64, "one", True) for machine in RUNNABLE[:2]),
        ("llvm", 4, 64, "whole", False),
    ],
)
def test_blocks_serve_any_number_of_rows(machine, bits, block, zero_points, rounds_data):
    weight, values = quantized(331, 531, bits, block, zero_points, rounds_data)
    model = baton.compile(dense(weight), machine, threads=2)
    for rows in (0, 1, 3, 7, 70):
        x = on_the_grid(rows, 531) if rounds_data else RNG.standard_normal((rows, 531), np.float32)
        assert_rows_close(model.run({"x": x})["out0"], x @ values.T)


@pytest.mark.parametrize(("bits", "byte", "zero_point", "value"), [(4, 255, 0, 15), (8, 0, 128, -128)])
def test_the_largest_sums_do_not_saturate(bits, byte, zero_point, value):
    codes, scales = np.full((16, 2, 16 * bits), byte, np.uint8), np.ones((16, 2), np.float32)
    weight = DequantizeBlocks(bits, 256, True)(ir.const(codes), ir.const(scales), ir.const(zero_point, "uint8"))
    x = np.float32([[1], [-1]]).repeat(256, 1)
    for machine in RUNNABLE:
        assert_close(baton.compile(dense(weight, 2), machine).run({"x": x})["out0"], x[:, :16] * 256 * value)


def test_data_is_rounded_only_where_it_is_allowed():
    for machine in ("llvm -mtriple=x86_64-linux-gnu -mcpu=znver4", "llvm -mtriple=aarch64-linux-gnu -mcpu=neoverse-n1"):
        assert algorithms(dense(quantized(64, 64)[0]), machine) == ["rounded_blocks"]
        assert algorithms(dense(quantized(64, 64)[0]), machine, "exact") == ["direct"]
        assert algorithms(dense(quantized(64, 64, rounds_data=False)[0]), machine) == ["direct"]


def test_a_row_that_is_zero_tiny_or_not_finite_spoils_no_other():
    (weight, values), x = quantized(40, 64), on_the_grid(5, 64)
    x[0], x[1], x[2, 40], x[3, 3] = 0, 1e-42, np.nan, -np.inf
    y = baton.compile(dense(weight)).run({"x": x})["out0"]
    assert not y[0].any() and np.abs(y[1]).max() < 1e-30 and not np.isfinite(y[2:4]).any()
    assert_rows_close(y[4], values @ x[4])


@pytest.mark.skipif(
    not all(map(shutil.which, ["aarch64-linux-gnu-gcc", "qemu-aarch64"])), reason="needs an AArch64 compiler and QEMU"
)
@pytest.mark.parametrize("bits", [5, 8])
def test_blocks_run_on_aarch64(bits, tmp_path):
    (weight, values), x = quantized(21, 80, bits), on_the_grid(9, 80)
    machine, compiler = "llvm -mtriple=aarch64-linux-gnu -mcpu=neoverse-n1", "aarch64-linux-gnu-gcc"
    baton.export_shared_library(dense(weight, 9), tmp_path / "net.so", target=machine, cross_compiler=compiler)
    program = """
        #include <stdio.h>
        #include "net.h"
        static float x[MODEL_INPUT_0_COUNT], y[MODEL_OUTPUT_0_COUNT];
        int main(void) { return !fread(x, sizeof x, 1, stdin) || model_run(x, y) || !fwrite(y, sizeof y, 1, stdout); }
    """
    printed = run_c(
        tmp_path, program, ["net.so"], x.tobytes(), compiler, ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"]
    )
    assert_rows_close(np.frombuffer(printed, "float32").reshape(9, 21), x @ values.T)


@pytest.mark.parametrize(("dtype", "size"), [("int8", 1), (ml_dtypes.bfloat16, 2), ("float16", 2), ("float32", 4)])
def test_float32_weights_take_the_narrowest_type_that_holds_them(dtype, size, tmp_path):
    values = (30 * RNG.standard_normal((531, 531))).astype(dtype).astype("float32")
    model = baton.compile(dense(ir.const(values)), exact=True)
    assert size <= stored_bytes(model, tmp_path) / values.size < size * 1.4
    wide = values.copy()
    wide[-1, -1] = np.pi  # Its last column of results differs, and no other by as much as a bit.
    reference = baton.compile(dense(ir.const(wide)), exact=True)
    for rows in (1, 12, 13, 70):
        inputs = {"x": RNG.standard_normal((rows, 531), np.float32)}
        np.testing.assert_array_equal(model.run(inputs)["out0"][:, :-1], reference.run(inputs)["out0"][:, :-1])


def test_float32_weights_stay_for_many_rows(tmp_path):
    values = RNG.integers(-9, 9, (256, 256)).astype("float32")
    assert stored_bytes(baton.compile(dense(ir.const(values), 512), exact=True), tmp_path) > values.nbytes


@pytest.mark.parametrize(
    "nodes",
    [
        "w = DequantizeLinear<axis=1>(q, s) y = MatMul(x, w)",
        "c = Cast<to=1>(q) w = Mul(c, s) y = MatMul(x, w)",
        "c = Cast<to=1>(q) p = MatMul(x, c) y = Mul(p, s)",
    ],
)
def test_dequantized_int8_weights_stay_bytes(nodes, tmp_path):
    weights = {"q": RNG.integers(-128, 128, (500, 512), np.int8), "s": RNG.random(512, np.float32)}
    inputs = {"x": RNG.standard_normal((30, 500), np.float32)}
    model = onnx_model(nodes, inputs, ["y"], weights)
    compiled = baton.compile(model)
    assert stored_bytes(compiled, tmp_path) < 1.2 * weights["q"].size
    assert_close(compiled.run(inputs)["y"], run_onnxruntime(model, inputs)["y"])


@pytest.mark.parametrize("machine", ["llvm", "c"])
@pytest.mark.parametrize(("kind", "size"), [("float32", 4), ("float16", 2), ("blocks", 0.7)])
def test_a_tied_table_is_stored_once(machine, kind, size):
    if kind == "blocks":
        table, values = quantized(1001, 64, 4 if machine == "c" else 5, rounds_data=False)
    else:
        table = ir.const(values := RNG.standard_normal((1001, 64)).astype(kind))
    ids = ir.var("ids", shape=(2, 3), dtype="int64")
    module = ir.IRModule.from_expr(Dense()(Take(0, mode="fast")(table, ids), table))
    assert weight_bytes(module, machine) < 1.1 * size * values.size
    model, rows = baton.compile(module, machine), np.int64([[0, 1000, -2], [64, 31, 32]])
    dtype = table.tensor_type.dtype
    assert_close(model.run({"ids": rows})["out0"], (np.float64(values[rows]) @ values.T).astype(dtype))
    with pytest.raises(baton.BatonError, match="1001"):
        model.run({"ids": rows + 1})


@pytest.mark.parametrize("machine", ["llvm", "c"])
@pytest.mark.parametrize(
    "nodes",
    [
        "w = DequantizeLinear(q, s, z) x = Gather(w, i) t = Transpose(w) y = MatMul(x, t)",
        "t = Transpose(q) c = Gather<axis=1>(t, i) x = Transpose(c) y = MatMulInteger(x, t, , z)",
    ],
)
def test_a_table_of_bytes_is_stored_once(nodes, machine):
    weights = {"q": RNG.integers(0, 256, (1001, 62), np.uint8), "s": np.float32(0.5), "z": np.uint8(120)}
    module = baton.load(model := onnx_model(nodes, inputs := {"i": np.int64([1000, 0, -77])}, ["y"], weights, 21))
    assert weight_bytes(module, machine) < 1.5 * weights["q"].size
    actual = baton.compile(module, machine).run(inputs)["y"]
    assert_close(actual, ReferenceEvaluator(model).run(None, inputs)[0])


def test_projections_of_one_input_are_one_product():
    x, (a, left), (b, right) = ir.var("x", shape=(5, 64)), quantized(16, 64), quantized(48, 64, zero_points="whole")
    module = ir.IRModule.from_expr(
        ir.Tuple([reshape(Dense()(x, w), (5, w.tensor_type.shape[0] // 8, 8)) for w in (a, b)])
    )
    assert len(algorithms(module)) == 1
    data = on_the_grid(5, 64)
    for actual, values in zip(baton.compile(module).run({"x": data}).values(), (left, right), strict=True):
        assert_rows_close(actual.reshape(5, -1), data @ values.T)


def test_a_core_without_spare_ports_widens_chunks(monkeypatch):
    monkeypatch.setattr(target.Target, "core", replace(target.host().core, add_ports=0))
    values, x = RNG.standard_normal((70, 531)).astype("float16"), RNG.standard_normal((45, 531), np.float32)
    model = baton.compile(dense(ir.const(values).astype("float32"), 45), exact=True)
    assert_rows_close(model.run({"x": x})["out0"], x @ np.float64(values).T)


@pytest.mark.parametrize(
    ("nodes", "data", "stored"),
    [("y = MatMulInteger(x, w)", "uint8", "int8"), ("t = Transpose(w) y = MatMul(x, t)", "float16", "float16")],
)
def test_compiling_makes_no_wide_copy_of_narrow_weights(nodes, data, stored):
    weight, x = RNG.integers(-9, 9, (2048, 2048)).astype(stored), np.ones((1, 2048), data)
    module = baton.load(model := onnx_model(nodes, {"x": x}, ["y"], {"w": weight}))
    tracemalloc.start()
    try:
        optimize(module["main"], Options(target.host()))
        assert tracemalloc.get_traced_memory()[1] < 4 * weight.size
    finally:
        tracemalloc.stop()
    assert_close(baton.compile(module).run({"x": x})["y"], run_onnxruntime(model, {"x": x})["y"])

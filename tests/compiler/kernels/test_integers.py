"""The integer templates against 64-bit NumPy, bit for bit, on data that fills its type."""

import itertools
import shutil
import subprocess
import zlib

import numpy as np
import pytest
from compiler.kernels.layers import operators

import baton
from baton import ir
from baton.base import dims, dtypes, target
from baton.compiler.driver import build
from baton.compiler.options import Options
from baton.ops.convolution import CONVOLUTIONS
from baton.ops.matmul import matmul
from baton.ops.shape import Reshape
from baton.ops.slicing import concatenate
from baton.relay.backend.listing import listing

MACHINES = {
    "sse2": "llvm -mcpu=x86-64",
    "avx": "llvm -mcpu=sandybridge",
    "avx2": "llvm -mcpu=haswell",
    "avx512": "llvm -mcpu=skylake-avx512",
    "vnni": "llvm -mcpu=cascadelake",
}
IS_X86 = target.host().arch == "x86_64"
RUNNABLE = {name: text for name, text in MACHINES.items() if IS_X86 and not target.incompatibility(target.parse(text))}
AVX2 = RUNNABLE.get("avx2", "llvm")
MATMUL, CONV, WINOGRAD = "baton.direct_matmul_dot", "baton.direct_conv_dot", "baton.integer_winograd_conv_dot"
DEPTHWISE = "baton.depthwise_conv"


class Graph:
    """Collects products, and what NumPy makes of each."""

    def __init__(self, seed):
        self.rng, self.inputs, self.results, self.expected = (
            np.random.default_rng(zlib.crc32(seed.encode())),
            {},
            [],
            [],
        )

    def draw(self, dtype, shape, limits=None):
        """Half of the values are at an end of the range, where `pmaddubsw` would saturate."""
        low, high = limits or (dtypes.lowest(dtype), dtypes.highest(dtype))
        values = self.rng.integers(low, high + 1, shape)
        return np.where(self.rng.random(shape) < 0.5, values, self.rng.choice([low, high], shape)).astype(dtype)

    def tensor(self, value, constant, shape=None):
        if constant:
            return ir.const(value)
        self.inputs[name := f"x{len(self.inputs)}"] = value
        return ir.var(name, shape=shape or value.shape, dtype=value.dtype.name)

    def operand(self, dtype, shape, zero_shape=None, constant=False, limits=None, declared=None):
        value = self.draw(dtype, shape, limits)
        expr = self.tensor(value, constant, declared)
        if zero_shape is None:
            return expr, value.astype(np.int64)
        zero = self.draw(dtype, zero_shape)
        return expr.astype("int32") - self.tensor(zero, constant).astype("int32"), value.astype(np.int64) - zero

    def matmul(self, left, right):
        self.results.append(matmul(left[0], right[0], "int32"))
        self.expected.append(left[1] @ right[1])

    def conv(self, left, right, strides=1, padding=0, dilation=1, groups=1):
        """Channels first, with weights laid out [outputs, inputs, *window]."""
        (x, w), rank = (left[1], right[1]), left[1].ndim - 2
        attrs = CONVOLUTIONS[rank](strides, padding, dilation, groups, out_dtype="int32")
        x = np.pad(x, [(0, 0), (0, 0), *zip(attrs.padding[:rank], attrs.padding[rank:], strict=True)])
        spans = [(size - 1) * step + 1 for size, step in zip(w.shape[2:], attrs.dilation, strict=True)]
        seen = np.lib.stride_tricks.sliding_window_view(x, spans, range(2, rank + 2))
        seen = seen[(..., *(slice(None, None, step) for step in (*attrs.strides, *attrs.dilation)))]
        axes = [1, *range(-rank, 0)]
        parts = zip(np.split(seen, groups, 1), np.split(w, groups), strict=True)
        self.expected.append(np.moveaxis(np.concatenate([np.tensordot(*p, (axes, axes)) for p in parts], -1), -1, 1))
        self.results.append(attrs(left[0], right[0]))

    @property
    def module(self):
        return ir.IRModule.from_expr(ir.Tuple(self.results))

    def check(self, machine, *templates):
        assert {*templates} <= {*operators(self.module, target.parse(machine))}
        outputs = baton.compile(self.module, machine, threads=2).run(self.inputs)
        for actual, expected in zip(outputs.values(), self.expected, strict=True):
            assert actual.dtype == np.int32
            np.testing.assert_array_equal(actual, expected)


def one_of_each():
    g = Graph("each")
    g.matmul(g.operand("uint8", (5, 531), ()), g.operand("int8", (531, 21), constant=True))
    small = g.draw("int8", (37, 9), (-64, 64))  # Safe for `pmaddubsw`, but for three outliers.
    small[2:4, 0], small[34:, 8], small[10:12, 5] = -128, 127, (64, 65)
    g.matmul(g.operand("int8", (8, 37)), (ir.const(small), small.astype(np.int64)))
    g.conv(g.operand("int8", (1, 3, 7, 7), ()), g.operand("int8", (5, 3, 2, 3), None, True, (-64, 64)), 2, 1)
    g.conv(g.operand("uint8", (1, 5, 4, 4), ()), g.operand("uint8", (5, 1, 3, 3), (), True), 1, 1, 1, 5)
    return g


@pytest.mark.parametrize("machine", RUNNABLE or ["host"])
def test_each_instruction_set_is_exact(machine):
    one_of_each().check(RUNNABLE.get(machine, "llvm"), MATMUL, CONV, DEPTHWISE)


@pytest.mark.skipif(
    not all(map(shutil.which, ["aarch64-linux-gnu-gcc", "qemu-aarch64"])), reason="needs an AArch64 compiler and QEMU"
)
@pytest.mark.parametrize(
    ("cpu", "emulated"), [("cortex-a72", "cortex-a72"), ("neoverse-n1", "neoverse-n1"), ("neoverse-v1", "max")]
)
def test_aarch64_is_exact_with_each_dot_product(cpu, emulated, tmp_path):
    g, compiler = one_of_each(), "aarch64-linux-gnu-gcc"
    g.conv(g.operand("uint8", (1, 64, 12, 12), ()), g.operand("int8", (64, 64, 3, 3), constant=True), 1, 1)
    module = ir.IRModule.from_expr(concatenate([Reshape((-1,))(result) for result in g.results], 0))
    machine = f"llvm -mtriple=aarch64-linux-gnu -mcpu={cpu}"
    baton.export_shared_library(module, tmp_path / "model.so", machine, cross_compiler=compiler)
    inputs = [g.inputs[param.name_hint] for param in module["main"].params]
    arguments = (f"(void *)(unsigned char[]){{{', '.join(map(str, x.tobytes()))}}}" for x in inputs)
    (tmp_path / "main.c").write_text(f"""
        #include <stdio.h>
        #include "model.h"
        static int32_t y[MODEL_OUTPUT_0_COUNT];
        int main(void) {{ return model_run({", ".join(arguments)}, y) || !fwrite(y, sizeof y, 1, stdout); }}
    """)
    subprocess.run([compiler, "main.c", "model.so", "-Wl,-rpath,$ORIGIN"], cwd=tmp_path, check=True)
    printed = subprocess.check_output(
        ["qemu-aarch64", "-cpu", emulated, "-L", "/usr/aarch64-linux-gnu", tmp_path / "a.out"]
    )
    np.testing.assert_array_equal(np.frombuffer(printed, "int32"), np.concatenate(g.expected, None))


def test_empty_products():
    g = Graph("empty")
    for rows, depth, columns in (0, 3, 5), (3, 0, 5), (3, 5, 0):
        g.matmul(g.operand("uint8", (rows, depth), ()), g.operand("int8", (depth, columns), ()))
    g.check("llvm")


@pytest.mark.parametrize(("left", "right"), list(itertools.product(("uint8", "int8"), repeat=2)))
def test_any_signs_and_zero_points(left, right):
    g = Graph(left + right)
    g.matmul(g.operand(left, (2, 3, 13), (3, 1)), g.operand(right, (2, 13, 7), (7,), constant=left == right))
    weight = g.operand(right, (6, 3, 2, 2), (6, 1, 1, 1), constant=left != right)
    g.conv(g.operand(left, (1, 6, 3, 4), ()), weight, (1, 2), (1, 0, 2, 1), (2, 1), 2)
    g.check("llvm" if right == "uint8" else AVX2, MATMUL, CONV)


def test_signals_volumes_and_multipliers():
    g = Graph("ranks")
    g.conv(g.operand("uint8", (2, 4, 9), ()), g.operand("int8", (3, 4, 3), constant=True), 2, (2, 1))
    g.conv(g.operand("int8", (1, 5, 3, 3, 2), ()), g.operand("int8", (2, 5, 2, 2, 2), constant=True), 1, 1)
    g.conv(g.operand("int8", (1, 3, 5), ()), g.operand("uint8", (6, 1, 2), (6, 1, 1)), 1, 1, 1, 3)
    g.check("llvm", CONV, DEPTHWISE)


def test_symbolic_sizes():
    g, (m, k, n) = Graph("symbolic"), map(dims.Symbol, "mkn")
    g.matmul(g.operand("uint8", (9, 11), (), declared=(m, k)), g.operand("uint8", (11, 5), (), declared=(k, n)))
    image = g.operand("uint8", (1, 32, 9, 11), (), declared=(1, 32, m, k))
    g.conv(image, g.operand("int8", (48, 32, 3, 3), constant=True), 1, 1)
    g.check(AVX2, MATMUL, *[WINOGRAD] * IS_X86)


@pytest.mark.skipif(not IS_X86, reason="a direct convolution is quicker with sdot")
@pytest.mark.parametrize(("inputs", "template"), [(114, WINOGRAD), (116, CONV)])
def test_winograd_is_exact_up_to_its_limit_and_not_used_beyond(inputs, template):
    g = Graph("winograd")
    x, w = g.draw("uint8", (1, inputs, 29, 30)), g.draw("int8", (34, inputs, 3, 3))
    x[..., :6, :6], w[0], w[1] = 255, -128, 127  # The largest sums of either sign.
    g.conv((g.tensor(x, False), x.astype(np.int64)), (ir.const(w), w.astype(np.int64)), 1, (1, 0, 1, 2))
    g.check("llvm", template)


@pytest.mark.parametrize(
    ("machine", "used", "unused"),
    [
        ("-mtriple=x86_64-linux-gnu -mcpu=alderlake", "{vex}\tvpdpbusd", "zmm"),
        ("-mtriple=x86_64-linux-gnu -mcpu=haswell", "vpmaddwd", "vpmaddubsw"),
        ("-mtriple=aarch64-linux-gnu -mattr=+dotprod", "sdot", "smull"),
        ("-mtriple=aarch64-linux-gnu -mcpu=cortex-a72", "smull", "sdot"),
        ("-mtriple=aarch64-linux-gnu -mcpu=neoverse-v1", "smmla", "sdot"),
    ],
)
def test_uses_the_instructions_of_the_target(machine, used, unused):
    g = Graph("instructions")
    g.matmul(g.operand("uint8", (2, 8)), g.operand("int8", (8, 8), constant=True))
    text = listing(g.module, Options(target.parse(f"llvm {machine}")), "asm")
    assert used in text
    assert unused not in text


def test_a_dot_product_builds_on_its_vectors_and_nothing_builds_on_it():
    def features(flags):
        return {*target.parse(f"llvm -mtriple=x86_64-linux-gnu {flags}").features}

    assert features("-mattr=+avxvnni") == features("-mattr=+avx2") | {"avxvnni"}
    assert features("-mattr=+avx512vnni") == features("-mcpu=cascadelake") - {"popcnt", "bmi", "bmi2", "lzcnt"}
    assert features("-mcpu=cascadelake -mattr=-avx512f") == features("-mcpu=haswell")
    assert features("-mcpu=cascadelake -mattr=-avx512vnni") == features("-mcpu=skylake-avx512")


def test_only_integer_products_ask_for_dot_products():
    machine, x = target.parse("llvm -mtriple=x86_64-linux-gnu -mcpu=cascadelake"), ir.var("x", shape=(1, 1))
    assert "avx512vnni" not in build(ir.IRModule.from_expr(x + x), Options(machine)).target.features
    product = matmul(x.astype("int8"), x.astype("int8"), "int32")
    assert "avx512vnni" in build(ir.IRModule.from_expr(product), Options(machine)).target.features

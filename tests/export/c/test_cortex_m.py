"""The kernels for the DSP extension and Helium: in plain C under the sanitizers, and on emulated cores."""

import numpy as np
import pytest
from export.c.building import STRICT, build, call, on_the_board, run, tool
from hypothesis import given, settings
from hypothesis import strategies as st

import baton
from baton import ir, relay
from baton.base import dtypes, target
from baton.base.errors import BatonError
from baton.compiler.options import Options
from baton.compiler.passes.high_products import Shrink, shrink
from baton.compiler.pipeline import optimize
from baton.ops import interpreter
from baton.ops.qnn.rounding import ROUNDINGS, Rescale, rescale

CORES = {"cortex-m4": "smlad", "cortex-m55": "vmladav"}
RAW_BYTES = """
    #include "board.h"
    #include "model.h"
    int main(void) {
        static int8_t x[MODEL_INPUT_0_BYTES + 1], y[MODEL_OUTPUT_0_BYTES + 1]; /* Neither need be aligned. */
        static model_arena arena;
        if (!board_read(x + 1, MODEL_INPUT_0_BYTES) || model_run(x + 1, y + 1, &arena)) return 1;
        board_write(y + 1, MODEL_OUTPUT_0_BYTES);
    }\n"""


class Layers:
    """Quantized layers that all read one input, and whose results make one output."""

    def __init__(self, seed, size=1500):
        self.rng, self.results = np.random.default_rng(seed), []
        self.x = relay.var("x", shape=(size,), dtype="int8")
        self.inputs = {"x": self.rng.integers(-128, 128, size).astype("int8")}

    def data(self, *shape, dtype="int8"):
        part = relay.reshape(relay.strided_slice(self.x, [0], [int(np.prod(shape))]), shape)
        return relay.annotation.stop_fusion(part.astype(dtype))

    def weight(self, *shape):
        return relay.const(self.rng.integers(-128, 128, shape), "int8")

    def requantized(self, sums, depth, zero_point=3, rounding="TFLITE", dtype="int8"):
        channels = int(sums.tensor_type.shape[-1])
        ratio = relay.const(self.rng.uniform(0.5, 1.5, channels) / (80 * depth**0.5), "float64")
        bias = relay.const(self.rng.integers(-3000, 3000, channels), "int32")
        return rescale(sums + bias, ratio, relay.const(zero_point), rounding, dtype)

    def conv(self, x, window, outputs, groups=1, padding=0, rounding="TFLITE", **attributes):
        letters, inputs = "DHW"[-len(window) :], int(x.tensor_type.shape[-1]) // groups
        layouts = {"data_layout": f"N{letters}C", "kernel_layout": f"{letters}IO", "out_dtype": "int32"}
        sums = getattr(relay.nn, f"conv{len(window)}d")(
            x.astype("int32") - 5,
            self.weight(*window, inputs, outputs).astype("int32"),
            groups=groups,
            padding=padding,
            **layouts,
            **attributes,
        )
        return self.requantized(sums, np.prod(window) * inputs, rounding=rounding)

    def dense(self, x, outputs, **requantization):
        depth = int(x.tensor_type.shape[-1])
        return self.requantized(
            relay.nn.dense(x, self.weight(outputs, depth), out_dtype="int32"), depth, **requantization
        )

    def module(self, *results):
        flat = [relay.annotation.stop_fusion(relay.reshape(y.astype("int8"), (-1,))) for y in results]
        return ir.IRModule.from_expr(relay.concatenate(flat, 0))


def residual(a, b):
    first, second = (
        rescale(x.astype("int32") * 2**20, relay.const(ratio, "float64"), relay.const(0), "TFLITE", "int32")
        for x, ratio in ((a, 0.5), (b, 0.31))
    )
    return rescale(first + second, relay.const(1.3 / 2**20, "float64"), relay.const(-7), "TFLITE", "int8")


def every_kind():
    n = Layers(0)
    image, ragged = n.data(1, 7, 5, 16), n.data(2, 6, 7, 3)
    wide = n.conv(n.data(1, 5, 5, 1), (1, 1), 16)
    steps = n.conv(n.data(1, 2, 2, 4), (1, 1), 4).astype("int32")
    return n.inputs, n.module(
        relay.where(steps < 0, relay.right_shift(steps, relay.const(2)), steps),
        n.conv(n.data(1, 40, 4), (19,), 4, groups=4, padding=9),
        residual(wide, n.conv(n.data(1, 5, 5, 16), (3, 3), 16, padding=1)),  # In place, with a short last tile.
        n.conv(ragged, (3, 3), 7, padding=(0, 0, 1, 1), strides=2, rounding="UPWARD"),
        n.conv(image, (2, 3), 12, groups=2, padding=3, dilation=2),
        n.conv(relay.transpose(n.data(1, 3, 4, 6), (0, 2, 3, 1)), (1, 2), 5),
        n.conv(n.data(1, 4, 4, 8, dtype="uint8"), (2, 2), 4, padding=1),
        relay.clip(n.conv(image, (3, 3), 16, groups=16, padding=1), -20, 90),
        n.conv(n.data(2, 9, 8, 4), (3, 2), 4, groups=4, padding=(0, 0, 1, 1), strides=2),
        n.conv(n.data(1, 30, 1, 3), (5, 1), 6, groups=3, padding=(4, 0), dilation=(2, 1)),
        n.conv(n.data(1, 14, 24, 4), (3, 3), 4, groups=4, padding=(16, 1)),  # In strips, some of nothing but padding.
        n.dense(n.data(1, 150), 10, rounding="TONEAREST", dtype="uint8"),
        n.dense(n.data(3, 32), 6, rounding="TOEVEN", zero_point=-128),
        relay.nn.max_pool2d(image, 2, 2, layout="NHWC"),
        rescale(n.data(37).astype("int32") - 9, relay.const(1.7, "float64"), relay.const(4), "TFLITE", "int8"),
    )


@pytest.fixture(scope="module", params=CORES)
def exported(request, tmp_path_factory):
    (inputs, module), folder = every_kind(), tmp_path_factory.mktemp(request.param)
    description = baton.export_c(module, folder, target=f"c -mcpu={request.param}", with_main=True)
    [expected] = interpreter.run(module, inputs).values()
    return request.param, folder, description, inputs, expected


def test_every_product_gets_the_cores_kernels(exported):
    core, _, description, *_ = exported
    operators = [name for step in description["steps"] for name in step["operators"]]
    assert not [name for name in operators if name.startswith("baton.scalar") or name == "baton.rescale"]
    assert {f"baton.{name}_{CORES[core]}" for name in ("patches_conv", "patches_matmul", "planes_conv")} <= {*operators}


def test_the_same_file_builds_here_and_gives_the_reference_bits(exported):
    _, folder, description, inputs, expected = exported
    np.testing.assert_array_equal(run(build(folder), description, inputs)["out0"], expected)


def test_the_instructions_give_the_reference_bits(exported):
    core, folder, _, inputs, expected = exported
    (folder / "raw.c").write_text(RAW_BYTES)
    actual = on_the_board(folder, inputs["x"].tobytes(), f"APP={folder}/raw.c", f"CORE={core}")
    np.testing.assert_array_equal(np.frombuffer(actual, "int8"), expected)


def test_clang_takes_the_intrinsics(exported):
    core, folder, *_ = exported
    flags = "--target=arm-none-eabi", f"-mcpu={core}", "-mfloat-abi=hard", "-ffreestanding", "-O1", "-S", "-o", "-"
    instruction = {"cortex-m4": b"\tsmlad\t", "cortex-m55": b"\tvmlava.s8\t"}[core]
    assert instruction in call(tool("clang"), *STRICT, *flags, "model.c", cwd=folder).stdout


@pytest.mark.parametrize("core", CORES)
def test_the_packed_weights_stand_for_the_plain_ones(core):
    inputs, module = every_kind()
    planned = optimize(ir.infer_types(module)["main"], Options(target.parse(f"c -mcpu={core}")))
    np.testing.assert_equal(interpreter.run(ir.IRModule({"main": planned}), inputs), interpreter.run(module, inputs))


@settings(max_examples=150)
@given(
    st.sampled_from(ROUNDINGS),
    st.sampled_from(["int8", "uint8", "int16", "int32"]),
    st.lists(
        st.tuples(st.sampled_from([0, 2**30, 3 << 29, 1518500249, 2**31 - 1]), st.integers(-31, 4)),
        min_size=1,
        max_size=2,
    ),
    st.sampled_from([0, -128, 77]),
    st.booleans(),
)
def test_shrinking_keeps_every_bit(rounding, dtype, scales, zero_point, is_narrow):
    source = "int16" if is_narrow else "int32"
    near_powers = np.outer([-3, -1, 1, 3], 2 ** np.arange(32)).reshape(-1, 1) + np.arange(-2, 3)
    values = near_powers.clip(dtypes.lowest(source), dtypes.highest(source)).astype(source).reshape(-1, 1)
    parameters = (relay.const(np.array(each), "int32") for each in (*zip(*scales, strict=True), zero_point))
    before = Rescale(dtype, rounding)(relay.var("x", shape=values.shape, dtype=source).astype("int32"), *parameters)
    if (after := shrink.function(before)) is not None:
        assert isinstance(after.attrs, Shrink)
        np.testing.assert_equal(*(interpreter.run(ir.IRModule.from_expr(y), {"x": values}) for y in (after, before)))


@pytest.mark.parametrize(
    ("flags", "features"),
    [
        ("-mcpu=cortex-m7", ("dsp",)),
        ("-keys=arm_cpu,cpu -mcpu=cortex-m85 -model=any", ("dsp", "mve")),
        ("-mcpu=cortex-m55+nomve", ("dsp",)),
        ("-mcpu=cortex-m55+nomve.fp", ("dsp", "mve")),
        ("-mcpu=cortex-m55 -mattr=-dsp", ()),
        ("-mcpu=cortex-m33+nodsp", ()),
        ("-mattr=+mve", ("dsp", "mve")),
        ("-mcpu=cortex-m0plus", ()),
        ("-mcpu=esp32", ()),
    ],
)
def test_a_cores_name_gives_its_features(flags, features):
    assert target.parse(f"c {flags}").features == features


def test_export_c_refuses_another_kind_of_target(tmp_path):
    with pytest.raises(BatonError, match="takes the target 'c'"):
        baton.export_c(ir.IRModule.from_expr(relay.var("x", shape=(1,))), tmp_path, target="llvm")

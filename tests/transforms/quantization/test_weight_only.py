"""`weights=4` and 8, and tables that are tied to a product."""

import numpy as np
import onnx
import pytest
from support import onnx_model, run_onnxruntime
from transforms.quantization.networks import calls, convolutional, error, texts, textual

import baton
from baton import ir, relay
from baton.export.onnx import to_onnx
from baton.ops import interpreter
from baton.ops.quantized_blocks import DequantizeBlocks
from baton.transforms.quantization.block_rounding import round_blocks

UINT8 = onnx.TensorProto.UINT8


def tied(width=72, dtype="float32"):
    """The output layer is the table, and a constant scales its result."""
    rng = np.random.default_rng(0)
    weights = {"table": rng.standard_normal((400, width)), "w": rng.standard_normal((width, width)) / 8, "half": 0.5}
    nodes = """
        [embed] a = Gather (table, ids)  [mix] b = MatMul (a, w)  c = Tanh (b)
        t = Transpose (table)  [head] d = MatMul (c, t)  logits = Mul (d, half)
    """
    weights = {name: np.asarray(array, dtype) for name, array in weights.items()}
    return onnx_model(nodes, {"ids": ("int64", ["batch", "length"])}, ["logits"], weights)


def restored(matrix, bits):
    middle = np.array(2 ** (bits - 1), np.uint8)
    return DequantizeBlocks(bits, matrix.shape[1]).reference(*round_blocks(matrix, bits), middle)


@pytest.mark.parametrize(
    ("bits", "width", "dtype", "most"), [(4, 72, "float32", 0.17), (8, 64, "float32", 0.015), (4, 64, "float16", 0.17)]
)
def test_onnxruntime_and_baton_run_the_same_small_model(bits, width, dtype, most):
    model, [inputs] = tied(width, dtype), texts(1)
    small = baton.quantize(model, weights=bits)
    saved, own = to_onnx(small), baton.compile(small).run(inputs)["logits"]
    assert error(own, run_onnxruntime(model, inputs)["logits"]) < most and own.dtype == dtype
    assert error(run_onnxruntime(saved, inputs)["logits"], own) < 0.02
    assert [node.op_type for node in saved.graph.node if node.domain] == ["GatherBlockQuantized", *["MatMulNBits"] * 2]
    assert [tensor.dims[0] for tensor in saved.graph.initializer if tensor.data_type == UINT8] == [400, width]


def test_a_tied_table_has_4_bits_only_if_there_are_enough_samples():
    for samples, bits in ((None, 8), (texts(2), 8), (texts(32), 4)):
        matrices = calls(baton.quantize(tied(), samples, weights=4)["main"], "baton.dequantize_blocks")
        assert [matrix.attrs.bits for matrix in matrices] == [bits, 4]


def test_a_table_stays_float_with_the_layer_that_it_is_tied_to():
    report = baton.quantize_and_report(tied(), weights=4, keep_float=["head"])
    assert [layer.reason for layer in report.layers] == ["it is tied to head", "", "it was asked to"]


@pytest.mark.parametrize("norm", ["LayerNormalization (a, gains)", "Mul (gains, a)"])
@pytest.mark.parametrize(("largest_gain", "levels"), [(2, 32), (20, 256)])
def test_a_tied_table_has_5_bits_if_the_logits_can_stand_it(norm, largest_gain, levels):
    table = np.random.default_rng(0).standard_normal((400, 64), np.float32) / 4
    weights = {"table": table, "gains": np.float32([largest_gain, *[1] * 63])}
    nodes = f"a = Gather (table, ids) b = {norm} c = Identity (b) t = Transpose (table) logits = MatMul (c, t)"
    model, [inputs] = onnx_model(nodes, {"ids": ("int64", ["batch", "length"])}, ["logits"], weights), texts(1)
    small = baton.quantize(model, weights=4)
    [matrix] = calls(small["main"], "baton.dequantize_blocks")
    assert np.ptp(matrix.args[0].value) == levels - 1
    expected = run_onnxruntime(model, inputs)["logits"]
    for actual in (run_onnxruntime(to_onnx(small), inputs), baton.compile(small).run(inputs)):
        assert error(actual["logits"], expected) < 1.5 / levels + 0.02


def test_int8_stores_a_tied_table_once():
    model, [inputs] = tied(), texts(1, seed=5)
    small = baton.quantize(model, texts(32), tolerance=float("inf"))
    saved, expected = to_onnx(small), run_onnxruntime(model, inputs)["logits"]
    assert sum(np.prod(tensor.dims) == 400 * 72 for tensor in saved.graph.initializer) == 1
    for actual in (run_onnxruntime(saved, inputs), baton.compile(small).run(inputs)):
        assert error(actual["logits"], expected) < 0.03


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("size", [1e-30, 1e-6, 1, 1e30])
def test_every_block_is_within_its_steps_at_any_size(bits, size):
    matrix = (np.random.default_rng(0).standard_t(4, (50, 64)) * size).astype("float32")
    matrix[3], matrix[4, :32] = 0, 0
    peaks = np.abs(matrix).reshape(50, 2, 32).max(axis=2).repeat(32, axis=1)
    assert (np.abs(restored(matrix, bits) - matrix) <= 2.5 * peaks / 2 ** (bits - 1)).all()


def test_with_samples_correlated_inputs_make_up_for_the_error():
    rng = np.random.default_rng(0)
    weight, basis = rng.standard_normal((70, 40), "float32"), rng.standard_normal((8, 70), "float32")
    model = onnx_model("y = MatMul (x, w)", {"x": ("float32", ["rows", 70])}, ["y"], {"w": weight})
    x, *samples = rng.standard_normal((9, 50, 8), "float32") @ basis
    modules = (baton.quantize(model, each, weights=4) for each in (None, samples))
    blind, informed = (error(interpreter.run(module, {"x": x})["y"], x @ weight) for module in modules)
    assert informed < blind / 2


def test_a_tolerance_is_met_by_leaving_layers_in_float():
    report = baton.quantize_and_report(textual(), texts(32), weights=4, tolerance=0.1)
    assert [layer.reason for layer in report.layers] == ["", "in 4 bits, the goal is missed"]
    assert 0 < report.error <= 0.1 and "4-bit" in str(report)


def test_what_has_no_blocks_is_left_and_explained():
    with pytest.warns(UserWarning, match="a convolution is quantized only .*; its rows are shorter than a block"):
        baton.quantize(convolutional(), weights=8)
    with pytest.warns(UserWarning, match="it was quantized already"):
        assert len(calls(baton.quantize(baton.quantize(tied(), weights=4), weights=8)["main"], "nn.dense")) == 2


def test_any_matrix_of_blocks_is_written_in_plain_operators():
    rng = np.random.default_rng(0)
    operands = rng.integers(0, 256, (3, 2, 4), "uint8"), rng.random((3, 2), "float32"), rng.random((3, 2), "float32")
    x, blocks = relay.var("x", shape=(3, 30)), DequantizeBlocks(2, 30)
    saved = to_onnx(ir.IRModule.from_expr(x + blocks(*map(ir.Constant, operands))))
    [actual] = run_onnxruntime(saved, {"x": np.zeros((3, 30), "float32")}).values()
    np.testing.assert_allclose(actual, blocks.reference(*operands), rtol=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "int8 needs samples"),
        ({"weights": 3}, "weights must be 4 or 8, not 3"),
        ({"weights": 4, "tolerance": 0.1}, "needs samples"),
        ({"weights": 4, "backend": "onnxruntime"}, "a back end declares its own arithmetic"),
    ],
)
def test_a_mistake_is_explained(options, message):
    with pytest.raises(baton.BatonError, match=message):
        baton.quantize(tied(), **options)


def test_the_command_needs_no_data(command_line, tmp_path):
    onnx.save(tied(), tmp_path / "model.onnx")
    status, output, _ = command_line("quantize model.onnx --weights 4 --output small.baton --report page.html")
    assert status == 0 and "3 of 3 layers" in output and "for want of samples" in output
    [inputs] = texts(1)
    actual = baton.load_compiled(tmp_path / "small.baton").run(inputs)
    assert error(actual["logits"], run_onnxruntime(tied(), inputs)["logits"]) < 0.17
    assert command_line("quantize model.onnx")[0] == 2

"""From a float model to a device that gets integers: the example's, and others that take less."""

import math
import runpy

import numpy as np
import pytest
from compiler.passes.graphs import operators
from support import ROOT, run_onnxruntime
from transforms.offload.partitions import Toy, contents, subgraphs
from transforms.quantization.networks import constant, convolutional, error, images, interpreted_error, named

import baton
from baton import ir, relay
from baton.export.onnx import to_onnx
from baton.ops import interpreter
from baton.relay.dataflow_pattern import is_constant, is_op, wildcard

Example = runpy.run_path(ROOT / "examples/int8_backend.py")["Int8Accelerator"]
LAYER = ["qnn.conv2d", "nn.bias_add", "qnn.requantize"]
DENSE = ["qnn.dense", *LAYER[1:]]


def device(*names, patterns=(), **arithmetic):
    backend = Toy(*names, patterns=patterns)
    backend.arithmetic = baton.Arithmetic(**arithmetic)
    return backend


def crossing(parts):
    """The element types that enter and leave the subgraphs."""
    ends = (end for function in subgraphs(parts).values() for end in (*function.params, function.body))
    return {type_.dtype for end in ends for type_ in getattr(end.checked_type, "fields", [end.checked_type])}


def test_the_example_runs_a_whole_network_also_by_way_of_onnx():
    small, [inputs] = baton.quantize(convolutional(), images(16), backend=Example()), images(1, seed=2, batch=20)
    for module in (small, baton.load(to_onnx(small))):
        parts = baton.partition(module, [Example()])
        [found] = contents(parts)
        assert sorted(found) == sorted(
            [*LAYER, "nn.max_pool2d", *LAYER, "qnn.add", "qnn.avg_pool2d", "reshape", *DENSE]
        )
        assert crossing(parts) == {"int8"}
    expected = run_onnxruntime(convolutional(), inputs)["logits"]
    assert error(baton.compile(parts).run(inputs)["logits"], expected) < 0.035


def outlying():
    """One column of the tensor in the middle is 300 times the size of the rest."""
    rng, x = np.random.default_rng(0), relay.var("x", shape=(8, 16))
    sizes, y = np.where(np.arange(16), 1, 300)[:, None], x
    for name, factors in (("first", 1), ("widening", sizes), ("narrowing", 1 / sizes.T), ("last", 1)):
        with named(name):
            y = relay.nn.dense(y, relay.const(np.linalg.qr(rng.standard_normal((16, 16)))[0] * factors, "float32"))
    return baton.IRModule.from_expr(y + x), [{"x": rng.standard_normal((8, 16), np.float32)} for _ in range(16)]


def test_layers_that_miss_the_goal_in_int8_get_int16_if_there_is_that_and_else_stay_on_the_host():
    module, samples = outlying()
    report = baton.quantize_and_report(module, samples, backend=Example(), threads=1)
    assert [layer.is_int16 for layer in report.layers] == [False, False, True, False] and report.int8_share == 1
    assert "1 of them, with 25.0%, in int16" in str(report)
    expected, written = interpreter.run(module, samples[0])["out0"], to_onnx(report.module)
    assert error(run_onnxruntime(written, samples[0])["out0"], expected) < 0.035
    parts = baton.partition(baton.load(written), [Example()])
    assert contents(parts) == [[*DENSE * 4, "qnn.requantize"]]
    assert error(baton.compile(parts).run(samples[0])["out0"], expected) < 0.035

    narrow = device("nn.dense", symmetric=True)
    parts = baton.partition(baton.quantize(module, samples, backend=narrow), [narrow])
    assert (contents(parts), crossing(parts)) == ([DENSE] * 2, {"int8"})
    assert operators(parts["main"]).count("nn.dense") == 2 and interpreted_error(parts, module, samples[0]) < 0.035


def test_int16_weights_leave_room_for_any_data():
    rng, x = np.random.default_rng(0), relay.var("x", shape=(4, 300))
    module = baton.IRModule.from_expr(relay.nn.dense(x, relay.const(rng.uniform(0.5, 1, (3, 300)), "float32")))
    samples = [{"x": rng.standard_normal((4, 300), np.float32)} for _ in range(8)]
    small = baton.quantize(module, samples, backend=Example(), tolerance=0.005)
    parts = baton.partition(small, [Example()])
    assert crossing(parts) == {"int16"}
    assert (baton.compile(parts).run({"x": np.full((4, 300), 1e6, np.float32)})["out0"] > 20).all()


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_pattern_of_float_operators_gets_an_operand_from_the_host_in_bytes_too(dtype):
    rng, x = np.random.default_rng(0), relay.var("x", shape=(1, 4, 6, 6), dtype=dtype)
    y = relay.nn.conv2d(x, constant(rng, 4, 4, 3, 3).astype(dtype), padding=1)
    module = baton.IRModule.from_expr(relay.nn.relu(y + relay.sin(x)))
    pattern = is_op("nn.relu")(is_op("add")(is_op("nn.conv2d")(wildcard(), is_constant()), wildcard()))
    backend = device(patterns=[("toy.residual", pattern)])
    samples = [{"x": rng.standard_normal((1, 4, 6, 6)).astype(dtype)} for _ in range(8)]
    parts = baton.partition(baton.quantize(module, samples, backend=backend), [backend])
    assert (contents(parts), crossing(parts)) == ([[*LAYER, "qnn.add"]], {"uint8"})
    assert interpreted_error(parts, module, samples[0]) < 0.035


@pytest.mark.parametrize(("size", "is_joined"), [(1.0, True), (500.0, False)])
def test_what_follows_the_last_layers_joins_them_only_if_it_does_no_harm(size, is_joined):
    rng, x = np.random.default_rng(0), relay.var("x", shape=(8, 16))
    heads = [relay.nn.dense(x, constant(rng, 4, 16, scale=scale)) for scale in (1.0, size)]
    module, backend = baton.IRModule.from_expr(relay.concatenate(heads, 1)), device("nn.dense", "concatenate")
    samples = [{"x": rng.standard_normal((8, 16), np.float32)} for _ in range(8)]
    found = contents(baton.partition(baton.quantize(module, samples, backend=backend), [backend]))
    assert found == ([[*DENSE * 2, "qnn.concatenate"]] if is_joined else [DENSE] * 2)


def test_the_report_says_that_a_check_refused_and_a_back_end_without_an_arithmetic_is_warned_of():
    convolution = is_op("nn.conv2d")(wildcard(), is_constant())
    patterns = [("toy.conv", convolution, lambda call: call.args[1].data.shape[1] > 3)]
    report = baton.quantize_and_report(convolutional(), images(2), backend=device(patterns=patterns), threads=1)
    assert [layer.reason.removeprefix("toy does not take it: ") for layer in report.layers] == [
        "it matches the pattern toy.conv, whose check refuses it",
        "",
        "nn.dense is not among its operators",
    ]
    with pytest.warns(UserWarning, match="toy declares no integer arithmetic"):
        assert "qnn.quantize" in str(baton.quantize(convolutional(), images(2), backend=Toy(patterns=patterns)))


def test_a_module_that_is_partitioned_first_is_handed_over_in_integers_too():
    pattern = is_op("nn.bias_add")(is_op("nn.conv2d")(wildcard(), is_constant()), is_constant())
    backend = device("nn.conv2d", "nn.dense", "add", patterns=[("toy.conv", pattern)], signed=True)
    module = baton.load(convolutional())
    parts = baton.quantize(baton.partition(module, [backend], withhold="stem"), images(16), tolerance=math.inf)
    assert (contents(parts), crossing(parts)) == ([LAYER, DENSE], {"int8"})
    assert list(subgraphs(parts)) == ["toy_0", "toy_1"] and not ir.free_vars(parts["main"])
    assert interpreted_error(parts, module, next(images(1, seed=2, batch=20))) < 0.035

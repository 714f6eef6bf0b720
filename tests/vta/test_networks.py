"""Networks: packing their graphs, and offloading them."""

import subprocess
import sys

import numpy as np
import pytest
from vta_support import DEFAULT, SMALL, hardware, random

import baton
from baton import BatonError, ir, relay, vta
from baton.ops import interpreter
from baton.relay.backend.graph_executor import GraphModule
from baton.transforms.offload.partitioning.partition import explain
from baton.vta.top.graphpack import get_subgraph

RNG = np.random.default_rng(0)
IMAGES = [{"x": RNG.standard_normal((1, 3, 12, 12), np.float32)} for _ in range(4)]


def weight(*shape):
    return relay.const(
        np.random.default_rng(shape).standard_normal(shape, np.float32) / np.sqrt(np.prod(shape[1:])), "float32"
    )


def small_resnet():
    stem = relay.nn.max_pool2d(relay.nn.conv2d(relay.var("x", shape=(1, 3, 12, 12)), weight(24, 3, 3, 3)), 2, 2)
    y = relay.nn.relu(relay.nn.bias_add(relay.nn.conv2d(stem, weight(32, 24, 3, 3), padding=1), weight(32)))
    y = relay.nn.relu(relay.nn.conv2d(y, weight(24, 32, 3, 3), padding=1) + weight(24, 1, 1) + stem)
    y = relay.nn.dense(relay.nn.batch_flatten(relay.nn.global_avg_pool2d(y)), weight(10, 24))
    return baton.IRModule.from_expr(y)


def calls(function, name):
    return [node for node in ir.post_order(function) if getattr(getattr(node, "op", None), "name", "") == name]


def reference(program, inputs):
    module = program if isinstance(program, baton.IRModule) else baton.IRModule.from_expr(program)
    return list(interpreter.run(module, inputs).values())


def offloaded(module, inputs, backend="vta"):
    """Checks it against the interpreter, and gives the simulator's counters."""
    vta.simulator.clear_stats()
    results = baton.compile(baton.partition(module, [backend])).run(inputs)
    for actual, expected in zip(results.values(), reference(module, inputs), strict=True):
        assert actual.dtype == expected.dtype and np.array_equal(actual, expected)
    return vta.simulator.stats()


def marked(function, name):
    return [call.args[0].op.name for call in calls(function, f"annotation.bitpack_{name}")]


def test_the_named_operators_stay_outside_the_marks():
    function = get_subgraph(small_resnet()["main"], "nn.max_pool2d", "nn.global_avg_pool2d", None, None, False)
    assert (marked(function, "start"), marked(function, "end")) == (["nn.max_pool2d"], ["nn.relu"])


def test_each_stop_and_each_edge_that_leaves_is_marked():
    start = relay.abs(relay.var("x", shape=(4,)))
    left, right = relay.exp(start), relay.tanh(start)
    stops = relay.sum(left), relay.sum(right)
    function = relay.Function([start.args[0]], relay.Tuple([*stops, relay.sum(stops[0] * left)]))
    assert marked(get_subgraph(function, "abs", "sum", None, None, False), "end") == ["exp", "tanh"]
    both = get_subgraph(relay.Function(function.params, left + right), "abs", "add", None, None, False)
    assert [arg.op.name for arg in both.body.args] == ["annotation.bitpack_end"] * 2


def test_indices_count_bindings():
    x = relay.var("x", shape=(4,))
    function = relay.Function([x], relay.exp(relay.tanh(relay.exp(relay.exp(x) + relay.const(1.0)))))
    for indices in ((2, 4, False), (3, 5, True)):
        result = get_subgraph(function, "exp", "exp", *indices)
        assert (
            marked(result, "end") == ["tanh"]
            and calls(result, "annotation.bitpack_start")[0].args[0].args[0].op.name == "add"
        )
    for names, index, message in [
        (("abs", "exp"), None, "has no abs"),
        (("exp", "tanh"), 1, "it has one at 0, 2, 4"),
        (("tanh", "add"), None, "no add comes after"),
    ]:
        with pytest.raises(BatonError, match=message):
            get_subgraph(function, *names, index, None, False)


@pytest.mark.parametrize(("batch", "block"), [(1, 16), (2, 8)])
def test_packing_keeps_the_results(batch, block):
    x = relay.var("x", shape=(1, 3, 12, 12))
    y = relay.nn.conv2d(relay.nn.max_pool2d(x), weight(20, 3, 3, 3))
    y = relay.nn.avg_pool2d(y * relay.nn.softmax(y, axis=1) + weight(10), 2) * relay.mean(y, (2, 3), keepdims=True)
    for function in (small_resnet()["main"], relay.Function([x], relay.nn.global_avg_pool2d(y))):
        result = vta.top.graph_pack(function, batch, block, 8)
        assert calls(result, "nn.conv2d")[-1].attrs.data_layout == f"NCHW{batch}n{block}c"
        assert not marked(result, "start") + marked(result, "end")
        np.testing.assert_allclose(reference(result, IMAGES[0])[0], reference(function, IMAGES[0])[0], atol=1e-5)


def test_relays_own_flow_builds_for_the_target():
    with relay.transform.PassContext(opt_level=3), relay.quantize.qconfig(global_scale=8.0, skip_conv_layers=[0]):
        module = relay.quantize.quantize(small_resnet())
    function = vta.top.graph_pack(module["main"], DEFAULT.BATCH, DEFAULT.BLOCK_OUT, DEFAULT.WGT_WIDTH)
    assert len(baton.autotvm.task.extract_from_program(function, {}, DEFAULT.target)) == 1  # Packed, they are alike.
    with vta.build_config(opt_level=3):
        executor = GraphModule(relay.build(function, DEFAULT.target)["default"](relay.backend.LocalSession().ext_dev()))
    vta.simulator.clear_stats()
    executor.run(**IMAGES[0])
    np.testing.assert_allclose(executor.get_output(0).numpy(), reference(module, IMAGES[0])[0], atol=1e-5)
    assert vta.simulator.stats()["gemm_counter"] == 2 * 25 * 9 * 2 * 2


def test_a_network_is_quantized_offloaded_saved_and_loaded(tmp_path):
    quantized = baton.quantize(small_resnet(), IMAGES, backend="vta")
    parts = baton.partition(quantized, ["vta"])
    assert len(calls(parts["main"], "nn.conv2d")) == 1 and not calls(parts["main"], "nn.dense")
    with SMALL:
        baton.compile(parts).save(tmp_path / "model.baton")
    [actual] = baton.load_compiled(tmp_path / "model.baton").run(IMAGES[0]).values()
    assert np.array_equal(actual, *baton.compile(quantized).run(IMAGES[0]).values())
    [expected] = reference(small_resnet(), IMAGES[0])
    assert np.abs(actual - expected).max() < 0.1 * np.abs(expected).max()


@pytest.mark.parametrize("env", [DEFAULT, SMALL, hardware(LOG_INP_WIDTH=4, LOG_WGT_WIDTH=4)], ids=repr)
def test_layouts_constants_wide_results_and_a_symbolic_batch(env):
    x = relay.var("x", shape=(relay.Any(), 5, 4, 20), dtype="int8")
    layouts = {"data_layout": "NHWC", "kernel_layout": "HWIO", "out_dtype": "int32"}
    y = relay.nn.conv2d(x, relay.const(random((3, 2, 20, 18))), strides=(2, 1), padding=(1, 0), **layouts)
    y = relay.nn.relu(relay.nn.bias_add(y, relay.const(random(18, "int32")), axis=-1) - relay.const(-70000))
    y = relay.right_shift(relay.left_shift(y, relay.const(1)), relay.const(np.arange(18, dtype=np.int32) % 3 + 10))
    y = relay.clip(y, -3, 100).astype("int8")
    module = baton.IRModule.from_expr(
        relay.Tuple([y, relay.nn.dense(y, relay.const(random((7, 18))), out_dtype="int32")])
    )
    assert not explain(module, vta.Backend(env)).reasons
    assert offloaded(module, {"x": random((3, 5, 4, 20))}, vta.Backend(env))["alu_counter"]


def test_what_stays_on_the_host_has_a_reason():
    def reason(shape, kernel, dtype="int8", **attrs):
        x, w = relay.var("x", shape=shape, dtype=dtype), relay.const(random(kernel).astype(dtype))
        module = baton.IRModule.from_expr(relay.nn.conv2d(x, w, out_dtype="int32" * (dtype == "int8"), **attrs))
        return " ".join(explain(module, "vta").reasons.values())

    assert not reason((1, 32, 4, 4), (32, 16, 1, 1), groups=2)
    assert "not whole blocks of 16" in reason((1, 32, 4, 4), (32, 1, 3, 3), groups=32)
    assert "3 input channels" in reason((1, 3, 4, 4), (16, 3, 1, 1))
    assert "quantize with" in reason((1, 16, 4, 4), (16, 16, 1, 1), "float32")
    assert "only the size of the batch" in reason((1, 16, relay.Any(), 4), (16, 16, 1, 1))


def test_it_is_under_its_own_name_and_tvms():
    script = """
import baton.compat; baton.compat.install()
import tvm, vta, vta.testing
from tvm import rpc
from vta.top.graphpack import get_subgraph
keys = tvm.target.vta().keys
vta.testing.run(lambda env, remote: print(isinstance(remote, rpc.LocalSession), env.target.keys == keys))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "True True\n"

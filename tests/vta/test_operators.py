"""Packed products on the simulator, bit for bit against NumPy; and tuning them."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from vta_support import DEFAULT, SMALL, convolved, hardware, narrowed, packed, placeholders, random, simulated

import baton
from baton import BatonError, autotvm, relay, te, topi, vta
from baton.autotvm.task.dispatcher import ApplyConfig
from baton.autotvm.task.registry import templates

both = pytest.mark.parametrize("env", [DEFAULT, SMALL], ids=repr)
# Side, input channels, output channels, window and stride. The first layer's three channels are padded to a block.
RESNET18 = [(224, 3, 64, 7, 2), (56, 64, 64, 3, 1)] + [
    layer
    for side, width in ((56, 64), (28, 128), (14, 256))
    for layer in (
        (side, width, 2 * width, 3, 2),
        (side, width, 2 * width, 1, 2),
        (side // 2, 2 * width, 2 * width, 3, 1),
    )
]


def check(env, name, data, weight, args, sums):
    arrays = packed(data, env.BATCH, env.BLOCK_IN), packed(weight, env.BLOCK_OUT, env.BLOCK_IN)
    tensors = placeholders(*arrays)
    with env, env.target:
        result = narrowed(getattr(vta.top, name)(*tensors, *args))
        actual = simulated(getattr(vta.top, f"schedule_{name}")([result]), [*tensors, result], *arrays)
    assert np.array_equal(actual, packed(narrowed(sums), env.BATCH, env.BLOCK_OUT))


def layout(env):
    return f"NCHW{env.BATCH}n{env.BLOCK_IN}c"


@both
@pytest.mark.parametrize(("side", "inputs", "outputs", "window", "stride"), RESNET18)
def test_each_convolution_of_resnet18(env, side, inputs, outputs, window, stride):
    data, weight = random((env.BATCH, inputs, side, side)), random((outputs, inputs, window, window), seed=1)
    sums = convolved(data, weight, stride, padding := (window // 2,) * 4)
    data, weight = (np.pad(each, [(0, 0), (0, -inputs % env.BLOCK_IN), (0, 0), (0, 0)]) for each in (data, weight))
    check(env, "conv2d_packed", data, weight, (stride, padding, 1, layout(env), "int32"), sums)


@both
@pytest.mark.parametrize(("rows", "inputs", "outputs"), [(2, 512, 1008), (128, 128, 128), (6, 16, 16)])
def test_dense(env, rows, inputs, outputs):
    data, weight = random((rows, inputs)), random((outputs, inputs), seed=1)
    check(env, "dense_packed", data, weight, (None, "int32"), data.astype(np.int32) @ weight.T.astype(np.int32))


@both
def test_groups(env):
    data, weight = random((2, 64, 6, 5)), random((96, 32, 3, 3), seed=1)
    halves = map(convolved, np.split(data, 2, axis=1), np.split(weight, 2))
    check(env, "group_conv2d_packed", data, weight, (1, 0, 1, 2, "int32"), np.concatenate(list(halves), axis=1))


@both
def test_transposed(env):
    data, weight, sums = random((2, 32, 5, 4)), random((16, 32, 3, 3), seed=1), np.zeros((2, 16, 11, 9), np.int32)
    for i, j in np.ndindex(3, 3):
        sums[..., i : i + 9 : 2, j : j + 7 : 2] += convolved(data, weight[..., i : i + 1, j : j + 1])
    args = (2, 2), (1, 1), "int32", (1, 0)
    check(env, "conv2d_transpose_packed", data, weight[..., ::-1, ::-1], args, sums[..., 1:, 1:-1])


@given(st.integers(0, 2**32), st.sampled_from([DEFAULT, SMALL, hardware(LOG_UOP_BUFF_SIZE=4)]))
def test_any_config_of_any_convolution(seed, env):
    rng = np.random.default_rng(seed)
    (stride, dilation), padding = rng.integers(1, 3, 2).tolist(), tuple(rng.integers(0, 3, 4).tolist())
    data, weight = random((2, 32, *rng.integers(5, 9, 2))), random((48, 32, *rng.integers(1, 4, 2)), seed=1)
    tensors = placeholders(packed(data, env.BATCH, env.BLOCK_IN), packed(weight, env.BLOCK_OUT, env.BLOCK_IN))
    args = stride, padding, dilation, layout(env), "int32"
    with env:
        space = autotvm.create("conv2d_packed.vta", (*tensors, *args), env.target).config_space
        index = rng.choice([index for index in range(space.range_length) if space.is_index_valid(index)])
    with ApplyConfig(space.get(int(index))):
        check(env, "conv2d_packed", data, weight, args, convolved(data, weight, stride, padding, dilation))


def test_a_bias_and_a_residual_are_added_on_the_alu():
    arrays = random((40, 2, 1, 16)), random((64, 2, 16, 16)), random((1, 64, 1, 16), "int32"), random((40, 64, 1, 16))
    data, weight, bias, other = tensors = placeholders(*arrays)
    result = narrowed(topi.add(topi.cast(other, "int32"), vta.top.dense_packed(data, weight, bias, "int32")), 9)
    sums = np.einsum("bkni,okji->bonj", arrays[0].astype(np.int32), arrays[1]) + arrays[2] + arrays[3]
    assert np.array_equal(
        simulated(vta.top.schedule_dense_packed(result), [*tensors, result], *arrays), narrowed(sums, 9)
    )
    with pytest.raises(BatonError, match="followed by a cast"):
        vta.top.schedule_dense_packed(vta.top.dense_packed(data, weight))
    with pytest.raises(BatonError, match="channels do not match"):
        vta.top.dense_packed(data, other)


def test_a_users_template_is_extracted_from_a_network_and_tuned(tmp_path, monkeypatch):
    monkeypatch.setattr(templates["conv2d_packed.vta"], "whole", None)

    @te.tag_scope(tag=topi.tag.ELEMWISE)
    def bounded(x, pick, limit):
        return te.compute(x.shape, lambda *at: pick(x(*at), te.const(limit, x.dtype)))

    @autotvm.template("conv2d_packed.vta")
    def template(data, kernel, *args):
        shifted = topi.right_shift(vta.top.conv2d_packed(data, kernel, *args), 8)
        result = topi.cast(bounded(bounded(shifted, te.min, 127), te.max, 0), "int8")
        return vta.top.schedule_conv2d_packed([result]), [data, kernel, result]

    x = relay.var("x", shape=(1, 32, 4, 4), dtype="int8")
    y = x
    for seed in range(2):
        y = relay.nn.conv2d(y, relay.const(random((32, 32, 3, 3), seed=seed)), padding=1, out_dtype="int32")
        y = relay.clip(relay.right_shift(y, relay.const(9)), 0, 127).astype("int8")
    module, target = baton.IRModule.from_expr(y), DEFAULT.target
    assert not autotvm.task.extract_from_program(module, {}, target, ops=[relay.op.get("nn.dense")])
    [task] = autotvm.task.extract_from_program(module, {}, target, ops=[relay.op.get("nn.conv2d")])

    def cycles(**knobs):
        entity = [(name, "sp", [-1, size]) if "tile" in name else (name, "ot", size) for name, size in knobs.items()]
        config = autotvm.ConfigEntity.from_json_dict({"index": 0, "code_hash": None, "entity": entity})
        return vta.estimate_cycles(*task.instantiate(config))

    row = {"tile_b": 1, "tile_h": 1, "tile_w": 4, "tile_ci": 1, "tile_co": 1, "oc_nthread": 1, "h_nthread": 1}
    plain = cycles(**row)
    assert max(cycles(**row | {"oc_nthread": 2}), cycles(**row | {"h_nthread": 2})) < plain

    tuner, log = autotvm.tuner.GridSearchTuner(task), tmp_path / "vta.log"
    option = autotvm.measure_option("local", autotvm.EstimateRunner(vta.estimate_cycles, timeout=200))
    tuner.tune(18, option, callbacks=[autotvm.callback.log_to_file(str(log))])
    assert vta.estimate_cycles(*task.instantiate(tuner.best_config)) < plain

    def run():
        vta.simulator.clear_stats()
        [result] = baton.compile(baton.partition(module, "vta")).run({"x": random((1, 32, 4, 4))}).values()
        return result, vta.simulator.stats()["instruction_count"]

    with autotvm.apply_history_best(log):
        tuned = run()
    assert np.array_equal(tuned[0], run()[0]) and tuned[1] != run()[1]

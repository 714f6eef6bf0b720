"""The ways in which programs written for TVM register, collect and store tasks."""

import json
import subprocess
import sys

import numpy as np
import pytest
from support import assert_close

import baton
from baton import autotvm, ir, relay, te, topi
from baton import meta_schedule as ms
from baton.autotvm.graph_tuner.utils import expr2graph
from baton.autotvm.task import TaskExtractEnv
from baton.base import target
from baton.compat._api import get_global_func, nd
from baton.compat._api.autotvm.graph_tuner.utils.traverse_graph import OP2COMPUTE
from baton.compiler.codegen.llvm.emit import emit
from baton.meta_schedule.testing import relay_workload
from baton.te.targets import Target

CONV = relay.op.get("nn.conv2d")


def twin_convolutions():
    """Two layers with one workload, and their weights."""
    y = relay.var("data", shape=(1, 2, 3, 3))
    for name in "ab":
        y = relay.nn.relu(relay.nn.conv2d(y, relay.var(name, shape=(2, 2, 1, 1))))
    return relay.Function(relay.analysis.free_vars(y), y), dict.fromkeys("ab", np.ones((2, 2, 1, 1), "float32"))


@pytest.mark.parametrize(("wanted", "keywords"), [([CONV], {}), (OP2COMPUTE["conv2d"], {"template_key": "direct"})])
def test_tasks_are_collected_while_a_graph_is_built(wanted, keywords):
    function, _ = twin_convolutions()
    env = TaskExtractEnv.get(allow_duplicate=True)
    env.reset(wanted)
    with env:
        relay.build(baton.IRModule.from_expr(function), "llvm")
    tasks = [autotvm.task.create(*each, target="llvm", target_host=None, **keywords) for each in env.task_collection]
    for operators in ([CONV], ["conv2d"]):
        expr2graph(function, operators, positions := {}, nodes := [])
        layers = [node for node in nodes if "workloads" in node]
        assert [(node["topi_op"], node["workloads"]) for node in layers] == [([t.name], [t.workload]) for t in tasks]
        assert len(layers) == 2 and nodes[positions[function.body]]["types"] == [relay.TensorType((1, 2, 3, 3))]


def test_a_device_registers_a_template_around_its_compute_and_schedule():
    @autotvm.register_topi_compute("scale.toy")
    def scale(cfg, data, factor):
        cfg.define_split("tile", data.shape[0], num_outputs=2)
        return te.compute(data.shape, lambda i: data[i] * factor)

    @autotvm.register_topi_schedule("scale.toy")
    def schedule_scale(cfg, outs):
        schedule = te.create_schedule([out.op for out in outs])
        cfg["tile"].apply(schedule, outs[0], outs[0].op.axis[0])
        return schedule

    @te.tag_scope(tag=topi.tag.ELEMWISE)
    def at_most(x, limit):
        return te.compute(x.shape, lambda *i: te.min(x(*i), te.const(limit, x.dtype)))

    TaskExtractEnv()

    @autotvm.template("scale_and_clip.toy")
    def whole(data, factor):
        result = topi.cast(at_most(topi.right_shift(scale(data, factor), 1), 9), "int8")
        on_device = Target.current().device_name == "toy"
        return schedule_scale([result]) if on_device else te.create_schedule(result.op), [data, result]

    @autotvm.task.register_extractor("toy")
    def extract(module, target, ops):
        [param] = module["main"].params
        return [
            (name, (te.placeholder(param.checked_type.shape, "int32"), 3))
            for name in ("scale.toy", "scale_and_clip.toy")
        ]

    module = baton.IRModule.from_expr(relay.negative(relay.var("x", shape=(12,))))
    tasks = autotvm.task.extract_from_program(module, None, "ext_dev -device=toy")
    assert [len(task.config_space) for task in tasks] == [6, 6]

    def cycles(schedule, tensors):
        return 1 + abs(schedule[tensors[-1]].leaf_iter_vars[-1].dom.extent - 4)

    for task in tasks:
        tuner = autotvm.tuner.GridSearchTuner(task)
        tuner.tune(6, autotvm.measure_option("local", autotvm.EstimateRunner(cycles, timeout=200)))
        assert tuner.best_config["tile"].size == [-1, 4]
    x, y = np.arange(12, dtype="int32"), nd.empty((12,), "int8")
    te.build(*task.instantiate(tuner.best_config), "llvm")(nd.array(x), y)
    assert_close(y.numpy(), np.minimum(x * 3 >> 1, 9).astype("int8"))


def test_a_network_is_cached_and_its_heavy_tasks_are_stored(tmp_path, monkeypatch):
    module, params, inputs = relay_workload.get_network("squeezenet", [1, 3, 32, 32], cache_dir=tmp_path / "new")
    assert inputs == ("data", [1, 3, 32, 32], "float32")
    monkeypatch.setattr(relay_workload, "_get_network", None)
    again, weights, same = relay_workload.get_network("squeezenet", [1, 3, 32, 32], cache_dir=tmp_path / "new")
    assert same == inputs and ir.structural_equal(again, module)
    _, raw, _ = relay_workload._load_cache(tmp_path / "new", "relay-squeezenet-1,3,32,32.json")
    for name, value in relay.load_param_dict(raw).items():
        assert np.array_equal(value.numpy(), params[name].numpy()) and name in weights
    with pytest.raises(baton.BatonError, match="choose from resnet_18"):
        relay_workload.get_network("bert_tiny", [1, 64])


def test_tasks_have_names_weights_and_loops_that_survive_json():
    function, params = twin_convolutions()
    body = relay.nn.conv2d(function.body, function.params[1])
    body = relay.Tuple([relay.nn.softmax(body), relay.exp(function.params[0])])
    tasks = ms.extract_task_from_relay(
        baton.IRModule.from_expr(relay.Function(function.params, body)), target="llvm", params=params
    )
    assert sum(task.weight for task in tasks if "nn_conv2d" in task.task_name) == 3
    assert len({task.task_name for task in tasks}) == len(tasks)
    is_spatial = get_global_func("tir.schedule.IsSpatialPrimFunc")
    for task in tasks:
        [module] = task.dispatched
        name, stored = json.loads(json.dumps([task.task_name, json.loads(ms.save_json(module))], sort_keys=True))
        before, after = module[module.get_global_vars()[0]], ms.load_json(json.dumps(stored))["main"]
        assert is_spatial(after) == is_spatial(before) == ("conv2d" not in name and "softmax" not in name)
        assert emit(after.code, target.host()).text == emit(before.code, target.host()).text
    with pytest.raises(baton.BatonError, match="damaged"):
        ms.load_json(ms.save_json(module)[:-9])


def test_equal_kernels_are_one_task_with_their_number_as_its_weight():
    y = relay.var("x", shape=(2, 4))
    for _ in range(3):
        y = relay.nn.relu(relay.nn.dense(y, relay.const(np.ones((4, 4), "float32"))))
    [task] = ms.relay_integration.extract_tasks(baton.IRModule.from_expr(y), "llvm", None)
    assert (task.task_name, task.weight) == ("fused_nn_dense_nn_relu", 3)


def test_the_names_are_under_tvms_paths(tmp_path):
    (tmp_path / "script.py").write_text("""
from tvm import autotvm, meta_schedule
from tvm.autotvm.graph_tuner.utils.traverse_graph import OP2COMPUTE, expr2graph
from tvm.autotvm.tuner import XGBTuner
from tvm.meta_schedule.testing.relay_workload import _load_cache, get_network
from tvm.testing.autotvm import get_sample_records

autotvm.GLOBAL_SCOPE.silent = True
[(best, _), _] = records = get_sample_records(2)
with autotvm.tophub.context("llvm"), autotvm.apply_history_best(records) as context:
    assert context.query("llvm", best.task.workload) is best.config
assert meta_schedule.extract_task_from_relay is meta_schedule.relay_integration.extract_tasks
""")
    subprocess.run([sys.executable, "-m", "baton.compat", "script.py"], cwd=tmp_path, check=True)

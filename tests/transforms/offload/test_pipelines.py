"""Running pipelines: order, errors, back-pressure, shutdown, Relay's executor and its folders."""

import itertools
import json
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from compiler.passes.graphs import var
from support import assert_close, onnx_model, random_array, run_onnxruntime

import baton
from baton import ir, relay
from baton.relay.backend import pipeline_executor
from baton.relay.backend.pipeline_executor import PipelineConfig, PipelineModule, build
from baton.runtime.pipeline import DEPTH, PipelineRunner, Stage

PATIENCE = 60  # Seconds; only a hang lasts that long.
TABLE = np.arange(12, dtype="float32").reshape(4, 3)


def stage_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("baton-stage")]


@pytest.fixture(autouse=True)
def no_thread_is_left():
    yield
    assert not stage_threads()


def runner_of(*functions):
    def stage(number, function):
        return Stage(SimpleNamespace(run=lambda inputs: {"y": function(inputs["x"])}), {"x": number}, [number + 1])

    return PipelineRunner(list(itertools.starmap(stage, enumerate(functions))), [len(functions)])


def test_stages_work_at_the_same_time():
    both = threading.Barrier(2, timeout=PATIENCE)

    def meet_at(number):
        return lambda x: (x == number and both.wait(), x)[1]

    with closing(runner_of(meet_at(1), meet_at(0))) as runner:
        runner.submit({0: 0})
        runner.submit({0: 1})
        assert [runner.collect(), runner.collect(), runner.collect()] == [{2: 0}, {2: 1}, None]


def test_a_slow_stage_holds_the_caller_back():
    gate, capacity = threading.Event(), 2 * (DEPTH + 1)
    with closing(runner_of(abs, lambda x: gate.wait(PATIENCE) and x)) as runner, ThreadPoolExecutor() as pool:
        for number in range(capacity):
            runner.submit({0: number})
        extra = pool.submit(runner.submit, {0: capacity})
        with pytest.raises(TimeoutError):
            extra.result(0.1)
        assert runner.collect(wait=False) is None
        gate.set()
        extra.result(PATIENCE)
        assert [runner.collect()[2] for _ in range(capacity + 1)] == list(range(capacity + 1))


def test_closing_wakes_those_who_wait():
    gate = threading.Event()
    runner = runner_of(lambda x: gate.wait(PATIENCE))
    for number in range(DEPTH + 1):
        runner.submit({0: number})
    with ThreadPoolExecutor() as pool:
        waiting = [pool.submit(runner.submit, {0: 9}), pool.submit(runner.collect), pool.submit(runner.collect)]
        closed = pool.submit(runner.close)
        assert all("closed" in str(each.exception(PATIENCE)) for each in waiting)
        gate.set()
        closed.result(PATIENCE)


@pytest.mark.parametrize("failing", range(3))
def test_an_error_arrives_in_its_turn(failing):
    functions = [(lambda x: sys.exit("no") if x == 1 else x) if n == failing else abs for n in range(3)]
    with closing(runner_of(*functions)) as runner:
        for number in range(3):
            runner.submit({0: number})
        assert runner.collect() == {3: 0}
        with pytest.raises(SystemExit, match=f"stage {failing}"):
            runner.collect()
        assert runner.collect() == {3: 2}


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    """An ONNX file whose second stage faults on a bad `row`, and the pipeline of it."""
    nodes = "a = MatMul(x, w) early = Softmax(a) b = MatMul(early, w) c = Gather(table, row) late = Add(b, c)"
    inputs = {"x": ("float32", ["n", 3]), "row": ("int64", [])}
    model = onnx_model(nodes, inputs, ["late", "early"], {"w": np.sin(TABLE[:3]), "table": TABLE})
    onnx.save(model, path := tmp_path_factory.mktemp("network") / "model.onnx")
    return model, baton.pipeline(path, stages=2)


def sample(number):
    return {"x": random_array(np.random.default_rng(number), (1 + number % 3, 3)), "row": np.array(number % 4)}


def test_an_onnx_file_maps_inputs_to_outputs(network):
    model, pipeline = network
    assert (pipeline.stages, pipeline.input_names, pipeline.output_names) == (2, ("x", "row"), ("late", "early"))
    for number, outputs in enumerate(list(pipeline.map(map(sample, range(20))))):
        expected = run_onnxruntime(model, sample(number))
        assert list(outputs) == list(expected)
        for name in expected:
            assert_close(outputs[name], expected[name])
    assert list(pipeline.map([])) == []


def test_an_endless_source_may_reuse_its_buffer(network):
    model, pipeline = network
    inputs, read = sample(0), []

    def source():
        for number in itertools.count():
            read.append(number)
            inputs["x"][...] = number / 10
            yield inputs

    for number, outputs in enumerate(itertools.islice(pipeline.map(source()), 15)):
        assert len(read) <= number + 2 * pipeline.stages
        expected = run_onnxruntime(model, inputs | {"x": np.full((1, 3), number / 10, "float32")})
        assert_close(outputs["late"], expected["late"])


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (lambda: sample(0) | {"row": 7}, "7"),
        (lambda: sample(0) | {"x": np.zeros((2, 5))}, r"'x' has shape \[2, 5\]"),
        (lambda: {"x": np.zeros((2, 3))}, "missing input 'row'"),
        (lambda: baton.load("absent.onnx"), "absent"),
    ],
)
def test_results_before_an_error_are_not_lost(network, bad, message):
    results = []
    with pytest.raises(baton.BatonError, match=message):
        results.extend(network[1].map(bad() if number == 3 else sample(number) for number in range(9)))
    assert [len(outputs["late"]) for outputs in results] == [1, 2, 3]


def test_a_partitioned_model(network):
    model, _ = network
    pipeline = baton.pipeline(baton.partition(baton.load(model), ["onnxruntime"], withhold=["nn.softmax"]), stages=3)
    assert pipeline.stages == 3
    for number, outputs in enumerate(pipeline.map(map(sample, range(5)))):
        for name, expected in run_onnxruntime(model, sample(number)).items():
            assert_close(outputs[name], expected)


def test_bad_arguments(network):
    model, pipeline = network
    with pytest.raises(baton.BatonError, match="iterable of input dicts"):
        pipeline.map(sample(0))
    with pytest.raises(baton.BatonError, match="number of stages"):
        baton.pipeline(model, stages=0)
    with pytest.raises(baton.BatonError, match="missing input"):
        baton.pipeline(model, sample={})
    assert baton.pipeline(ir.IRModule.from_expr(-var(3)), stages=4).stages == 1


def module_of(expr):
    return ir.IRModule.from_expr(expr)


def diamond():
    """`(2a + bias) * TABLE[row] + a` and `2a`, with the modules named out of order."""
    x, y, bias, row = var(3), var(3, name="y"), var(3, name="bias"), var(name="row", dtype="int32")
    first, middle = module_of(ir.Tuple([x + x, relay.copy(x)])), module_of(x + bias)
    last = module_of(x * relay.take(relay.const(TABLE), row, axis=0, mode="fast") + y)
    config = PipelineConfig()
    config[last]["output"][0].connect(config["output"]["0"])
    config[middle]["output"][0].connect(config[last]["input"]["x"])
    config[first]["output"][0].connect(config[middle]["input"]["x"])
    config[first]["output"][0].connect(config["output"][1])
    config[first]["output"][1].connect(config[last]["input"]["y"])
    config["input"]["a"].connect(config[first]["input"]["x"])
    config["input"]["row"].connect(config[last]["input"]["row"])
    config["param_group"]["tuning"].connect(config[middle]["param"])
    config[middle].params = {"bias": np.ones(3, "float32")}
    config[middle].target, config[middle].dev = "llvm", baton.runtime.ndarray.cpu()
    return config, first, middle, last


@pytest.fixture(scope="module")
def factory():
    return build(diamond()[0])


def start(pipeline, a, row=1):
    pipeline.set_input("a", np.full(3, a, "float32"))
    pipeline.set_input("row", row)
    pipeline.run()


def check_diamond(outputs, a, row=1, bias=1):
    np.testing.assert_array_equal([each.numpy() for each in outputs], [(2 * a + bias) * TABLE[row] + a, [2 * a] * 3])


def test_runs_keep_their_inputs_parameters_and_outputs(factory):
    pipeline = PipelineModule(factory)
    for a in range(40):
        start(pipeline, a)
        pipeline.set_params("tuning", {"bias": np.full(3, a + 2, "float32")})
    for a, outputs in enumerate([pipeline.get_output() for _ in range(40)]):
        check_diamond(outputs, a, bias=a + 1)
    assert (pipeline.num_inputs, pipeline.num_outputs, pipeline.num_executing_pipeline) == (2, 2, 40)
    assert pipeline.get_input_pipeline_map("row") == ["2", "row"]
    assert pipeline.get_params_group_pipeline_map("tuning") == 1
    assert pipeline.get_input("a").numpy().tolist() == [39] * 3
    assert len(stage_threads()) == 3


def test_a_pipeline_goes_on_after_a_fault_and_ends_when_dropped(factory):
    pipeline = PipelineModule(factory)
    start(pipeline, 2)
    start(pipeline, 1, row=9)
    start(pipeline, 3)
    check_diamond(pipeline.get_output(), 2)
    with pytest.raises(baton.BatonError, match=r"(?s)9.*stage 2"):
        pipeline.get_output()
    check_diamond(pipeline.get_output(), 3)
    del pipeline
    assert not stage_threads()


def test_misuse_is_an_error_and_no_hang(factory, monkeypatch):
    monkeypatch.setattr(pipeline_executor, "_MOST_PENDING", 3)
    with PipelineModule(factory) as pipeline:
        assert pipeline.get_output(synchronize=False) == []
        for action, message in [
            (pipeline.get_output, "call run first"),
            (pipeline.run, "input 'a' has not been set"),
            (lambda: pipeline.set_input("b", 1), "there are 'a', 'row'"),
            (lambda: pipeline.set_input("a", np.zeros(4)), r"input 'a'.*shape \[4\]"),
            (lambda: pipeline.set_params("tuning", {"bias": np.zeros(3), "x": np.zeros(3)}), "no parameter 'x'"),
            (lambda: pipeline.set_params("tuning", {}), "not empty"),
            (lambda: [start(pipeline, a) for a in range(4)], "3 runs are waiting"),
        ]:
            with pytest.raises(baton.BatonError, match=message):
                action()
        check_diamond(pipeline.get_output(), 0)
    with pytest.raises(baton.BatonError, match="closed"):
        pipeline.run()


def test_one_thread_feeds_and_another_collects(factory, monkeypatch):
    monkeypatch.setattr(pipeline_executor, "_MOST_PENDING", 2)
    with PipelineModule(factory) as pipeline, ThreadPoolExecutor() as pool:
        started = threading.Semaphore(0)
        assert pipeline.get_output(synchronize=False) == []
        feeding = pool.submit(lambda: [(start(pipeline, a), started.release()) for a in range(50)])
        for a in range(50):
            assert started.acquire(timeout=PATIENCE)
            check_diamond(pipeline.get_output(), a)
        feeding.result(PATIENCE)


def test_the_configuration_as_data():
    config, first, middle, last = diamond()
    data = config.get_config()
    assert list(data["module_connection"]) == [first, middle, last]
    assert data["module_connection"][first]["pipeline"]["output"] == [
        {"output_idx": 0, "dependencies": [{"mod_idx": 1, "input_name": "x"}, {"global_output_index": 1}]},
        {"output_idx": 1, "dependencies": [{"mod_idx": 2, "input_name": "y"}]},
    ]
    assert data["input_connection"][0] == {"global_interface_name": "a", "mod_idx": 0, "module_interface_name": "x"}
    assert data["param_connection"] == [{"global_param_name": "tuning", "mod_idx": 1}]
    assert "mod0.output(1) -> mod2.input(y)" in str(config)


def test_bad_connections_change_nothing():
    config, first, middle, last = diamond()
    loose, before = config[middle]["input"]["bias"], config.get_config()["module_connection"][last]
    wide = module_of(-var(4))
    for action, message in [
        (lambda: config[last]["output"][0].connect(loose), "cycle"),
        (lambda: config[middle]["output"][0].connect(loose), "cycle"),
        (lambda: config[wide]["output"][0].connect(loose), "one is a"),
        (lambda: config[first]["output"][1].connect(config[middle]["input"]["x"]), "takes its value from"),
        (lambda: config[first]["output"][0].connect(config[last]["output"][0]), "does not lead to"),
        (lambda: config[first]["input"]["x"].connect(loose), "does not lead to"),
        (lambda: config["param_group"]["tuning"].connect(loose), "does not lead to"),
        (lambda: config["input"]["a"].connect(config["output"][0]), "does not lead to"),
        (lambda: config[first]["output"][2], "it has 0, 1"),
        (lambda: config[first]["input"]["z"], "it has x"),
        (lambda: config[first["main"]], "IRModule"),
        (lambda: build(config), "input 'x' that no connection"),
        (lambda: build(PipelineConfig()), "output 0"),
    ]:
        with pytest.raises(baton.BatonError, match=message):
            action()
    assert not loose.parents
    assert config.get_config()["module_connection"][last]["pipeline"]["output"] == before["pipeline"]["output"]


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="this system cannot pin threads")
def test_affinity_and_a_builder_of_ones_own():
    config, first, middle, _ = diamond()
    allowed, built = os.sched_getaffinity(0), []
    config[first].cpu_affinity = f"{max(allowed)},100000"
    config[middle].build_func = lambda *args, **options: (
        built.append(options["params"]) or relay.build(*args, **options)
    )
    with pytest.warns(UserWarning, match="100000"):
        pipeline = PipelineModule(build(config))
    start(pipeline, 5)
    check_diamond(pipeline.get_output(), 5)
    assert [os.sched_getaffinity(t.native_id) for t in stage_threads()] == [{max(allowed)}, allowed, allowed]
    assert (os.sched_getaffinity(0), [list(params) for params in built]) == (allowed, [["bias"]])
    pipeline.close()
    config[first].cpu_affinity = "all"
    with pytest.raises(baton.BatonError, match="cpu_affinity"):
        build(config)


SCRIPT = """
import sys, numpy as np, tvm
from tvm.contrib import pipeline_executor, pipeline_executor_build
assert pipeline_executor_build.pipeline_executor_build_enabled()
pipeline = pipeline_executor.PipelineModule.load_library(sys.argv[1])
pipeline.set_input("a", tvm.nd.array(np.ones(3, "float32")))
pipeline.set_input("row", 0)
for _ in range(20):
    pipeline.run()
print(pipeline.get_output()[0].numpy().tolist())
"""


def test_an_export_can_be_moved_and_an_open_pipeline_lets_the_interpreter_exit(factory, tmp_path):
    (folder := tmp_path / "here").mkdir()
    factory.export_library(folder)
    assert factory.export_library(str(folder)) == str(folder / "config")
    assert len(list(folder.iterdir())) == 5
    moved = folder.rename(tmp_path / "there")
    (script := tmp_path / "script.py").write_text(SCRIPT)
    command = [sys.executable, "-m", "baton.compat", script, moved / "config"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert (done.returncode, done.stdout, done.stderr) == (0, "[1.0, 4.0, 7.0]\n", "")


def test_a_failed_export_leaves_the_earlier_one(factory, tmp_path, monkeypatch):
    with pytest.raises(baton.BatonError, match="no such folder"):
        factory.export_library(tmp_path / "absent")
    factory.export_library(tmp_path)
    before = set(tmp_path.iterdir())
    monkeypatch.setattr("baton.frontends.parameters.write", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        factory.export_library(tmp_path)
    assert set(tmp_path.iterdir()) == before
    start(pipeline := PipelineModule.load_library(tmp_path), 4)
    check_diamond(pipeline.get_output(), 4)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda index: index.update(version=2), "version 2"),
        (lambda index: index.pop("format"), "not a pipeline"),
        (lambda index: index.pop("outputs"), "damaged"),
        (lambda index: index.update(outputs=[[3, 0]]), "no stage"),
        (lambda index: index.update(groups={"tuning": [7]}), "no stage"),
        (lambda index: index["stages"].reverse(), "stage 0"),
        (lambda index: index["stages"][0].update(model="../other.baton"), "not the name"),
        (lambda index: index["stages"][0].update(model="stage0-00.baton"), "cannot read"),
    ],
)
def test_a_damaged_export(factory, tmp_path, damage, message):
    factory.export_library(tmp_path)
    damage(index := json.loads((tmp_path / "config").read_text()))
    (tmp_path / "config").write_text(json.dumps(index))
    with pytest.raises(baton.BatonError, match=message):
        PipelineModule.load_library(tmp_path / "config")

"""AutoTVM's interface: spaces, templates, measuring, logs, and the built-in templates as tasks."""

import io
import math
import os
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import assert_close
from transforms.tuning.models import WEIGHT, X, configs_used, dense, expected, narrow_knobs

import baton
from baton import autotvm, ir, relay, te
from baton.autotvm import MeasureErrorNo, MeasureInput, MeasureResult
from baton.autotvm.task import ConfigEntity, ConfigSpace, compute_flop
from baton.relay.backend.graph_executor import GraphModule
from baton.runtime.ndarray import array, cpu
from baton.te.targets import Target


@autotvm.template("baton/tiled_matmul")
def tiled_matmul(rows, depth, columns):
    a, b, k = te.placeholder((rows, depth)), te.placeholder((depth, columns)), te.reduce_axis((0, depth))
    c = te.compute((rows, columns), lambda i, j: te.sum(a[i, k] * b[k, j], k))
    s, cfg = te.create_schedule(c.op), autotvm.get_config()
    cfg.define_split("tile_i", c.op.axis[0], num_outputs=2)
    cfg.define_split("tile_j", c.op.axis[1], num_outputs=2)
    cfg.define_knob("vectorize", [False, True])
    (io, ii), (jo, ji) = cfg["tile_i"].apply(s, c, c.op.axis[0]), cfg["tile_j"].apply(s, c, c.op.axis[1])
    s[c].reorder(io, jo, k, ii, ji)
    if cfg["vectorize"].val:
        s[c].vectorize(ji)
    return s, [a, b, c]


def results_of(tuner, trials, runner, **options):
    found, option = [], autotvm.measure_option(autotvm.LocalBuilder(timeout=200), runner)
    tuner.tune(trials, option, callbacks=[lambda _, *batch: found.extend(zip(*batch, strict=True))], **options)
    return found


@given(length=st.integers(1, 60), parts=st.integers(1, 3))
def test_a_split_has_each_factorization_once(length, parts):
    space = ConfigSpace()
    space.define_split("x", length, num_outputs=parts)
    inner = [tuple(n + 1 for n in each) for each in np.ndindex(*[length] * (parts - 1))]
    found = sorted(tuple(space.get(index)["x"].size[1:]) for index in range(len(space)))
    assert found == [each for each in inner if length % math.prod(each) == 0]


def test_orders_annotations_and_filters():
    space = ConfigSpace()
    (yo, yi), k = space.define_split("y", 4, num_outputs=2), space.reduce_axis(3)
    space.define_reorder("all", [yo, yi, k], "all")
    space.define_reorder("mixed", [yo, yi, k], "interleave", spatial=[[yo, yi]], reduce=[[k]])
    space.define_annotate("loops", [yi, k], "try_unroll_vec")
    assert space.dims == [3, 6, 2, 8] and [each.perm for each in space.space_map["mixed"]] == [[0, 1, 2], [0, 2, 1]]
    space.multi_filter(lambda values: values["y"].size[1] > 1)
    assert (len(space), space.get_next_index(2)) == (192, 4)
    config = space.get(200)
    assert str(ConfigEntity.from_json_dict(config.to_json_dict())) == str(config)


def test_an_order_and_annotations_keep_the_result():
    @autotvm.template("tests/annotated")
    def doubled(n):
        x = te.placeholder((n, n))
        y = te.compute((n, n), lambda i, j: x[i, j] * 2)
        s, cfg = te.create_schedule(y.op), autotvm.get_config()
        cfg.define_reorder("order", y.op.axis, "all")
        cfg.define_annotate("loops", y.op.axis, "try_unroll")
        cfg["loops"].apply(s, y, cfg["order"].apply(s, y, y.op.axis))
        return s, [x, y]

    task, x, y = autotvm.task.create("tests/annotated", [4], "llvm"), X[:4, :4].copy(), array(np.zeros((4, 4), "f4"))
    te.build(*task.instantiate(task.config_space.get(len(task.config_space) - 1)))(array(x), y)
    assert_close(y.numpy(), 2 * x)


def test_arithmetic_is_counted():
    assert compute_flop(tiled_matmul(3, 5, 7)[0]) == 2 * 3 * 5 * 7
    x = te.placeholder((8,))
    with pytest.raises(baton.BatonError, match="add_flop"):
        compute_flop(te.create_schedule(te.compute((8,), lambda i: x[7 - i]).op))


def test_a_template_is_tuned_logged_and_applied(tmp_path, capsys):
    task, log = autotvm.task.create("baton/tiled_matmul", (4, 40, 8), "llvm"), tmp_path / "matmul.log"
    tuner, callbacks = (
        autotvm.tuner.RandomTuner(task),
        [autotvm.callback.log_to_file(log), autotvm.callback.progress_bar(3)],
    )
    option = autotvm.measure_option(autotvm.LocalBuilder(timeout=200), autotvm.LocalRunner(200, number=2, repeat=2))
    tuner.tune(3, option, callbacks=callbacks)
    assert [(r.error_no, len(r.costs)) for _, r in autotvm.record.load_from_file(log)] == [(0, 2)] * 3
    assert "(3/3)" in capsys.readouterr().out
    autotvm.record.pick_best(log, tmp_path / "best.log")
    with autotvm.apply_history_best(tmp_path / "best.log") as context, Target("llvm"):
        assert str(context.query("llvm", task.workload)) == str(tuner.best_config)
        kernel = te.build(*tiled_matmul(4, 40, 8))
    kernel(array(X[:4]), array(WEIGHT[:8].T.copy()), result := array(np.zeros((4, 8), "float32")))
    assert_close(result.numpy(), X[:4] @ WEIGHT[:8].T)
    assert autotvm.DispatchContext.current.query("llvm", task.workload).is_fallback


def test_each_failure_has_its_number():
    @autotvm.template("tests/faulty")
    def faulty():
        cfg, x = autotvm.get_config(), te.placeholder((4,))
        cfg.define_knob("fault", ["none", "invalid", "raises", "crashes", "wrong"])
        y = te.compute((4,), lambda i: x[i] + (2 if cfg["fault"].val == "wrong" else 1))
        faults = {"invalid": lambda: cfg.raise_error("no"), "raises": lambda: 1 / 0, "crashes": lambda: os._exit(1)}
        faults.get(cfg["fault"].val, list)()
        return te.create_schedule(y.op), [x, y]

    tuner = autotvm.tuner.GridSearchTuner(autotvm.task.create("tests/faulty", (), "llvm"))
    numbers = [result.error_no for _, result in results_of(tuner, 9, autotvm.LocalRunner(200))]
    assert numbers == [
        0,
        MeasureErrorNo.INSTANTIATION_ERROR,
        *[MeasureErrorNo.COMPILE_HOST] * 2,
        MeasureErrorNo.WRONG_ANSWER,
    ]
    with pytest.warns(UserWarning, match="ran out of time"):
        hanging = autotvm.EstimateRunner(lambda *_: time.sleep(1000), timeout=0.1)
        [(_, result)] = results_of(autotvm.tuner.GridSearchTuner(tuner.task), 1, hanging)
    assert result.error_no == MeasureErrorNo.RUN_TIMEOUT


class Bowl(autotvm.measure.Runner):
    """Fastest with tiles of 8 by 32."""

    needs_build = False

    def run(self, inputs, builds):
        tiles = [(each.config["tile_i"].size[1], each.config["tile_j"].size[1]) for each in inputs]
        return [MeasureResult((1 + abs(math.log2(i / 8)) + abs(math.log2(j / 32)),), 0, 0, 0) for i, j in tiles]


@pytest.mark.parametrize("name", ["GridSearchTuner", "RandomTuner", "GATuner", "XGBTuner"])
def test_each_tuner_covers_a_space_once(name):
    pytest.importorskip("xgboost")
    tuner = getattr(autotvm.tuner, name)(autotvm.task.create("baton/tiled_matmul", (8, 8, 32), "llvm"))
    assert sorted(inp.config.index for inp, _ in results_of(tuner, 99, Bowl())) == list(range(4 * 6 * 2))
    assert tuner.best_flops == 2 * 8 * 8 * 32 and not tuner.has_next()


def test_a_tuner_honours_an_option_or_says_that_it_does_not():
    pytest.importorskip("xgboost")
    task = autotvm.task.create("baton/tiled_matmul", (64, 64, 64), "llvm")
    ranking = autotvm.tuner.XGBTuner(task, loss_type="rank", feature_type="knob", num_threads=1)
    ranking.load_history(results_of(autotvm.tuner.GridSearchTuner(task), 99, Bowl()))
    model = ranking.cost_model
    assert np.corrcoef(model.predict(model._samples), model._costs)[0, 1] > 0.8
    assert "rank:pairwise" in model._booster.save_config()

    breeding = autotvm.tuner.GATuner(task, pop_size=1, elite_num=1, mutation_prob=1)
    breeding.update(inputs := [MeasureInput(task.target, task, *breeding.next_batch(1))], Bowl().run(inputs, None))
    parent, child = (task.config_space.point2knob(each.index) for each in (inputs[0].config, *breeding.next_batch(1)))
    assert all(old != new for old, new in zip(parent, child, strict=True))

    with pytest.warns(UserWarning, match="plan_size, optimizer are ignored"):
        autotvm.tuner.XGBTuner(task, plan_size=8, optimizer=None)
    with pytest.raises(baton.BatonError, match="loss_type"):
        autotvm.tuner.XGBTuner(task, loss_type="hinge")


def test_history_is_not_measured_again_and_a_tuner_stops_early():
    task = autotvm.task.create("baton/tiled_matmul", (8, 8, 32), "llvm")
    history, tuner = results_of(autotvm.tuner.GridSearchTuner(task), 40, Bowl()), autotvm.tuner.GATuner(task)
    tuner.load_history(history)
    assert sorted(inp.config.index for inp, _ in results_of(tuner, 99, Bowl())) == list(range(40, 48))
    assert len(results_of(autotvm.tuner.GridSearchTuner(task, (23, 47)), 99, Bowl(), early_stopping=3)) < 24


def test_tvms_own_log(test_data):
    path = test_data / "relay/interop/autotvm.log"
    records = list(autotvm.record.load_from_file(path))
    assert [autotvm.record.encode(*record) for record in records] == path.read_text().splitlines()
    task = autotvm.task.create("baton/tiled_matmul", (32, 32, 32), "llvm")
    for inp, _ in records[:3]:
        assert str(task.config_space.get(inp.config.index)) == str(inp.config)
    with pytest.warns(UserWarning, match="skipped.*conv2d_NCHWc.x86, dense_nopack.x86, dense_pack.x86"):
        assert autotvm.apply_history_best(path).query("llvm", task.workload).index == 69
    with pytest.warns(UserWarning, match="skipped"):
        assert_close(baton.compile(dense(), tuning=path).run({"x": X})["out0"], expected())


def test_a_log_that_is_cut_off_or_is_not_one():
    task = autotvm.task.create("baton/tiled_matmul", (4, 4, 4), "llvm")
    row = autotvm.record.encode(MeasureInput(task.target, task, task.config_space.get(3)), MeasureResult((1,), 0, 0, 0))
    with pytest.warns(UserWarning, match="line 2 .* cut off"):
        assert len(list(autotvm.record.load_from_buffer(io.StringIO(f"{row}\r\n{row[:50]}")))) == 1
    with pytest.raises(baton.BatonError, match="does not hold tuning"), pytest.warns(UserWarning, match="pickles"):
        autotvm.record.decode("llvm\tgASVEAAAAA==", "pickle")


def test_a_built_in_task_is_tuned_and_relay_build_follows(monkeypatch, tmp_path):
    narrow_knobs(monkeypatch, [0, 1])
    x, w, params = relay.var("x", shape=X.shape), relay.var("w", shape=WEIGHT.shape), {"w": WEIGHT}
    module = baton.IRModule.from_expr(relay.nn.relu(relay.nn.dense(x, w)))
    assert not autotvm.task.extract_from_program(module, params, "llvm", ops=[relay.op.get("nn.conv2d")])
    [task] = autotvm.task.extract_from_program(module["main"], params, "llvm")
    assert task.workload == (
        "dense.baton",
        ("TENSOR", (6, 40), "float32"),
        ("TENSOR", (96, 40), "float32"),
        None,
        "float32",
    )
    (default, first), (other, second) = results_of(autotvm.tuner.RandomTuner(task), 9, autotvm.LocalRunner(200))
    assert (default.config.index, first.error_no, second.error_no, len(first.costs)) == (0, 0, 0, 3)

    log, used = tmp_path / "dense.log", configs_used(monkeypatch)
    autotvm.callback.log_to_file(log)(None, [default, other], [first, second._replace(costs=(1e-9,))])
    with autotvm.apply_history_best(log):
        executor = GraphModule(relay.build(module, "llvm", params=params)["default"](cpu()))
    executor.run(x=X)
    assert_close(executor.get_output(0).numpy(), expected())
    baton.compile(module, params=params, tuning=log)
    relay.build(module, "llvm", params=params)
    assert used == [other.config.get_other_option()] * 2 + [None]


@pytest.mark.parametrize(
    ("layout", "kernel", "groups"), [("NCHW", "OIHW", 1), ("NHWC", "HWIO", 2), ("NCHW", "OIHW", 8)]
)
def test_a_convolutions_task_is_the_layer_that_the_compiler_meets(layout, kernel, groups):
    x = relay.var("x", shape=(1, 8, 8, 8))
    options = {"channels": 8, "kernel_size": (3, 1), "data_layout": layout, "kernel_layout": kernel}
    y = relay.nn.conv2d(x, relay.var("w"), strides=(2, 1), padding=(1, 0), groups=groups, **options)
    module = relay.transform.InferType()(baton.IRModule.from_expr(y))
    [task] = autotvm.task.extract_from_program(module, None, "llvm")
    [own] = baton.transforms.tuning.tasks.extract(module, baton.base.target.host(), "float32", {})
    assert task.kwargs == {"baton_workload": own.workload} and task.flop == own.layer.flops
    assert task.args[1:5] == (("TENSOR", (8, 8 // groups, 3, 1), "float32"), (2, 1), (1, 0, 1, 0), (1, 1))


def test_a_users_operator_is_extracted_and_built_with_its_record(monkeypatch):
    monkeypatch.setattr(ir.Op, "registry", dict(ir.Op.registry))
    tiles = []

    @autotvm.register_topi_compute("tests/double")
    def double(cfg, x):
        cfg.define_split("tile", x.shape[1], num_outputs=2)
        return te.compute(x.shape, lambda i, j: x[i, j] * 2)

    @autotvm.register_topi_schedule("tests/double")
    def schedule_double(cfg, outs):
        schedule = te.create_schedule(outs[0].op)
        cfg["tile"].apply(schedule, outs[0], outs[0].op.axis[1])
        tiles.append(cfg["tile"].size[1])
        return schedule

    relay.op.register("tests.double")
    relay.op.get("tests.double").set_num_inputs(1)
    relay.op.register_compute("tests.double", lambda attrs, inputs, out_type: [double(*inputs)])
    relay.op.register_schedule("tests.double", lambda attrs, outs, target: schedule_double(outs))
    module = baton.IRModule.from_expr(relay.Call(relay.op.get("tests.double"), [relay.var("x", shape=X.shape)]))
    [task] = autotvm.task.extract_from_program(module, None, "llvm")
    assert task.workload == ("tests/double", ("TENSOR", X.shape, "float32"))
    assert not autotvm.task.extract_from_program(module, None, "llvm", ops=[relay.op.get("nn.conv2d")])
    record = MeasureInput(task.target, task, task.config_space.get(4)), MeasureResult((1,), 0, 0, 0)
    with autotvm.apply_history_best([record]):
        assert_close(baton.compile(module).run({"x": X})["out0"], 2 * X)
    assert tiles[-1] == 8

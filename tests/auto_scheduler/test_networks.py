"""The auto-scheduler's interface, with scripted timings."""

import numpy as np
import pytest
from transforms.tuning.models import configs_used, narrow_knobs, scripted, wide_wins

import baton
from baton import auto_scheduler, relay


@pytest.fixture
def network():
    random = np.random.default_rng(0)
    params = {name: random.random(shape, "float32") for name, shape in {"a": (24, 16), "b": (24, 24)}.items()}
    a, b = (relay.var(name, shape=value.shape) for name, value in params.items())
    y = relay.var("x", shape=(2, 16))
    for weight in (a, b, b):
        y = relay.tanh(relay.nn.dense(y, weight))
    return baton.IRModule.from_expr(y), params


@pytest.mark.parametrize("chosen", [slice(None), slice(1, 2)])
def test_the_chosen_tasks_are_tuned_and_a_build_follows_the_log(network, chosen, tmp_path, monkeypatch):
    narrow_knobs(monkeypatch, [0, 4])
    scripted(monkeypatch, wide_wins)
    module, params = network
    tasks, weights = auto_scheduler.extract_tasks(module["main"], params, "llvm")
    assert weights == [1, 2] and tasks[0].compute_dag.flop_ct == 2 * 2 * 16 * 24
    log = tmp_path / "log.json"
    options = auto_scheduler.TuningOptions(
        20, runner=auto_scheduler.LocalRunner(repeat=10), measure_callbacks=[auto_scheduler.RecordToFile(log)]
    )
    auto_scheduler.TaskScheduler(tasks[chosen], weights[chosen], load_log_file=log).tune(options)
    best = baton.TuningRecords.load(log).best()
    assert best.keys() == {task.workload_key for task in tasks[chosen]}
    used = configs_used(monkeypatch)
    with auto_scheduler.ApplyHistoryBest(log):
        relay.build(module, "llvm", params=params)
    assert used[-1] == best[tasks[1].workload_key].config


def test_what_cannot_be_done_is_said(network, tmp_path):
    with pytest.warns(UserWarning, match="there is no log"), auto_scheduler.ApplyHistoryBest(tmp_path / "none.json"):
        tasks, _ = auto_scheduler.extract_tasks(*network, "llvm")
    with pytest.raises(baton.BatonError, match="RecordToFile"):
        auto_scheduler.TaskScheduler(tasks).tune(auto_scheduler.TuningOptions(10))
    with pytest.raises(baton.BatonError, match="autotvm"):
        auto_scheduler.SearchTask(func=print, args=(), target="llvm")

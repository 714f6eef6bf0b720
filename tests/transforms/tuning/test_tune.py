"""`baton.tune`, its records, and compiling with them."""

import json
import math
import time
from collections import Counter
from contextlib import nullcontext
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import assert_close
from transforms.tuning import faulty_worker
from transforms.tuning.models import X, configs_used, dense, expected, narrow_knobs, scripted, wide_wins

import baton
from baton import relay
from baton.base import dims, target
from baton.cli.commands import app
from baton.compiler.tuning_records import TuningRecord, recording, target_key
from baton.frontends.relay_json import save_json
from baton.transforms.tuning import confirmation, cost_model, processes, run, tasks, trial, tune
from baton.transforms.tuning.search import Search
from baton.transforms.tuning.task_search import Conditions, TaskSearch

LONG = 600  # Seconds. These runs end when their space is used up.


@pytest.fixture
def script(monkeypatch):
    return partial(scripted, monkeypatch)


def winners(records):
    return [record.config["vectors"] for record in records.best().values()]


def test_the_command_tunes_and_the_others_take_its_records(command_line, monkeypatch, tmp_path):
    narrow_knobs(monkeypatch, [0, 1])
    (tmp_path / "net.json").write_text(save_json(dense(dims.Symbol("n"))))
    np.savez("in.npz", x=X)
    status, output, _ = command_line(f"tune net.json -i in.npz --seconds {LONG} --output records.json --threads 1")
    assert status == 0 and "records.json holds 1 trial of 1 workload" in output
    [first, *_] = records = list(baton.TuningRecords.load("records.json"))
    assert (first.kind, first.error, first.threads) == ("trial", None, 1) and first.seconds > 0

    baton.TuningRecords([*records, replace(first, kind="choice")]).save("records.json")
    used = configs_used(monkeypatch)
    for line in (
        "compile net.json -o net.baton --input-shapes x:[6,40]",
        "bench net.json -i in.npz --repeat 1",
        "run net.json -i in.npz -o out.npz",
    ):
        assert command_line(f"{line} --tuning-records records.json")[0] == 0
    assert used == [first.config] * 3
    assert_close(np.load("out.npz")["out0"], expected())
    assert "already compiled" in command_line("run net.baton --tuning-records records.json")[2]


def test_bad_candidates_cost_only_their_own_records(monkeypatch, tmp_path):
    narrow_knobs(monkeypatch, [0, 1, 3, 4])
    monkeypatch.setattr(processes, "serve", faulty_worker.serve)
    monkeypatch.setattr(confirmation, "losers", lambda *_: [])
    records = baton.tune(dense(), LONG, output=tmp_path / "records.json", timeout=LONG)
    errors = {record.config["vectors"]: record.error for record in records}
    assert errors == {1: trial.CRASHED, 3: trial.WRONG_ANSWER, 4: None} and winners(records) == [4]
    assert baton.TuningRecords.load(tmp_path / "records.json") == records


def test_a_worker_that_hangs_is_replaced():
    def ask(vectors, timeout):
        return processes.attempt(process, {"config": {"vectors": vectors}}, True, timeout)

    process = processes.Process(faulty_worker.serve)
    assert ask(faulty_worker.HANGS, 0.2).error == trial.TIMED_OUT
    assert ask(faulty_worker.FASTEST, LONG).ratio == 0.5
    process.close()


def test_an_interrupt_and_a_cut_off_line_lose_nothing(script, monkeypatch, tmp_path):
    def interrupted(each):
        if len(first.asked) == 3:
            raise KeyboardInterrupt
        return wide_wins(each)

    narrow_knobs(monkeypatch, [0, 1, 2, 3, 4])
    first, path = script(interrupted), tmp_path / "records.json"
    with pytest.raises(KeyboardInterrupt):
        baton.tune(dense(), LONG, output=path)
    kept = list(baton.TuningRecords.load(path))
    assert [record.config for record in kept if record.kind != "choice"] == [each.config for each in first.asked[:2]]
    path.write_bytes(path.read_bytes() + path.read_bytes()[:70])
    script(wide_wins)
    with pytest.warns(UserWarning, match="was cut off"):
        records = baton.tune(dense(), LONG, output=path)
    assert list(records)[: len(kept)] == kept and baton.TuningRecords.load(path) == records
    assert sorted(each.config["vectors"] for each in records if each.kind == "trial") == [1, 2, 3, 4]
    assert winners(records) == [4]


def test_a_lucky_trial_and_a_loser_in_the_model_are_not_kept(script, monkeypatch):
    narrow_knobs(monkeypatch, [0, 4])
    script(lambda each: 0.5 if each.rounds < 10 else 0.99)
    assert [record.kind for record in baton.tune(dense(), LONG)] == ["trial", "retrial"]
    script(wide_wins, losers=lambda module, inputs, found, *_: list(found))
    records = baton.tune(dense(), LONG)
    assert [record.kind for record in records].count("choice") == 2 and not records.best()


def two_products():
    """The second has three times the work of the first."""
    y = relay.var("x", shape=(6, 40))
    for units, inputs in ((96, 40), (120, 96)):
        y = relay.nn.relu(relay.nn.dense(y, relay.const(np.ones((units, inputs), "float32"))))
    return baton.IRModule.from_expr(y)


def test_the_whole_model_blames_the_layer_that_slowed(monkeypatch):
    module, conditions = confirmation.numbered(two_products()), Conditions(target.host(), "float32", 1, 0)
    found = tasks.extract(module, target.host(), "float32", {})
    race, elsewhere = confirmation._race, iter([0, 9])

    def rigged(*arguments):
        [change, *_] = race(*arguments)
        assert {task.places[0] for task in found} <= change.keys()
        return [Counter({found[0].places[0]: -5, found[1].places[0]: 1, "elsewhere": next(elsewhere)})] * 5

    monkeypatch.setattr(confirmation, "_race", rigged)
    models = confirmation.rivals(module, {task: task.default for task in found}, conditions, lambda *_: None)
    assert [confirmation.losers(models, {"x": X}, found, 0, math.inf) for _ in range(2)] == [found[1:], found]


def test_the_budget_is_kept_and_shared_by_weight(script, monkeypatch):
    measurer = script(lambda each: 1.1)
    monkeypatch.setattr(run, "time", type("Clock", (), {"monotonic": lambda: len(measurer.asked)}))
    baton.tune(two_products(), 40)
    shares = Counter(each.layer.result.shape[-1] for each in measurer.asked)
    assert shares.total() == 40 and shares[120] in range(28, 33)


def test_symbolic_layers_are_measured_at_the_sizes_of_the_example(script, monkeypatch):
    narrow_knobs(monkeypatch, [0, 4])
    measurer, module = script(wide_wins), dense(dims.Symbol("n"))
    records = baton.tune(module, LONG, inputs={"x": X})
    [first, *_] = measurer.asked
    assert first.layer.operands[0].shape == X.shape and first.layer.call().tensor_type.shape == (dims.Symbol("n"), 96)
    assert len(json.loads(trial.serve(trial.encode(first.to_json(), timed=True)))["times"]) >= first.rounds
    used = configs_used(monkeypatch)
    assert_close(baton.compile(module, tuning=records).run({"x": X})["out0"], expected())
    assert [config["vectors"] for config in used] == [4]
    with pytest.warns(UserWarning, match="with n = 1"):
        baton.tune(module, LONG)


def test_records_apply_only_where_they_were_made(monkeypatch):
    [task] = tasks.extract(dense(), target.host(), "float32", {})
    record, used = (
        TuningRecord("choice", target_key(target.host()), task.workload, {"vectors": 1}),
        configs_used(monkeypatch),
    )
    changes = {
        "other shapes": {"workload": "x"},
        "for elsewhere": {"target": "elsewhere"},
        "with `exact`": {"exact": True},
    }
    for reason, change in changes.items():
        with pytest.warns(UserWarning, match=reason):
            baton.compile(dense(), tuning=baton.TuningRecords([replace(record, **change)]))
    baton.compile(dense(), tuning={task.workload: {"vectors": 1, "retired": 7}})
    assert used == [{}, {}, {}, {"vectors": 1, "retired": 7}]


def test_files_as_editors_save_them_and_files_that_are_not_records(tmp_path):
    path, records = tmp_path / "r.json", baton.TuningRecords([TuningRecord("trial", "t", "w", {"a": 1}, error="e")] * 2)
    records.save(path)
    text = path.read_text()
    for encoding in ("utf-8-sig", "utf-16"):
        path.write_bytes(text.replace("\n", "\r\n\r\n").strip().encode(encoding))
        assert baton.TuningRecords.load(path) == records
    row = json.loads(text.splitlines()[0])
    bad = {"version 2": row | {"version": 2}, "damaged": row | {"config": 3}, "does not hold tuning": {"my": "notes"}}
    bad["it has no workload"] = {key: value for key, value in row.items() if key != "workload"}
    for message, content in bad.items():
        path.write_text(json.dumps(content))
        with pytest.raises(baton.BatonError, match=message):
            baton.tune(dense(), output=path)
        assert json.loads(path.read_text()) == content


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"seconds": 0}, "positive"),
        ({"seconds": math.nan}, "positive"),
        ({"target": "llvm -mtriple=aarch64-apple-darwin"}, "cannot be timed here"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(baton.BatonError, match=message):
        baton.tune(dense(), **arguments)


@pytest.mark.parametrize(
    ("layout", "is_cut_off"),
    [
        ("{a}{b}", False),
        ("{a}\r{b}", False),
        ("\ufeff{a}\r\n\ufeff{b}\r\n\0\0\0", False),
        ("{a}\n{a:.50}{b}\n", True),
        ("{a}\n{b}{a:.50}", True),
    ],
)
def test_joined_and_shared_files_lose_no_whole_record(tmp_path, layout, is_cut_off):
    path, records = tmp_path / "r.json", [TuningRecord("trial", "t", name, {"a": 1}, error="e") for name in "abc"]
    baton.TuningRecords(records).save(path)
    a, b, _ = path.read_text().splitlines()
    path.write_bytes(layout.format(a=a, b=b).encode())
    with pytest.warns(UserWarning, match="was cut off") if is_cut_off else nullcontext():
        assert list(baton.TuningRecords.load(path)) == records[:2]
        with recording(path) as write:
            write(records[2])
        assert list(baton.TuningRecords.load(path)) == records


def test_the_commands_budget_counts_from_its_start(monkeypatch, tmp_path):
    budgets = []
    monkeypatch.setattr(tune, "tune", lambda _, seconds, **__: budgets.append(seconds) or baton.TuningRecords())
    (tmp_path / "net.json").write_text(save_json(dense()))
    line = ["tune", str(tmp_path / "net.json"), "--seconds", "9000", "-o", str(tmp_path / "r.json")]
    app(line, standalone_mode=False, obj=time.monotonic() - 3000)
    assert 3000 < budgets[0] <= 6000


def test_a_model_with_nothing_to_tune(script):
    script(wide_wins)
    with pytest.warns(UserWarning, match="no convolution or matrix product"):
        assert len(baton.tune(baton.IRModule.from_expr(relay.exp(relay.var("x", shape=(3,)))))) == 0


def test_a_record_from_another_release_is_passed_over():
    [task] = tasks.extract(dense(), target.host(), "float32", {})
    search = TaskSearch(task, Conditions(target.host(), "float32", 1, 0), None)
    search.learn(replace(search.record("trial", {"vectors": 99}), seconds=1, default_seconds=2))
    assert search.challenger is None


@given(sizes=st.lists(st.integers(1, 4), max_size=3), batch=st.integers(1, 5))
def test_a_search_proposes_each_allowed_point_once(sizes, batch):
    search, seen = Search(sizes, lambda point: {}, None, lambda point: sum(point) != 1), []
    while points := search.propose(batch):
        seen += points
        for point in points:
            search.observe(point, math.inf if sum(point) == 2 else 1 + sum(point))
    assert sorted(seen) == [point for point in np.ndindex(*sizes) if sum(point) != 1]


@pytest.mark.parametrize("has_xgboost", [True, False])
def test_a_search_finds_the_bottom_of_a_bowl(has_xgboost, monkeypatch):
    """Drawn at random, one point in 1,400 would be as near."""
    if has_xgboost:
        pytest.importorskip("xgboost")
        model = cost_model.CostModel()
    else:
        monkeypatch.setattr(cost_model, "find_spec", lambda name: None)
        with pytest.warns(UserWarning, match="XGBoost is missing"):
            model = cost_model.CostModel()
    search, costs = Search([10] * 4, lambda point: dict(zip("abcd", point, strict=True)), model), []
    for _ in range(100):
        [point] = search.propose()
        costs.append(1 + sum((a - b) ** 2 for a, b in zip(point, (7, 2, 9, 0), strict=True)))
        search.observe(point, costs[-1])
    assert min(costs) <= 2 and model.ready == has_xgboost

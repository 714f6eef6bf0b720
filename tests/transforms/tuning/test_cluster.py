"""Tuning and calibrating on a Dask cluster of `dask scheduler` and three of `dask worker`, bound to 127.0.0.1."""

import os
import signal
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from transforms.tuning.models import RANDOM, dense, narrow_knobs

import baton
from baton import relay
from baton.base import cluster, target
from baton.frontends.relay_json import save_json
from baton.transforms.tuning import remote

distributed = pytest.importorskip("distributed")

SAMPLES = [{"x": RANDOM.standard_normal((6, 40)).astype("float32") * (1 + number)} for number in range(9)]
LOCAL = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    """It is not the default client: the command has none."""
    folder = tmp_path_factory.mktemp("dask")
    environment, card = os.environ | {"DASK_TEMPORARY_DIRECTORY": str(folder)}, str(folder / "scheduler.json")
    roles = [["scheduler", "--port", "0"], *[["worker", "--nthreads", "1", "--no-nanny"]] * 3]
    commands = [[sys.executable, "-m", "dask", *role, *LOCAL, "--scheduler-file", card] for role in roles]
    processes = [subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL) for command in commands]
    try:
        with distributed.Client(scheduler_file=card, timeout=120, set_as_default=False) as client:
            client.wait_for_workers(3, 120)
            yield client
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_sharded_calibration_equals_that_of_one_process(client):
    sharded = baton.calibrate(dense(), iter(SAMPLES), per_channel=True, scheduler=client.scheduler.address)
    assert sharded == baton.calibrate(dense(), SAMPLES, per_channel=True)
    assert sharded.ranges()["x"][1] == max(sample["x"].max() for sample in SAMPLES)
    assert sum(map(bool, client.run(lambda dask_worker: dask_worker.state.executed_count).values())) > 1


def test_a_partitioned_model_through_the_command(client, command_line, tmp_path):
    pytest.importorskip("onnxruntime")
    (tmp_path / "net.json").write_text(save_json(dense()))
    np.savez("data.npz", x=np.stack([sample["x"] for sample in SAMPLES]))
    line = "calibrate net.json --data data.npz --backend onnxruntime --output"
    assert command_line(f"{line} many.json --scheduler {client.scheduler.address}")[0] == 0
    assert command_line(f"{line} one.json")[0] == 0
    assert baton.Calibration.load("many.json") == baton.Calibration.load("one.json")


def test_tuning_through_the_command(client, command_line, monkeypatch, tmp_path):
    narrow_knobs(monkeypatch, [0, 1])
    (tmp_path / "net.json").write_text(save_json(dense()))
    line = f"tune net.json -o records.json --seconds 600 --timeout 200 --scheduler {client.scheduler.address}"
    assert command_line(line)[0] == 0
    trials = [record for record in baton.TuningRecords.load("records.json") if record.kind == "trial"]
    assert trials and all(record.seconds for record in trials)


def test_calibration_outlives_the_only_worker_that_holds_the_model(client):
    """It leaves two workers, for the tests after it."""

    def holders():
        return next((held for key, held in client.who_has().items() if key.startswith("str-")), ())

    def samples():
        yield from SAMPLES[:4]
        while len(held := holders()) != 1:
            client.amm.run_once()  # It drops spare copies, as it does by itself every few seconds.
        os.kill(client.run(os.getpid)[held[0]], signal.SIGKILL)
        yield from SAMPLES[4:]

    assert baton.calibrate(dense(), samples(), scheduler=client) == baton.calibrate(dense(), SAMPLES)


def test_a_worker_names_the_bad_sample(client):
    module = baton.IRModule.from_expr(relay.log(relay.var("x", shape=(2,))))
    samples = [{"x": np.array([1, value], "float32")} for value in (1, 2, -1, 3)]
    with pytest.raises(baton.BatonError, match=r"sample 2: .* holds NaN"):
        baton.calibrate(module, samples, scheduler=client)


def test_only_workers_with_the_targets_cpu_measure(client):
    here = target.host()
    assert remote.suits(here, here) and not remote.suits(replace(here, cpu="other"), here)
    other = "aarch64" if here.arch == "x86_64" else "x86_64"
    with pytest.raises(baton.BatonError, match="no worker of the cluster has the target's CPU"):
        baton.tune(dense(), target=f"llvm -mtriple={other}-linux-gnu", scheduler=client)


def test_a_killed_worker_loses_no_record(client, monkeypatch, tmp_path):
    """It leaves one worker, for the test after it."""
    narrow_knobs(monkeypatch, [0, 1, 2, 3, 4])
    victim, submit, submitted = min(client.run(os.getpid).values()), client.submit, []

    def submit_and_kill(*args, **kwargs):
        submitted.append(submit(*args, **kwargs))
        if len(submitted) == 4:  # Both workers have a trial of the second batch.
            os.kill(victim, signal.SIGKILL)
        return submitted[-1]

    monkeypatch.setattr(client, "submit", submit_and_kill)
    records = baton.tune(dense(), 600, output=tmp_path / "records.json", scheduler=client, threads=1, timeout=200)
    trials = [record for record in records if record.kind == "trial"]
    assert sorted(record.config["vectors"] for record in trials) == [1, 2, 3, 4]
    assert all(record.seconds for record in trials) and len(client.nthreads()) == 1
    assert baton.TuningRecords.load(tmp_path / "records.json") == records


def test_the_records_outlive_the_last_worker(client, monkeypatch):
    narrow_knobs(monkeypatch, [0, 1, 2])
    monkeypatch.setattr(cluster, "_PATIENCE", 0.1)
    victims, submit, submitted = client.run(os.getpid).values(), client.submit, []

    def kill_and_submit(*args, **kwargs):
        for victim in victims if submitted and all(future.done() for future in submitted) else ():
            os.kill(victim, signal.SIGKILL)
        submitted.append(submit(*args, **kwargs))
        return submitted[-1]

    monkeypatch.setattr(client, "submit", kill_and_submit)
    with pytest.warns(UserWarning, match="stopped early: .* no workers"):
        records = baton.tune(dense(), 600, scheduler=client, threads=1, timeout=200)
    assert [record.kind for record in records] == ["trial"]

"""`torch.compile` sees every change to a weight that it compiled in, without reading them all on each call."""

import ctypes
import os

import numpy as np
import pytest
from frontends.torch.eager import seeded, torch

from baton.export import torch_weights
from baton.export.torch_weights import Snapshot
from baton.runtime import written_pages

SIZE = 40_000


@pytest.fixture(params=["as the kernel allows", "without the kernel"])
def either_way(request, monkeypatch):
    if request.param == "without the kernel":
        monkeypatch.setattr(written_pages, "_kernel", lambda _: None)


def mapped(folder, shared):
    seeded(SIZE).numpy().tofile(folder / "weights")
    return torch.from_file(str(folder / "weights"), shared=shared, size=SIZE)


def fused_step(weight, place):
    weight.grad = torch.zeros(SIZE).index_fill(0, torch.tensor(place), 1)
    torch.optim.SGD([weight], fused=True).step()


def read_into(weight, place):
    reader, writer = os.pipe()
    os.write(writer, b"abcd")
    os.readv(reader, [weight.detach().numpy()[place : place + 1]])
    os.close(reader), os.close(writer)


@pytest.mark.parametrize("home", ["heap", "file"])
@pytest.mark.parametrize("place", [0, SIZE // 2, SIZE - 1])
def test_every_way_to_write_is_seen(home, place, either_way, tmp_path):
    weight = torch.nn.Parameter(seeded(SIZE) if home == "heap" else mapped(tmp_path, False))
    view, address = weight.detach().numpy(), weight.data_ptr()
    for change in (
        lambda: weight.data[place].add_(1),
        lambda: np.add.at(view, place, 1),
        lambda: ctypes.memset(address + 4 * place, 1, 4),
        lambda: fused_step(weight, place),
        lambda: read_into(weight, place),
        lambda: setattr(weight, "data", weight.data + 1),
    ):
        snapshot = Snapshot([weight])
        assert snapshot.matches([weight])
        change()
        assert not snapshot.matches([weight]) and not snapshot.matches([weight])


def test_the_same_values_match_wherever_they_are(either_way):
    snapshot = Snapshot([weight := seeded(200, 200).t(), torch.zeros(0)])
    assert snapshot.matches([weight.mul_(1), torch.zeros(0)])
    assert snapshot.matches([copy := weight.clone(), torch.zeros(0)])
    assert not snapshot.matches([copy.neg_(), torch.zeros(0)])


def test_a_later_snapshot_hides_no_change_from_an_earlier_one():
    earlier = Snapshot([weight := seeded(SIZE)])
    weight[SIZE // 2] += 1
    later = Snapshot([weight[1000:]])
    assert later.matches([weight[1000:]]) and not earlier.matches([weight])


def test_a_write_through_another_mapping_is_seen(tmp_path):
    snapshot = Snapshot([weight := mapped(tmp_path, True)])
    np.memmap(tmp_path / "weights", "float32")[SIZE // 2] += 1
    assert not snapshot.matches([weight])


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_sees_its_own_writes():
    snapshot = Snapshot([weight := seeded(SIZE)])
    if not (child := os.fork()):
        weight.numpy()[SIZE // 2] += 1
        os._exit(snapshot.matches([weight]))
    assert os.waitpid(child, 0)[1] == 0 and snapshot.matches([weight])


def test_watched_pages_are_not_read(monkeypatch):
    snapshot, read, digest = Snapshot([weight := seeded(100 * SIZE)]), [], torch_weights._digest
    monkeypatch.setattr(torch_weights, "_digest", lambda buffers: read.extend(buffers) or digest(buffers))
    assert snapshot.matches([weight])
    assert (sum(map(len, read)) < weight.nbytes / 100) == bool(written_pages._kernel(os.getpid()))

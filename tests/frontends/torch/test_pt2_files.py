import json
import pickle
import zipfile

import numpy as np
import pytest
from frontends.torch.eager import Calls, assert_same, check, seeded, torch

import baton

nn = torch.nn


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    net = Calls(
        lambda self, x: {"scores": self.fc(x).relu_() * self.table if x.shape[0] != 7 else x},
        fc=nn.Linear(3, 2),
        table=seeded(2),
    )
    path = tmp_path_factory.mktemp("pt2") / "net.pt2"
    program = torch.export.export(net, (seeded(4, 3),), dynamic_shapes={"args": ({0: torch.export.Dim.AUTO},)})
    torch.export.save(program, path)
    return net, path


def rewritten(path, folder, suffix, change):
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(folder / "changed.pt2", "w") as new:
        for name in old.namelist():
            new.writestr(name, change(old.read(name)) if name.endswith(suffix) else old.read(name))
    return folder / "changed.pt2"


def test_a_file_keeps_its_symbolic_sizes_and_its_guards(saved):
    net, path = saved
    model = baton.compile(path)
    assert model.output_names == ("scores",)
    check(model, net, seeded(5, 3))
    with pytest.raises(baton.BatonError, match=r"torch\.export allowed"):
        model.run({"args_0": seeded(7, 3)})
    with pytest.raises(baton.BatonError, match="the model expects"):
        baton.load(path, shapes={"args_0": (4, 5)})


def test_the_command_runs_a_file(saved, command_line):
    net, path = saved
    np.savez("in.npz", args_0=(x := seeded(2, 3)).numpy())
    assert command_line(f"run {path} --inputs in.npz --output out.npz")[0] == 0
    assert_same(dict(np.load("out.npz")), net(x))


class Leaves:
    """Unpickling it leaves a file behind."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_nothing_in_a_file_is_run(saved, tmp_path):
    path, mark = saved[1], tmp_path / "mark"
    code = f"open({str(mark)!r}, 'w')"

    def with_guard(content):
        return json.dumps(json.loads(content) | {"guards_code": [code]})

    baton.load(rewritten(path, tmp_path, "sample_inputs/model.pt", lambda _: pickle.dumps(Leaves(mark))))
    baton.load(rewritten(path, tmp_path, "models/model.json", with_guard))
    for suffix, old, new, message in (
        ("models/model.json", '"expr_str": "', f'"expr_str": "{code} and ', "is not a size"),
        ("models/model.json", '"p_fc_bias"', f'"p={code}"', "is not a name"),
        ("models/model.json", "torch.ops.aten.relu_.default", "torch.save", "torch.save, which is not supported"),
        ("weights_config.json", '"use_pickle": false', '"use_pickle": true', "as a pickle"),
    ):
        with pytest.raises(baton.BatonError, match=message):
            baton.load(rewritten(path, tmp_path, suffix, lambda text: text.decode().replace(old, new)))  # noqa: B023
    assert not mark.exists()


def test_a_damaged_file_is_named(saved, tmp_path):
    (cut := tmp_path / "cut.pt2").write_bytes(saved[1].read_bytes()[:500])
    for path in (cut, rewritten(saved[1], tmp_path, "weight_0", lambda content: content[:8])):
        with pytest.raises(baton.BatonError, match="truncated or damaged"):
            baton.load(path)

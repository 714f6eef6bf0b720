from typing import NamedTuple

import numpy as np
import pytest
from frontends.torch.eager import Calls, assert_same, check, seeded, torch

import baton
from baton import ir, relay

nn, Dim = torch.nn, torch.export.Dim


def operators(module):
    return [node.op.name for node in ir.post_order(module["main"]) if isinstance(node, ir.Call)]


class Scores(NamedTuple):
    best: object
    rest: object


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(20, 8), nn.Embedding(12, 8)
        self.block = nn.TransformerEncoderLayer(8, 2, 16, activation="gelu", batch_first=True)

    def forward(self, ID, extra, *, scale=1.0):
        x = self.words(ID) + self.places(torch.arange(ID.shape[1])) * scale
        y = self.block(x, src_key_padding_mask=extra["padding"])
        return Scores(y[:, -1] / ID.shape[1] ** 0.5, {"none": None, "tail": y[:, 1:].flatten(1)})


def test_one_compile_serves_every_size_that_the_export_allows():
    def inputs(batch, length):
        ids = torch.arange(batch * length).reshape(batch, length) % 20
        return ids, {"padding": (ids % 5 == 4) & (torch.arange(length) > 0)}

    torch.manual_seed(0)
    net, axes = Tagger().eval(), {0: Dim("batch"), 1: Dim("length", min=3, max=12)}
    shapes = {"ID": axes, "extra": {"padding": axes}, "scale": None}
    module = baton.from_torch(net, inputs(2, 5), {"scale": 1.0}, dynamic_shapes=shapes)
    assert {"baton.attention", "nn.layer_norm", "baton.gelu"} <= set(operators(module))
    assert {"words", "block.linear1"} <= {str(node.span) for node in ir.post_order(module["main"])}
    model = baton.compile(module)
    assert (model.input_names, model.output_names) == (("ID", "extra_padding"), ("best", "rest_tail"))
    assert "ID: int64[batch, length]" in repr(model)
    for size in ((1, 3), (3, 12)):
        ids, extra = inputs(*size)
        assert_same(model.run({"ID": ids, "extra_padding": extra["padding"]}), net(ids, extra))
    with pytest.raises(baton.BatonError, match="needs length to be at most 12"):
        model.run({"ID": np.zeros((1, 13), int), "extra_padding": np.zeros((1, 13), bool)})
    with pytest.raises(baton.BatonError, match="-1 is negative"):
        model.run({"ID": np.full((1, 3), -1), "extra_padding": np.zeros((1, 3), bool)})


def test_image_sizes_may_be_symbolic_and_weights_are_copied():
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 4, 3, 2, 1), nn.BatchNorm2d(4), nn.ReLU(inplace=True), nn.MaxPool2d(2)
    net = nn.Sequential(*layers, nn.Upsample(scale_factor=1.5, mode="bilinear"), nn.Dropout()).eval()
    model = baton.compile(baton.from_torch(net, seeded(1, 3, 16, 20), dynamic_shapes=[{2: Dim.AUTO, 3: Dim.AUTO}]))
    check(model, net, seeded(1, 3, 21, 14))
    expected = net(x := seeded(1, 3, 12, 12))
    net[0].weight.data.zero_()
    assert_same(model.run({"input": x}), expected)


def test_recurrent_layers_are_loops():
    torch.manual_seed(0)
    net = Calls(
        lambda self, x, h: (self.lstm(x), self.gru(x, h), self.rnn(x[0]), self.narrow(x, (h[..., :2], h))),
        lstm=nn.LSTM(3, 4, 2, bidirectional=True),
        gru=nn.GRU(3, 4, 2, bias=False),
        rnn=nn.RNN(3, 4, nonlinearity="relu", batch_first=True),
        narrow=nn.LSTM(3, 4, proj_size=2, bidirectional=True),
    )
    inputs = seeded(5, 2, 3), seeded(2, 2, 4)
    module = baton.from_torch(net, inputs, dynamic_shapes={"args": ({0: Dim("steps")}, None)})
    assert operators(module).count("baton.recurrence") == 7
    check(baton.compile(module), net, seeded(9, 2, 3), inputs[1])


def test_cond_and_while_loop_follow_the_data():
    def forward(self, x):
        y = torch.cond(x.sum() > 0, lambda v: self.fc(v).relu(), lambda v: v.sin(), (x,))
        step = y.abs() + 1
        return torch.while_loop(lambda _, v: v.sum() < 50, lambda n, v: (n + 1, v + step), (torch.tensor(0), y))

    net = Calls(forward, fc=nn.Linear(3, 3))
    model = baton.compile(baton.from_torch(net, (seeded(2, 3),)))
    for x in (seeded(2, 3).abs(), -seeded(2, 3).abs()):
        y = net.fc(x).relu() if x.sum() > 0 else x.sin()
        iterations = ((50 - y.sum()) / (y.abs() + 1).sum()).ceil().long()
        assert_same(model.run({"args_0": x}), (iterations, y + iterations * (y.abs() + 1)))


def test_a_branch_that_python_took_is_checked_on_each_run():
    net = Calls(lambda _, x, y: x + 1 if x.shape[0] % 2 == 0 else x - y)
    x = seeded(4)
    model = baton.compile(baton.from_torch(net, (x, x), dynamic_shapes={"args": ({0: Dim.AUTO}, None)}))
    check(model, net, seeded(6), x)
    with pytest.raises(baton.BatonError, match=r"torch\.export allowed"):
        model.run({"args_0": seeded(5), "args_1": x})


def counted(self, x):
    self.calls += 1
    return x * self.calls


@pytest.mark.parametrize(
    ("net", "message"),
    [
        (nn.Sequential(nn.Dropout()), r"training mode, in which layer '0' drops values at random; call \.eval"),
        (nn.Sequential(nn.BatchNorm1d(3)), "training mode, in which layer '0' updates its statistics"),
        (Calls(lambda _, x: x.lgamma() + torch.rand(3)), r"(?s)not supported:.*aten\.lgamma.*aten\.rand"),
        (Calls(lambda _, x: x if x.sum() > 0 else -x), r"torch\.export cannot trace Calls"),
        (torch.relu, "takes a torch.nn.Module or an ExportedProgram"),
    ],
)
def test_what_cannot_be_right_is_refused(net, message):
    with pytest.raises(baton.BatonError, match=message):
        baton.from_torch(net, (seeded(2, 3),))


def test_changes_that_the_model_leaves_out_get_a_warning():
    with pytest.warns(UserWarning, match="changes 'calls' as it runs"):
        baton.from_torch(Calls(counted, calls=0), (seeded(3),))
    with pytest.warns(UserWarning, match="changes its input 'args_0' in place"):
        baton.from_torch(Calls(lambda _, x: x.mul_(2) + 1), (seeded(3),))


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_from_pytorch_gives_a_traced_module_and_its_parameters():
    net = Calls(
        lambda self, ids, pair: self.fc(self.table(ids).view(ids.size(0), -1)).relu_() + pair[0].lgamma() * pair[1],
        table=nn.Embedding(5, 2),
        fc=nn.Linear(6, 4),
    )
    ids, pair = torch.tensor([[1, 2, 4]] * 3), (torch.ones(4), seeded(4))
    traced, infos = torch.jit.trace(net, (ids[:2], pair)), [("ids", (3, 3)), ("pair", ((4,), ((4,), "float32")))]
    custom = {"aten::lgamma": lambda inputs, types: inputs[0] - relay.const(1, types[0])}  # Right at 1.
    module, params = relay.frontend.from_pytorch(traced, infos, custom)
    assert list(params) == ["table.weight", "fc.weight", "fc.bias"]
    assert [param.name_hint for param in module["main"].params] == ["ids", "pair_0", "pair_1", *params]
    check(baton.compile(module, params=params), net, ids, pair)
    with pytest.raises(baton.BatonError, match="takes 2 inputs"):
        relay.frontend.from_pytorch(traced, infos[:1])

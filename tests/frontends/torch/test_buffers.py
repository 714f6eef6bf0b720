"""A module that changes its buffers becomes a model with state."""

import copy

import pytest
from frontends.torch.eager import Calls, assert_same, seeded, torch
from torch import nn

import baton


def sliding(self, x):
    window = torch.cat([self.a, x[:1]])
    self.a.copy_(window[1:])
    return window.sum(0)


def swapping(self, x):
    old, self.a, self.b = self.a, self.b + x, self.a
    return old


def through_data(self, x):
    self.a.data = self.a.data * 0.5 + x
    self.b.data.add_(self.a)
    return self.b * 2


def converting(self, x):
    self.whole.copy_(self.whole[0] + 3 * x[0])
    return self.whole * 0.5


def stateful(function):
    whole = nn.Buffer(torch.ones(2, 3, dtype=torch.long), persistent=False)
    return Calls(function, a=nn.Buffer(seeded(2, 3)), b=nn.Buffer(seeded(3, 2).T.contiguous()), whole=whole)


def check_sequence(model, net):
    for x in seeded(4, 2, 3):
        assert_same(model.run({"args_0": x}), net(x))


def test_each_way_to_change_a_buffer_gives_pytorchs_sequence():
    layers = nn.ModuleList(map(stateful, (sliding, through_data, converting)))
    net = Calls(lambda self, x: [self.inner(x), *(layer(x) for layer in self.layers)], layers=layers)
    net.inner = stateful(swapping)
    fresh, model = copy.deepcopy(net), baton.compile(baton.from_torch(net, (seeded(2, 3),)))
    check_sequence(model, net)
    model.reset()
    check_sequence(model, fresh)


def test_a_pt2_file_starts_from_the_buffers_that_it_was_saved_with(tmp_path):
    net = stateful(sliding)
    torch.export.save(torch.export.export(net, (seeded(2, 3),)), tmp_path / "stream.pt2")
    baton.compile(tmp_path / "stream.pt2").save(tmp_path / "stream.baton")
    check_sequence(baton.load_compiled(tmp_path / "stream.baton"), net)


def test_a_buffer_may_change_its_shape_only_if_nothing_reads_the_old_one():
    def growing(self, x):
        self.a = torch.cat([self.a, x])
        return self.a.sum(0)

    def noting(self, x):
        self.a = x.T
        return self.a + 1

    with pytest.raises(baton.BatonError, match="gives its buffer 'a' another shape"):
        baton.from_torch(stateful(growing), (seeded(2, 3),))
    check_sequence(baton.compile(baton.from_torch(stateful(noting), (seeded(2, 3),))), stateful(noting))

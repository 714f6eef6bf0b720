"""`torch.compile` sees every change to a weight, and hashes no matrix to do so."""

import ctypes

import numpy as np
import pytest
from frontends.torch.eager import Calls, seeded, torch

from baton import ir
from baton.export import torch_backend
from baton.export.torch_weights import fingerprint

nn = torch.nn


def fused_step(weight):
    weight.grad = torch.ones_like(weight)
    torch.optim.SGD([weight], lr=1, fused=True).step()


def changes(weight):
    """Ways round the version counter. The view and the address are taken ahead."""
    view, address = weight.detach().numpy().ravel(), weight.data_ptr()
    return [
        lambda: weight.data.view(-1)[0].add_(1),
        lambda: np.add.at(view, 1, 1),
        lambda: ctypes.memset(address + 8, 0, 4),
        lambda: fused_step(weight),
        lambda: setattr(weight, "data", weight.data + 1),
    ]


@pytest.mark.parametrize(("rows", "dtype"), [(1, torch.float32), (20, torch.float32), (1, torch.bfloat16)])
@torch.no_grad()
def test_matrices_are_read_where_they_lie(rows, dtype, monkeypatch):
    hashed, bodies, compile_module = [], [], torch_backend.compile_module
    monkeypatch.setattr(torch_backend, "fingerprint", lambda tensors: hashed.extend(tensors) or 0)
    monkeypatch.setattr(torch_backend, "compile_module", lambda m, **k: bodies.append(m) or compile_module(m, **k))
    torch.compiler.reset()
    net = Calls(lambda self, x: self.fc(x) @ self.w, fc=nn.Linear(37, 9), w=nn.Parameter(seeded(9, 5))).to(dtype)
    fast, x, tolerance = torch.compile(net, backend="baton"), seeded(rows, 37).to(dtype), 16 * torch.finfo(dtype).eps
    for change in [*changes(net.fc.weight), *changes(net.w)] if dtype is torch.float32 else [net.w.data.neg_] * 2:
        change()
        torch.testing.assert_close(fast(x), net(x), rtol=0, atol=tolerance * float(net(x).abs().max()))
    [module] = bodies
    assert {tensor.ndim for tensor in hashed} == {1}
    assert [node.args[0].tensor_type.shape for node in products(module)] == [(9, 37)]


def products(module):
    return [node for node in ir.post_order(module["main"]) if getattr(node, "op", None) == ir.Op.get("nn.dense")]


def test_the_fingerprint_of_other_weights_follows_their_values():
    weight = nn.Parameter(seeded(3, 4, 5))
    for change in changes(weight):
        before = fingerprint([weight.detach().clone(), torch.zeros(0)])
        assert fingerprint([weight, torch.zeros(0)]) == before
        change()
        assert fingerprint([weight, torch.zeros(0)]) != before

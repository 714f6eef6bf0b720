"""Comparing with eager PyTorch."""

import numpy as np
import pytest
from support import assert_close

import baton

torch = pytest.importorskip("torch", reason="install the torch extra")


class Calls(torch.nn.Module):
    """A function of a module and its inputs, as that module."""

    def __init__(self, function, **attributes):
        super().__init__()
        self.function = function
        for name, value in attributes.items():
            setattr(self, name, value)
        self.eval()

    def forward(self, *args):
        return self.function(self, *args)


def seeded(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape) + len(shape)))


def as_array(value):
    tensor = torch.as_tensor(value).detach()
    if tensor.dtype is torch.bfloat16:
        return tensor.float().numpy().astype(baton.base.dtypes.to_numpy("bfloat16"))
    return tensor.numpy()


def assert_same(outputs, expected, tolerance=None):
    leaves = [leaf for leaf in torch.utils._pytree.tree_leaves(expected) if leaf is not None]
    assert len(outputs) == len(leaves)
    wrong = []
    for (name, actual), leaf in zip(outputs.items(), leaves, strict=True):
        try:
            assert_close(np.asarray(actual), as_array(leaf), tolerance)
        except AssertionError as error:
            wrong.append(f"{name}: {error}")
    assert not wrong, "\n".join(wrong)


def check(model, net, *args, tolerance=None):
    with torch.no_grad():
        expected = net(*args)
    inputs = dict(zip(model.input_names, torch.utils._pytree.tree_leaves(args), strict=True))
    assert_same(model.run(inputs), expected, tolerance)

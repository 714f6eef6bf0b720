"""What eager PyTorch raises on, a compiled model raises on."""

import pytest
from frontends.torch.eager import Calls, check, seeded, torch

import baton
from baton.base.errors import InputError

F, t = torch.nn.functional, torch.tensor


def bounded(x, i):
    torch._check(i[0].item() < 3)
    return x + 1


def asserted_in_a_branch(x, i):
    def branch(x, i):
        torch._assert_async((i >= 0).all(), "a {} count")
        return x[:0].clone()

    return torch.cond(x.sum() < 100, branch, lambda x, i: x[:0].neg(), (x, i))


CASES = {
    "cross_entropy": (F.cross_entropy, [-1, 0]),
    "one_hot": (lambda x, i: F.one_hot(i, 3), [3, 0]),
    "gather": (lambda x, i: x.gather(1, i[None]), [0, -1]),
    "index_select": (lambda x, i: x.index_select(1, i), [0, -1]),
    "scatter": (lambda x, i: x.scatter(1, i[None], 2.0), [0, -1]),
    "index_add": (lambda x, i: x.index_add(1, i, x[:, :2], alpha=2), [0, -1]),
    "index_copy": (lambda x, i: x.index_copy(-1, i, x[:, :2]), [0, -1]),
    "index_fill": (lambda x, i: x.index_fill(1, i - 1, 5), [0, 4]),
    "repeat_interleave": (lambda x, i: x.repeat_interleave(i, 0, output_size=2), [2, 1]),
    "embedding_bag": (lambda x, i: F.embedding_bag(t([0, 1, 1]), x, i), [1, 2]),
    "binary_cross_entropy": (lambda x, i: F.binary_cross_entropy(x.sigmoid(), (i[:, None] / 2).expand(2, 3)), [3, 0]),
    "max_unpool": (lambda x, i: F.max_unpool1d(x[:, :2], torch.stack([i, i * 0 + t([3, 1])]), 2), [0, 4]),
    "max_of_none": (lambda x, i: x[x > i[0] - 9].max(), [99, 0]),
    "check": (bounded, [3, 0]),
    "branch": (asserted_in_a_branch, [-1, 0]),
}


@pytest.mark.parametrize("name", CASES)
def test_a_bad_value_is_an_error(name):
    (function, bad), x, good = CASES[name], seeded(2, 3), t([0, 2])
    net = Calls(lambda _, x, i: function(x, i))
    model = baton.compile(baton.from_torch(net, (x, good)))
    if name != "branch":  # Eager `torch.cond` compiles, which is slow.
        check(model, net, x, good)
        with pytest.raises((RuntimeError, IndexError)):
            function(x, t(bad))
    model.run({"args_0": x, "args_1": good})
    with pytest.raises(InputError):
        model.run({"args_0": x, "args_1": t(bad)})

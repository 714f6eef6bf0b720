import pytest
from frontends.torch.eager import Calls, seeded, torch

from baton.export import torch_backend

nn = torch.nn
pytestmark = pytest.mark.filterwarnings("error:Baton leaves")


@pytest.fixture
def compiles(monkeypatch):
    """The models that the back end has compiled."""
    models, compile_module = [], torch_backend.compile_module

    def recorded(module, **options):
        models.append(compile_module(module, **options))
        return models[-1]

    monkeypatch.setattr(torch_backend, "compile_module", recorded)
    torch.compiler.reset()
    return models


@torch.no_grad()
def test_sizes_and_weights_may_change(compiles):
    def forward(self, x):
        y = self.norm(self.fc(x))[:, None]
        return nn.functional.scaled_dot_product_attention(y, y, y).transpose(0, 2), x.shape[0] * 2

    net = Calls(forward, fc=nn.Linear(4, 8), norm=nn.LayerNorm(8))
    fast = torch.compile(net, backend="baton", dynamic=True, options={"threads": 1})
    for batch in (2, 5):
        torch.testing.assert_close(fast(x := seeded(batch, 3, 4)), net(x))
    assert len(compiles) == 1
    for change in (net.fc.weight.data.neg_, net.norm.bias.cos_):  # The first leaves the version counter as it is.
        change()
        torch.testing.assert_close(fast(x), net(x))
    assert len(compiles) == 2


def test_mutation_and_whole_number_arguments(compiles):
    def step(total, x, count):
        total += x[:count].sum(0) * count
        return total.t() * 2

    fast, ours, theirs = torch.compile(step, backend="baton"), torch.zeros(2, 3), torch.zeros(2, 3)
    for count in (2, 3, 4):
        x = seeded(5, 2, 3)
        torch.testing.assert_close(fast(ours, x, count), step(theirs, x, count), check_stride=True)
    torch.testing.assert_close(ours, theirs)
    assert len(compiles) == 2  # PyTorch takes the first count as a constant.


def test_gradients_and_unknown_operators_are_left_to_pytorch(compiles):
    net, x = nn.Linear(3, 1), seeded(2, 3)
    with pytest.warns(UserWarning, match="computes no gradients"):
        torch.compile(lambda x: net(x).sum(), backend="baton")(x).backward()
    torch.testing.assert_close(net.weight.grad, x.sum(0, keepdim=True))
    with pytest.warns(UserWarning, match=r"aten\.lgamma"):
        torch.testing.assert_close(torch.compile(lambda x: x.lgamma(), backend="baton")(x), x.lgamma())
    assert not compiles


@torch.no_grad()
def test_a_buffer_that_the_module_changes_leaves_the_other_weights_compiled_in(compiles):
    net = Calls(lambda self, x: self.fc(self.total.add_(x)), fc=nn.Linear(3, 2))
    net.register_buffer("total", torch.zeros(3))
    fast, x = torch.compile(net, backend="baton"), seeded(3)
    torch.testing.assert_close([fast(x) for _ in range(3)], [net.fc(x * count) for count in (1, 2, 3)])
    assert [len(model.input_names) for model in compiles] == [3]  # The buffer, x and the matrix.

"""What a module says about its gradients is obeyed, or differentiating it is an error."""

import numpy as np
import pytest

import baton

torch = pytest.importorskip("torch")
X = torch.tensor([0.25, 1.5, -2.0])


class Net(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


class StraightThrough(torch.autograd.Function):
    forward = staticmethod(lambda _, x: x.round())
    backward = staticmethod(lambda _, grad: grad)


rounded = StraightThrough.apply


def block(x):
    with torch.no_grad():
        scale, _ = (x * 2).max(0)
        with torch.enable_grad():
            square = x * x
    return x * scale + square


def with_mutation(x):
    with torch.set_grad_enabled(False):
        scale = rounded(x * 2).add_(1)
    return (x * scale).relu_()


def decorated(x):
    return x * torch.no_grad()(torch.sin)(x)


def changed_in_place(x):
    y = x * 2
    with torch.no_grad():
        y.clamp_(0, 1)
    return y * x


def by_frequency(x):
    return torch.nn.functional.embedding(torch.tensor([0, 0, 1]), x[:, None], scale_grad_by_freq=True)


@pytest.mark.parametrize("function", [block, with_mutation, decorated])
def test_no_grad_stops_the_gradient(function):
    x = X.clone().requires_grad_()
    function(x).sum().backward()
    step = baton.compile(baton.value_and_grad(baton.from_torch(Net(function), (X,)), "x"))
    np.testing.assert_allclose(step.run({"x": X})["x.grad"], x.grad, rtol=1e-5)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (rounded, "StraightThrough"),
        (lambda x: rounded(x).add_(x), "StraightThrough"),
        (changed_in_place, "in place"),
        (by_frequency, "scale_grad_by_freq"),
    ],
)
def test_a_rule_that_is_not_imported_runs_and_is_not_differentiated(function, cause):
    module = baton.from_torch(Net(function), (X,))
    np.testing.assert_allclose(baton.compile(module).run({"x": X})["out0"], function(X), rtol=1e-5)
    with pytest.raises(baton.BatonError, match=cause):
        baton.value_and_grad(module, "x")

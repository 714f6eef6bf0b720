"""An operator's result in a float16 module keeps its range and its digits, unless the module casts it."""

import numpy as np
import pytest
from frontends.torch.eager import torch

import baton

F = torch.nn.functional

OPERATORS = {
    "sum": lambda x: (x * 30000).sum(1),
    "mean": lambda x: x.mean(1),
    "var": lambda x: (x * 1000).var(1),
    "std": lambda x: x.std(1),
    "norm": lambda x: x.norm(dim=1),
    "cumsum": lambda x: x.cumsum(1),
    "logsumexp": lambda x: x.logsumexp(1),
    "scalars": lambda x: (x * 1e-9 + 1e-8) / 1e-9,
    "pow": lambda x: x**12,
    "addmm": lambda x: torch.addmm(x[0, 0], x[0, 1], x[0, 2], alpha=30000.1, beta=0.3),
    "addcmul": lambda x: torch.addcmul(x, x, x, value=30000.1),
    "lerp": lambda x: torch.lerp(x, x * x, 0.3),
    "softmax": lambda x: x.softmax(1),
    "log_softmax": lambda x: x.log_softmax(1),
    "layer_norm": lambda x: F.layer_norm(x, (4,)),
    "rms_norm": lambda x: F.rms_norm(x, (4,), eps=1e-6),
    "group_norm": lambda x: F.group_norm(x, 2),
    "instance_norm": F.instance_norm,
    "normalize": F.normalize,
    "cosine_similarity": lambda x: F.cosine_similarity(x, x + 1),
    "gelu": F.gelu,
    "silu": F.silu,
    "mish": F.mish,
    "selu": F.selu,
    "glu": F.glu,
    "softplus": F.softplus,
    "hardswish": F.hardswish,
    "leaky_relu": F.leaky_relu,
    "logsigmoid": F.logsigmoid,
    "mse_loss": lambda x: F.mse_loss(x * 1000, x),
    "smooth_l1_loss": lambda x: F.smooth_l1_loss(x * 3, x),
    "avg_pool": lambda x: F.avg_pool2d(x, 3),
    "interpolate": lambda x: F.interpolate(x, scale_factor=1.5, mode="bilinear"),
    "attention": lambda x: F.scaled_dot_product_attention(x, x, x),
}
CASTS = {
    "half": lambda x, like: x.half(),
    "to": lambda x, like: x.to(like),
    "type_as": lambda x, like: x.type_as(like),
    "copy": lambda x, like: torch.empty_like(like).copy_(x),
    "promotion": lambda x, like: torch.cat([x.long(), like]),
}


def results(functions, *inputs):
    class Net(torch.nn.Module):
        def forward(self, *args):
            return [function(*args).float() for function in functions.values()]

    model = baton.compile(baton.from_torch(Net(), inputs))
    outputs = model.run({name: x.numpy() for name, x in zip(model.input_names, inputs, strict=True)})
    return dict(zip(functions, outputs.values(), strict=True))


def test_results_are_not_rounded():
    x = (2 * torch.randn(2, 4, 4, 4, generator=torch.Generator().manual_seed(0))).half()
    actual = results(OPERATORS, x)
    assert not [name for name, f in OPERATORS.items() if not np.allclose(actual[name], f(x.float()), 2e-5, 5e-6)]


@pytest.mark.parametrize("others", [{}, {"decomposed": lambda x, like: torch.addcmul(like, like, like)}])
def test_the_module_rounds_where_it_asks_to(others):
    x, like = torch.tensor([2049, 1e5]), torch.zeros(2).half()
    actual = results(CASTS | others, x, like)
    for name, cast in CASTS.items():
        np.testing.assert_array_equal(actual[name], cast(x, like).float(), name)

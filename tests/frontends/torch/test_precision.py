"""Where the type that PyTorch computes in decides the result."""

import math

import numpy as np
from frontends.torch.eager import Calls, seeded, torch

import baton
from baton.ops import interpreter

F = torch.nn.functional


def assert_matches(function, *inputs, run=interpreter.run, rtol=0.0, atol=0.0):
    module = baton.from_torch(Calls(lambda _, *args: function(*args)), inputs)
    outputs = run(module, {f"args_{position}": x.numpy() for position, x in enumerate(inputs)})
    for (name, actual), expected in zip(outputs.items(), function(*inputs), strict=True):
        np.testing.assert_allclose(actual, expected.numpy(), rtol, atol, err_msg=name, strict=True)


def test_nothing_overflows_on_the_way_and_tails_are_kept():
    def functions(x):
        pairs, exponents = torch.stack([x, 2 * x], -1), torch.tensor([[-200], [0], [200]])
        spreads = pairs[:-2].std(-1), torch.stack([x, x])[:, :-2].var(0)
        spreads += (x[:-2].logcumsumexp(0),)
        return x.erfc(), F.softplus(-x), torch.hypot(x[:, None], x), x.expand(3, -1).ldexp(exponents), *spreads

    x = torch.tensor([0, 1e-30, 1e-3, 6, 9, 40, 1e20, 1e38, math.inf, math.nan])
    assert_matches(functions, x, run=lambda module, inputs: baton.compile(module).run(inputs), rtol=1e-5)


def test_nearest_upsampling_picks_the_pixels_that_pytorch_does():
    def resized(small, large):
        packed = large.contiguous(memory_format=torch.channels_last)
        images = small, large, large.double(), packed, packed.double(), large[0], large[None]
        return [
            F.interpolate(x, scale_factor=scale, mode=mode)
            for x in images
            for scale, mode in ((1.009, "nearest"), (2.009, "nearest"), (1.1, "nearest"), (1.2, "nearest-exact"))
        ]

    assert_matches(resized, seeded(1, 2, 5, 50), seeded(1, 4, 40, 100))


def test_a_nan_reaches_only_the_windows_that_hold_it():
    def windows(x):
        smooth = [F.interpolate(x, (4, 5), mode=mode, antialias=True) for mode in ("bilinear", "bicubic")]
        return *smooth, *F.max_pool2d(x, 2, return_indices=True), torch.addmm(x[0, 0], x[0, 0], x[0, 0], alpha=0)

    x = seeded(1, 1, 13, 13)
    x[0, 0, :2, 0] = math.nan
    assert_matches(windows, x, atol=1e-5)

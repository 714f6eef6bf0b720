"""Many operators to one export, since exporting is slow. The interpreter runs them: tests/ops compiles each one."""

import math

import pytest
from frontends.torch.eager import Calls, as_array, assert_same, seeded, torch

import baton
from baton.ops import interpreter

F, nn, aten = torch.nn.functional, torch.nn, torch.ops.aten
FAMILIES = {}


def family(*inputs):
    def register(function):
        FAMILIES[function.__name__] = function, inputs
        return function

    return register


SPECIAL = torch.tensor([0.0, -0.0, 1e-9, -0.3, 0.5, 2.5, -1.5, math.inf, -math.inf, math.nan])
WHOLE = torch.tensor([[-7, -1, 0, 5], [3, 8, -4, 2], [1, 1, 6, -9]])


@family(seeded(3, 4), SPECIAL)
def functions(x, s):
    plain = (
        "abs atan ceil cos erf erfc exp2 expm1 floor isinf isnan log1p neg reciprocal round rsqrt sign signbit trunc"
    )
    layers = "celu elu gelu hardsigmoid hardswish leaky_relu logsigmoid mish relu6 selu silu softplus softsign"
    column = s[:, None]
    return {
        **{name: getattr(torch, name)(s) for name in plain.split()},
        **{name: getattr(F, name)(4 * x) for name in layers.split()},
        **{name: getattr(torch, name)(column, s) for name in ("atan2", "copysign", "fmax", "fmin", "maximum")},
        "small": (torch.expm1(x * 1e-8) * 1e8, torch.log1p(x * 1e-8) * 1e8),
        "powers": (x**2, x.abs() ** 0.5, x.abs() ** -0.5, 2**x, x.abs() ** x, x**-3, torch.hypot(x, x + 1)),
        "clamps": (s.clamp(-1, 1), x.clamp(min=x[0]), x.clamp(max=0.1), x.clamp(1, -1), x.clamp_min(0)),
        "others": (x.round(decimals=1), torch.lerp(x, x[0], 0.3), s.nan_to_num(1, 2, 3), F.glu(x), 2 - x),
    }


@family(seeded(3, 4), WHOLE, WHOLE.to(torch.uint8), WHOLE > 0)
def promotion(x, n, small, truth):
    half, divisor = x.half(), n.abs() + 1
    return {
        "mixed": (x + n, n * 0.5, n / 2, n.int() + n[0, 0], small + 3, small * n.int(), truth + truth, truth * x),
        "halves": (half * x[0, 0], half + x, x.bfloat16() * 3, half * 1e-9 * 1e4, (half * 0.01) * 70000),
        "compared": (n < 0.5, x >= n, truth == n, small > 100, half == 0.1, truth > truth[0], n != 1),
        "divided": [torch.div(a, b, rounding_mode=m) for a, b in ((n, divisor), (x, 0.3)) for m in ("floor", "trunc")],
        "remainders": (n % 3, n % -3, n.fmod(3), x % 0.7, n // -2, 7 % divisor),
        "bits": (n & 6, n | divisor, n ^ 1, ~n, ~truth, truth & (x > 0), n << 2, n >> 1, torch.logical_xor(x, n)),
        "whole": (n.sin(), n**2, n.floor(), n.clamp(-0.5, 2.5), n.clamp(0, 3), torch.add(n, divisor, alpha=3)),
        "summed": (truth.sum(), small.sum(1), n.int().cumsum(1), truth.cumsum(0), x.sum(dtype=torch.float64)),
        "chosen": (torch.where(truth, x, 2), torch.where(truth, 1, 0), n.masked_fill(truth, 9), torch.cat([x, n])),
        "cast": (x.long(), x.bool(), n.double(), x.view(torch.int32), n.type_as(x)),
    }


@family(seeded(2, 3, 4))
def shapes(x):
    written = x.clone()
    written[:, 1] = 5
    written[..., 1::2] *= x[..., :2]
    written[0, :, :3].add_(1)
    written.diagonal(1, 2, 1).neg_()
    return {
        "views": (x.flatten(1), x.unflatten(2, (2, -1)), x[:1].squeeze(), x.squeeze(1), x[None], x.mT, x.movedim(0, 2)),
        "slices": (x[-1], x[:, -2:], x[..., 1:9:2], x[:, 5:], x[:, -9:2], x.narrow(2, 1, 2), x[0, 1, 2]),
        "parts": (x.split(3, 2), x.split([1, 2], 1), x.chunk(2, 1), x.unbind(0), x.tensor_split(3, 2)),
        "copies": (x[:, :1].expand(2, -1, 3, -1), x.repeat(2, 1, 1, 2), x.repeat_interleave(2, 1), x.roll(1, 2)),
        "joined": (torch.stack([x, -x], -1), torch.cat([x, x.new_empty(0), x], 1), x.flip(0, 2)),
        "padded": [F.pad(x, (1, 2), mode) for mode in ("constant", "reflect", "replicate", "circular")],
        "cropped": F.pad(x, (-1, 2, 1, 0), value=3),
        "made": (
            torch.arange(5),
            torch.arange(1, 2, 0.3),
            torch.arange(9, 0, -4),
            torch.eye(3),
            torch.linspace(0, 1, 4),
        ),
        "filled": (torch.ones_like(x), x.new_full((2,), 7), x.new_ones(2), torch.zeros(2, dtype=torch.int8)),
        "diagonals": (x.tril(), x.triu(1), x.diagonal(1, 1, 2), x.diagonal(-1, 2, 0), torch.diag_embed(x[0])),
        "strided": (x.unfold(2, 2, 1), x.as_strided((2, 3), (5, 2), 1), F.pixel_shuffle(x.permute(2, 0, 1), 2)),
        "written": written,
    }


@family(seeded(3, 4, 5), torch.tensor([[2, 0], [-1, 1]]), torch.tensor([[0, 2, 2, 1]] * 2))
def indexing(x, i, j):
    def put(where, values):
        result = x.clone()
        result[where] = values
        return result

    m, mask, every = x[..., 0], x > 0, slice(None)
    reductions = [(kind, own) for kind in ("sum", "prod", "mean", "amax", "amin") for own in (True, False)]
    return {
        "read": (x[i], x[:, i], x[i, i], x[i, :, i[0]], x[:, i, i], x.index_select(2, j[0]), m.gather(0, j)),
        "embedded": (F.embedding(j, m), F.one_hot(j, 3)),
        "bags": [F.embedding_bag(j.flatten(), m, torch.tensor([0, 3, 3]), mode=k) for k in ("sum", "mean", "max")],
        "put": (put(i[0], 1.0), put((every, i[0]), x[:, :2]), put((i[0], every, i[1]), m[:2]), put(mask, 2.0)),
        "added": (m.index_put((j[0],), m[:1], accumulate=True), m.index_add(1, j[0], m), m.index_fill(0, i[0], 1)),
        "scattered": (m.scatter(0, j[:1], m), m.scatter(0, j, 2.0), m.scatter_add(0, j, m), x.masked_scatter(mask, -x)),
        "reduced": [m.scatter_reduce(0, j, m + 1, kind, include_self=own) for kind, own in reductions],
        "repeated": m.repeat_interleave(j[0], 1),
        "truth": mask[..., 0].scatter_add(0, j, mask[..., 1]),
        "by_data": (mask.nonzero(), x[mask] * 2, x[m > 0], x.masked_select(mask).sum(), put(mask, x[mask] + 1)),
        "items": (x[:, j[0, 1].item()], x * m[0, 0].item(), torch.arange(j.max().item()), x[: j[0, 1].item()]),
    }


@family(seeded(3, 4, 5), WHOLE)
def reductions(x, n):
    return {
        "plain": (x.sum((0, 2)), x.mean(-1, True), x.prod(1), x.amax((1, 2)), x.amin(), x.max(), x[0, 0, 0].sum(0)),
        "truth": (n.any(), n.all(1), (x > 1).any((0, 1), True), n.count_nonzero(1)),
        "where": (x.argmax(), n.argmin(1, True), x.max(1), n.min(0, True), x.argmax(keepdim=True)),
        "spread": (x.var(), x.std(1, correction=0), torch.var_mean(x, (0, 1), keepdim=True), x.var(2, False)),
        "norms": [torch.linalg.vector_norm(x, p, 1) for p in (0, 1, 2, 3, -math.inf)],
        "distances": (F.normalize(x), torch.cdist(x, x + 1, 1), F.pdist(x[0]), F.cosine_similarity(x, x + 1)),
        "soft": (x.softmax(1), x.log_softmax(0), x.logsumexp(2), F.cross_entropy(x[0], n[1].abs() % 5)),
        "ordered": (n.sort(stable=True, descending=True), x.argsort(1), x.topk(2), x.topk(1, 0, False), x.cumprod(1)),
        "middle": (x.median(), x.median(1), x.log().median(2).values),
        "searched": (torch.searchsorted(n.sort()[0], x[..., 0]), torch.bucketize(x, torch.tensor([-1.0, 0, 1]))),
    }


@family(seeded(2, 4, 5, 6), seeded(4, 2, 3, 2), seeded(4))
def layers(x, w, b):
    sees, attend = (x[0, 0, :, :5] > 0) & (torch.arange(5)[:, None] > 0), F.scaled_dot_product_attention
    return {
        "products": (
            x @ x.mT,
            b @ w.flatten(1),
            x.mT @ x[0, 0, :, 0],
            b @ b,
            torch.addmm(b, w[:, 0, :, 0], w[0, 0, :, :1].expand(3, 4), beta=2, alpha=3),
        ),
        "bilinear": F.bilinear(x[..., :2], x[..., :3], w[..., 0], b),
        "einsum": (torch.einsum("bcij,bckj->bik", x, x), torch.einsum("...i->i", x)),
        "convolved": (
            F.conv2d(x, w, b, (2, 1), 1, (1, 2), 2),
            F.conv2d(x[0], w, padding="same", groups=2),
            F.conv1d(x[0, :, :2], w[..., 0], b),
            F.conv3d(x[:, None], w[:, None], padding=1),
            F.conv_transpose2d(x, w, b, 2, 1, 1, 2),
        ),
        "normalized": (
            F.layer_norm(x, (5, 6), x[0, 0]),
            F.group_norm(x, 2, b, -b),
            F.instance_norm(x, weight=b),
            F.batch_norm(x, b, b.abs(), b, b),
            F.batch_norm(x, None, None, training=True),
            F.rms_norm(x, (6,)),
            F.local_response_norm(x, 2),
            F.prelu(x, b),
            aten.native_layer_norm(x, (6,), None, None, 1e-5),
        ),
        "attended": (
            attend(x, x, -x, is_causal=True),
            attend(x, x, x, sees),  # Its first query sees nothing.
            attend(x, x[:, :2], x[:, 2:], x[0, 0, :1, :5], scale=0.2, enable_gqa=True),
        ),
    }


@family(seeded(2, 3, 7, 6))
def images(x):
    grid, resize = x[:, :, :4, :2].tanh() * 1.2, F.interpolate
    modes = ("nearest", "nearest-exact", "bilinear", "bicubic", "area")
    return {
        "largest": (F.max_pool2d(x, 2, 2, 1, ceil_mode=True), F.max_pool2d(x[0], 3, 2, 1, return_indices=True)),
        "others": (F.max_pool1d(x[0], 2, dilation=2), F.max_pool3d(x, 2), F.avg_pool1d(x[0], 3)),
        "averaged": [F.avg_pool2d(x, 3, 2, 1, True, *how) for how in ((True,), (False,), (True, 5))],
        "adaptive": (F.adaptive_avg_pool2d(x, (3, 4)), F.adaptive_avg_pool2d(x, 1), F.adaptive_max_pool2d(x, 4, True)),
        "sized": [resize(x, (10, 4), mode=mode) for mode in modes],
        "scaled": [resize(x, scale_factor=(1.7, 0.6), mode=mode) for mode in modes],
        "barely": [resize(x, scale_factor=(1.1, 2), mode=mode) for mode in modes[:4]],
        "smoothed": [
            resize(x, size, mode=m, antialias=True) for size, m in (((3, 8), "bilinear"), ((9, 2), "bicubic"))
        ],
        "cornered": [resize(x, (1, 9), mode=mode, align_corners=True) for mode in ("bilinear", "bicubic")],
        "ranks": (resize(x[0], 9, mode="linear"), resize(x[None], scale_factor=2, mode="trilinear")),
        "sampled": [
            F.grid_sample(x, grid, *how) for how in (("bilinear", "zeros", False), ("bicubic", "border", True))
        ],
        "folded": F.fold(F.unfold(x, 2, padding=1), (7, 6), 2, padding=1),
    }


@pytest.mark.parametrize("name", FAMILIES)
def test_operators_match_eager_pytorch(name):
    function, inputs = FAMILIES[name]
    module = baton.from_torch(Calls(lambda _, *args: function(*args)), inputs)
    arrays = {f"args_{position}": as_array(tensor) for position, tensor in enumerate(inputs)}
    assert_same(interpreter.run(module, arrays), function(*inputs))

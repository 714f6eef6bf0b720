"""Random chains of operators, so that prologues, epilogues and automatic schedules meet in one kernel."""

import math

import numpy as np
import pytest
from compiler.kernels.layers import op
from ops.drawing import Draw
from support import check_against_interpreter

from baton import ir


def shape_of(x):
    return x.tensor_type.shape


def last_axis(d, x):
    return d.choice(-1, d.axis(len(shape_of(x))))


def regroup(d, x):
    size = math.prod(shape_of(x))
    factor = d.choice(*(n for n in range(1, 34) if size % n == 0))
    return op("reshape", x, d.choice((factor, -1), (-1, factor), (1, factor, -1, 1)))


def cut(d, x):
    axis = last_axis(d, x)
    size = shape_of(x)[axis]
    begin, end, step = d.choice((d.integer(0, size - 1), size, d.integer(1, 2)), (-1, -size - 1, -1))
    return op("strided_slice", x, [begin], [end], [step], [axis])


def pick(d, x):
    axis = last_axis(d, x)
    return op("take", x, d.weight([d.size()], "int64", low=0, high=shape_of(x)[axis] - 1), axis, mode="fast")


def as_image(x):
    shape = shape_of(x)
    return x if len(shape) == 4 else op("reshape", x, (1,) * (4 - len(shape)) + shape)


def convolve(d, x):
    x, layout, size = as_image(x), d.choice("NCHW", "NHWC"), d.choice(1, 3)
    channels = shape_of(x)[layout.index("C")]
    groups = d.choice(1, channels)
    weight = d.weight((d.size() if groups == 1 else channels, channels // groups, size, size)) * 0.2
    return op("nn.conv2d", x, weight, d.integer(1, 2), size // 2, groups=groups, data_layout=layout)


def pool(d, x):
    name = d.choice("nn.max_pool2d", "nn.avg_pool2d")
    return op(name, as_image(x), 3, d.integer(1, 2), padding=1, layout=d.choice("NCHW", "NHWC"))


STEPS = [
    lambda d, x: op(d.choice("tanh", "nn.relu", "negative", "sigmoid"), x),
    lambda d, x: op(d.choice("add", "multiply", "maximum"), *d.shuffled([x, d.weight(d.shrunk(shape_of(x)))])),
    lambda d, x: op("where", d.tensor(d.shrunk(shape_of(x)), "bool"), x, op("abs", x)),
    lambda d, x: op("transpose", x, d.shuffled(range(len(shape_of(x))))),
    lambda d, x: op("concatenate", d.shuffled([x, op("tanh", x), d.tensor(shape_of(x))]), last_axis(d, x)),
    lambda d, x: op(
        "nn.pad", x, d.weight(()), [d.integers(2, 0, 1) for _ in shape_of(x)], d.choice("constant", "edge")
    ),
    lambda d, x: op(d.choice("mean", "max"), x, d.axes(len(shape_of(x))), keepdims=True),
    lambda d, x: x * 2.0 - op(d.choice("mean", "max"), x, last_axis(d, x), keepdims=True),
    lambda d, x: op(d.choice("nn.softmax", "nn.log_softmax"), x, last_axis(d, x)),
    lambda d, x: op("nn.dense", x, d.weight((d.size(), shape_of(x)[-1])) * 0.2),
    regroup,
    cut,
    pick,
    convolve,
    pool,
]


@pytest.mark.parametrize("seed", range(25))
def test_a_chain_matches_the_references(seed):
    d = Draw("chain", np.random.default_rng(seed), "float32")
    x = d.tensor(d.shape(1))
    for _ in range(6):
        if (y := d.choice(*STEPS)(d, x)).tensor_type.size < 20_000:
            x = y
    check_against_interpreter(x, {var.name_hint: d.inputs[var.name_hint] for var in ir.free_vars(x)}, 1e-4)

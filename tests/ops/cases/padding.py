import math

import numpy as np
from ops.drawing import ALL, case

from baton.ops.layouts import convert_shape

MODES = "constant", "edge", "reflect", "symmetric", "wrap"


def widths_for(d, shape):
    return [d.integers(2, -1 if size > 2 else 0, 4) for size in shape]


@case("nn.pad", dtypes=ALL, draws=8)
def pad(d):
    shape = d.shape(1, 3)
    return d.call(d.tensor(shape), d.weight(d.choice((), (1,))), widths_for(d, shape), d.choice(*MODES))


@case("dyn.nn.pad", dtypes=ALL, draws=2)
def dynamic_pad(d):
    shape = d.shape(1, 3)
    return d.call(d.tensor(shape), d.input(np.array(widths_for(d, shape)), fixed=True), d.weight(()), d.choice(*MODES))


@case("baton.pad_measured", dtypes=ALL, draws=2)
def pad_measured(d):
    measured = d.tensor((0, *d.integers(2, 0, 4), *d.integers(2, 0, 2)), "bool")
    return d.call(d.tensor([d.integer(5, 20)]), d.weight(()), measured, d.choice(*MODES))


@case("nn.mirror_pad", dtypes=ALL)
def mirror_pad(d):
    shape = d.shape(1, 3)
    return d.call(d.tensor(shape), widths_for(d, shape), d.choice("SYMMETRIC", "REFLECT"))


@case("nn.dilate", dtypes=ALL)
def dilate(d):
    shape = d.shape(1, 3)
    return d.call(d.tensor(shape), d.integers(len(shape), 1, 3), d.choice(0, 2.5))


@case("nn.depth_to_space", "nn.space_to_depth", dtypes=ALL)
def between_space_and_depth(d):
    block, layout, (batch, depth, height, width) = d.integer(1, 3), d.choice("NCHW", "NHWC"), d.integers(4, 1, 5)
    if d.name == "nn.depth_to_space":
        shape, mode = (batch, depth * block * block, height, width), [d.choice("DCR", "CDR")]
    else:
        shape, mode = (batch, depth, height * block, width * block), []
    return d.call(d.tensor(convert_shape(shape, "NCHW", layout)), block, layout, *mode)


@case("nn.space_to_batch_nd", "nn.batch_to_space_nd", dtypes=ALL)
def between_space_and_batch(d):
    blocks, rest = d.integers(d.integer(1, 2), 1, 3), d.shape(0, 1)
    counts, edges = d.integers(len(blocks), 3, 5), [d.integers(2, 0, 1) for _ in blocks]
    if d.name == "nn.batch_to_space_nd":
        return d.call(d.tensor((2 * math.prod(blocks), *counts, *rest)), blocks, edges)
    spatial = [count * block - sum(pair) for count, block, pair in zip(counts, blocks, edges, strict=True)]
    return d.call(d.tensor((2, *spatial, *rest)), blocks, edges, 7)

import math

from ops.drawing import FLOATS, case

from baton import target
from baton.ops.packed import PackPanels
from baton.ops.window import reorder
from baton.ops.winograd import WinogradConv


def sliding(d, rank):
    """A window's size, the size of an input that it fits, and its other attributes."""
    size, dilation = d.integers(rank, 1, 3), tuple(d.choice(1, 1, 2) for _ in range(rank))
    spatial = [(n - 1) * step + d.integer(1, 18 // rank) for n, step in zip(size, dilation, strict=True)]
    padding = tuple(d.integer(0, n - 1) for n in size * 2)
    return size, spatial, {"strides": d.integers(rank, 1, 3), "dilation": dilation, "padding": padding}


def image(d, spatial, channels):
    letters = "DHW"[-len(spatial) :]
    layout = d.choice(f"NC{letters}", f"N{letters}C")
    return d.tensor(reorder((d.integer(1, 2), *spatial, channels), f"N{letters}C", layout)), layout


@case("nn.conv1d", "nn.conv2d", "nn.conv3d")
def convolution(d):
    rank, groups = int(d.name[-2]), d.choice(1, 1, 2, 5)
    (size, spatial, attributes), letters = sliding(d, rank), "DHW"[-rank:]
    inputs, outputs, kernel_layout = d.choice(1, 3, 9), d.choice(1, 2, 17), d.choice(f"OI{letters}", f"{letters}IO")
    x, layout = image(d, spatial, groups * inputs)
    weight = d.weight(reorder((*size, inputs, groups * outputs), f"{letters}IO", kernel_layout))
    out_dtype = "" if d.dtype in FLOATS else d.choice("", "int32")
    layouts = {"data_layout": layout, "kernel_layout": kernel_layout, "out_layout": d.choice("", f"NC{letters}")}
    return d.call(x, weight, groups=groups, out_dtype=out_dtype, **layouts, **attributes)


@case(*(f"nn.{kind}_pool{rank}d" for kind in ("max", "avg") for rank in (1, 2, 3)))
def pool(d):
    size, spatial, attributes = sliding(d, int(d.name[-2]))
    x, layout = image(d, spatial, d.size())
    attributes |= {"count_include_pad": d.flag()} if "avg" in d.name else {}
    return d.call(x, pool_size=size, layout=layout, ceil_mode=d.flag(), **attributes)


@case(*(f"nn.global_{kind}_pool{rank}d" for kind in ("max", "avg") for rank in (1, 2, 3)), draws=2)
def global_pool(d):
    return d.call(*image(d, d.integers(int(d.name[-2]), 1, 7), d.size()))


def panels(d, shape):
    return PackPanels(d.integer(1, 3) * target.host().lanes(d.dtype))(d.weight(shape))


@case("baton.direct_conv", draws=1)
def direct_conv(d):
    (size, spatial, attributes), groups, inputs, outputs = sliding(d, 2), d.integer(1, 2), d.size(), d.size()
    x, weight = d.tensor((2, *spatial, groups * inputs)), panels(d, (groups, math.prod(size) * inputs, outputs))
    return d.call(x, weight, size, channels=groups * outputs, groups=groups, **attributes)


@case("baton.depthwise_conv", draws=2)
def depthwise_conv(d):
    (size, spatial, attributes), channels = sliding(d, 2), d.size()
    x, weight = d.tensor((2, *spatial, channels)), d.weight((*size, 1, channels))
    return d.call(x, weight, size, channels=channels, groups=channels, **attributes)


@case("baton.winograd_conv", dtypes=["float32"], draws=1)
def winograd_conv(d):
    size, tile = zip(*(d.choice((3, 4), (3, 2), (5, 2), (2, 3), (4, 3), (1, 1)) for _ in range(2)), strict=True)
    conv, inputs = WinogradConv(size, (1, 1), (1, 1), d.integers(4, 0, 2), d.size(), tile=tile), d.size()
    weight = panels(d, (math.prod(conv.patch) * inputs, conv.channels))
    return conv(d.tensor((d.integer(1, 2), *d.integers(2, 5, 14), inputs)), weight)

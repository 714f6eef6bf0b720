import math

from ops.drawing import FLOATS, INTEGERS, case

from baton import ir
from baton.ops.convolution import Conv2D
from baton.ops.layouts import convert_shape
from baton.ops.pool_gradients import unpooled
from baton.ops.pooling import MaxPool2D
from baton.ops.weight_gradient import WeightGradient
from baton.ops.window import reorder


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


@case("nn.contrib_conv2d_NCHWc", "nn.contrib_depthwise_conv2d_NCHWc", draws=1)
def blocked_convolution(d):
    size, spatial, attributes = sliding(d, 2)
    groups, kernel_layout = (8, "OIHW1i4o") if "depthwise" in d.name else (1, "OIHW4i2o")
    weight = d.weight(convert_shape((8, 8 // groups, *size), "OIHW", kernel_layout))
    layouts = {"data_layout": "NCHW4c", "kernel_layout": kernel_layout, "out_layout": d.choice("", "NCHW2c")}
    return d.call(d.tensor((2, 2, *spatial, 4)), weight, groups=groups, **layouts, **attributes)


@case("nn.conv1d_transpose", "nn.conv2d_transpose", "nn.conv3d_transpose", draws=2)
def transposed_convolution(d):
    rank, groups = int(d.name[-12]), d.choice(1, 1, 2, 5)
    (size, spatial, attributes), inputs = sliding(d, rank), groups * d.choice(1, 3)
    x, layout = image(d, [max(n, 3) for n in spatial], inputs)
    weight, extra = d.weight((inputs, d.choice(1, 2, 9), *size)), d.integers(rank, 0, 1)
    return d.call(x, weight, groups=groups, data_layout=layout, output_padding=extra, **attributes)


@case("baton.interleave", draws=2)
def interleave(d):
    strides, dilation = d.integers(2, 1, 4), d.integers(2, 1, 3)
    phases = [d.integer(1, s // math.gcd(s, step)) for s, step in zip(strides, dilation, strict=True)]
    x = d.tensor((2, *d.integers(2, 1, 5), d.integer(1, 2), *phases, d.size()))
    return d.call(x, d.integers(2, 1, 12), strides, dilation, d.integers(2, 0, 3))


@case("nn.conv2d_backward_weight", draws=1, symbolic=False)
def weight_gradient(d):
    (size, spatial, attributes), groups = sliding(d, 2), d.integer(1, 2)
    x, forward = d.tensor((2, 3 * groups, *spatial)), Conv2D(groups=groups, **attributes)
    grad = d.tensor(forward(x, d.weight((2 * groups, 3, *size))).checked_type.shape)
    return d.call(grad, x, groups=groups, kernel_size=size, **attributes)


@case("baton.weight_gradient", draws=4)
def plain_weight_gradient(d):
    (size, spatial, attributes), (groups, inputs) = (
        sliding(d, d.integer(1, 3)),
        d.choice((1, 1), (1, 9), (2, 3), (5, 1)),
    )
    conv = WeightGradient(size, groups=groups, outputs_first=d.flag(), **attributes)
    grad = d.tensor((2, *conv.window.output_shape(spatial), groups * d.choice(1, 2, 17, 32)))
    return conv(d.tensor((2, *spatial, groups * inputs)), grad)


@case("nn.bitserial_conv2d", dtypes=INTEGERS, draws=1)
def bitserial_convolution(d):
    bits = {"activation_bits": d.integer(1, 3), "weight_bits": d.integer(1, 3), "unipolar": d.flag()}
    return d.call(d.tensor((1, 4, 5, 6)), d.weight((3, 4, 3, 3)), padding=d.integer(0, 1), **bits)


@case("nn.correlation", dtypes=FLOATS)
def correlation(d):
    x, layout = image(d, d.integers(2, 7, 10), d.integer(1, 5))
    other = d.tensor(d.inputs[x.name_hint].shape)
    return d.call(x, other, d.integer(1, 3), *d.integers(3, 1, 2), d.integers(2, 0, 2), d.flag(), layout)


@case(*(f"nn.adaptive_{kind}_pool{rank}d" for kind in ("max", "avg") for rank in (1, 2, 3)), draws=2)
def adaptive_pool(d):
    rank = int(d.name[-2])
    x, layout = image(d, d.integers(rank, 1, 18 // rank), d.size())
    return d.call(x, d.integers(rank, 1, 5), layout)


@case(*(f"nn.{kind}_pool{rank}d" for kind in ("max", "avg") for rank in (1, 2, 3)))
def pool(d):
    size, spatial, attributes = sliding(d, int(d.name[-2]))
    x, layout = image(d, spatial, d.size())
    attributes["padding"] = tuple(n + d.choice(0, 0, 2) for n in attributes["padding"])  # Some windows see nothing.
    attributes |= {"count_include_pad": d.flag()} if "avg" in d.name else {}
    return d.call(x, pool_size=size, layout=layout, ceil_mode=d.flag(), **attributes)


@case("baton.rounded_avg_pool2d", dtypes=("int8", "uint8", "int16"))
def rounded_pool(d):
    size, spatial, attributes = sliding(d, 2)
    x, layout = image(d, spatial, d.size())
    return d.call(x, pool_size=size, layout=layout, ceil_mode=d.flag(), **attributes)


@case("nn.max_pool2d_grad", "nn.avg_pool2d_grad", dtypes=FLOATS)
def pool_gradient(d):
    size, spatial, attributes = sliding(d, 2)
    x, layout = image(d, spatial, d.integer(1, 3))
    attributes |= {"pool_size": size, "layout": layout, "ceil_mode": d.flag()}
    pooled = MaxPool2D(**attributes).infer(ir.TensorType(d.inputs[x.name_hint].shape))
    attributes |= {"count_include_pad": d.flag()} if "avg" in d.name else {}
    return d.call(d.tensor(pooled.shape), x, **attributes)


@case("baton.pool_winners", "baton.max_unpool", "baton.avg_unpool", dtypes=FLOATS, draws=2)
def unpooling(d):
    size, spatial, attributes = sliding(d, rank := d.integer(1, 3))
    (x, layout), kind = image(d, spatial, d.size()), "avg" if "avg" in d.name else "max"
    attributes |= {"pool_size": size, "layout": layout, "ceil_mode": d.flag()}
    pool = ir.Op.get(f"nn.{kind}_pool{rank}d").definition(**attributes)
    grad = d.tensor(pool.infer(ir.TensorType(d.inputs[x.name_hint].shape)).shape)
    return unpooled(pool, grad, x, pool(x)) + x


@case(*(f"nn.global_{kind}_pool{rank}d" for kind in ("max", "avg") for rank in (1, 2, 3)), draws=2)
def global_pool(d):
    return d.call(*image(d, d.integers(int(d.name[-2]), 1, 7), d.size()))

from ops.cases.window import sliding
from ops.drawing import FLOATS, case


def out_dtype(d):
    return "" if d.dtype in FLOATS else d.choice("", "int32")


@case("baton.scalar_matmul", draws=2, symbolic=False)
def scalar_matmul(d):
    batch, depth = d.choice((), (2,), (2, 1)), d.size()
    x, weight = d.tensor((*d.shrunk(batch), d.size(), depth)), d.weight((*d.choice((), batch), d.size(), depth))
    return d.call(x, weight, out_dtype(d))


@case("baton.scalar_conv", "baton.scalar_depthwise_conv", draws=2, symbolic=False)
def scalar_conv(d):
    (size, spatial, attributes), groups, outputs = sliding(d, d.integer(1, 3)), d.integer(1, 5), d.integer(1, 6)
    inputs = 1 if "depthwise" in d.name else d.integer(1, 4)
    shape = (*size, 1, groups * outputs) if "depthwise" in d.name else (groups * outputs, *size, inputs)
    x, weight, fill = d.tensor((d.integer(1, 2), *spatial, groups * inputs)), d.weight(shape), d.weight(())
    return d.call(x, weight, fill, size, channels=groups * outputs, groups=groups, out_dtype=out_dtype(d), **attributes)

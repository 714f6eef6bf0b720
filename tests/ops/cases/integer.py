import numpy as np
from ops.drawing import case

from baton import dtypes, ir, target
from baton.ops.packed import PackPanels

LEFT = ("uint8", "int8", "int16")


def whole_range(d, dtype, *shape):
    return ir.const(d.rng.integers(dtypes.lowest(dtype), dtypes.highest(dtype) + 1, shape), dtype)


def panels(d, *shape, dtype=None):
    words = whole_range(d, dtype or ("int16" if d.dtype == "int16" else "int32"), *shape)
    return PackPanels(d.integer(1, 2) * target.host().lanes("int32"))(words)


@case("baton.scale_steps", dtypes=("int32", "uint8", "int8"), draws=2)
def scale_steps(d):
    shape = d.shape(1, 3)
    return d.call(d.tensor(shape), ir.const(d.rng.random(shape[-1:])), ir.const(d.integer(-5, 5)))


@case("baton.snap_steps", dtypes=("float32",), draws=1)
def snap_steps(d):
    return d.call(d.tensor() * 4.0, -3, 5)


@case("baton.look_up", dtypes=("int8",), draws=1)
def look_up(d):
    return d.call(d.tensor(), ir.const(d.rng.random(256)), -128)


@case("baton.pack_words", dtypes=("int8",), draws=2)
def pack_words(d):
    return d.call(d.tensor(d.shape(2)), d.choice(2, 4))


@case("baton.dot_matmul", dtypes=LEFT, draws=2, symbolic=False)
def dot_matmul(d):
    words, columns = d.integers(2, 1, 9)
    depth = words * 4 // np.dtype(d.dtype).itemsize
    return d.call(d.tensor((d.size(), depth)), panels(d, words, columns), columns)


@case("baton.dot_conv", dtypes=("uint8",), draws=1)
def dot_conv(d):
    window = (2, 2), (1, 2), (1, 1), (1, 0, 0, 1)
    return d.call(d.tensor((1, 4, 5, 8)), panels(d, 2, 4, 3), ir.const(7, d.dtype), *window, channels=6, groups=2)


@case("baton.dot_winograd_conv", dtypes=("int8",), draws=1)
def dot_winograd_conv(d):
    window = (3, 3), (1, 1), (1, 1), (1, 0, 2, 1)
    return d.call(
        d.tensor((2, 4, 7, 6)), panels(d, 1, 27, 5, dtype="int16"), ir.const(-7, d.dtype), *window, channels=5
    )


@case("baton.integer_depthwise_conv", dtypes=("uint8", "int8"), draws=1)
def integer_depthwise_conv(d):
    window, weight = ((2, 3), (1, 2), (1, 1), (1, 0, 0, 1)), whole_range(d, "int8", 2, 3, 1, 5)
    return d.call(d.tensor((1, 4, 5, 5)), weight, ir.const(7, d.dtype), *window, channels=5, groups=5)

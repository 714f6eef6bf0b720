from ops.drawing import case

from baton import ir
from baton.base.dtypes import highest, lowest
from baton.ops.qnn.rounding import ROUNDINGS, TIE_RULES

BYTES = ("int8", "uint8")
QUANTIZED = (*BYTES, "int16", "uint16", "int32")


def full(d, shape=None, dtype=None, **options):
    dtype = dtype or d.dtype
    return d.tensor(shape, dtype, low=lowest(dtype), high=highest(dtype), **options)


def scale(d, *channels, low=0.01, high=0.3):
    return d.weight(d.choice((), channels), "float32", low=low, high=high)


def zero_point(d, *channels):
    return ir.const(0) if d.flag() and d.flag() else d.weight(d.choice((), channels), "int32", low=-9, high=99)


def both(d, *channels):
    return scale(d, *channels), zero_point(d, *channels)


def channels_of(d):
    shape = d.shape(1)
    axis = d.axis(len(shape))
    return shape, axis, shape[axis]


@case("baton.rescale", dtypes=QUANTIZED, draws=4)
def rescale(d):
    shape, shrinks = d.shape(), d.flag()
    shift = d.tensor(d.shrunk(shape), "int32", low=-31, high=-1 if shrinks else 30)
    multiplier, offset = d.tensor(d.shrunk(shape), "int32", low=2**30, high=2**31 - 1), d.tensor((), "int32")
    return d.call(full(d, shape, "int32"), multiplier, shift, offset, d.dtype, d.choice(*ROUNDINGS), shrinks)


@case("baton.round_to_integer", dtypes=QUANTIZED)
def round_to_integer(d):
    steps = d.tensor(None, d.choice("float32", "float64"), low=-300, high=300, special=True)
    return d.call(steps, d.tensor((), "int32"), d.dtype, d.choice(*TIE_RULES))


@case("qnn.quantize", dtypes=QUANTIZED, draws=2)
def quantize(d):
    shape, axis, channels = channels_of(d)
    data = d.tensor(shape, "float32", special=True, fixed=True)
    return d.call(data, *both(d, channels), axis, d.dtype, d.choice(*TIE_RULES))


@case("qnn.dequantize", dtypes=QUANTIZED, draws=2)
def dequantize(d):
    shape, axis, channels = channels_of(d)
    return d.call(full(d, shape, fixed=True), *both(d, channels), axis, d.choice("float32", "float16"))


@case("qnn.requantize", dtypes=QUANTIZED)
def requantize(d):
    shape, axis, channels = channels_of(d)
    options = d.choice(*ROUNDINGS), d.choice("int64", "int64", "float32", "float64"), d.choice(*QUANTIZED)
    return d.call(full(d, shape, fixed=True), *both(d, channels), *both(d, channels), axis, *options)


@case("qnn.add", "qnn.subtract", "qnn.mul", dtypes=(*BYTES, "int16"), draws=2)
def arithmetic(d):
    shape, axis, channels = channels_of(d)
    operands = full(d, shape, fixed=True), full(d, d.shrunk(shape))
    return d.call(*operands, *both(d, channels), *both(d), *both(d), lhs_axis=axis)


def product_parameters(d, inputs, outputs):
    return zero_point(d, inputs), zero_point(d, outputs), scale(d, inputs), scale(d, outputs)


@case("qnn.dense", "qnn.batch_matmul", dtypes=BYTES, draws=2)
def products(d):
    rows, depth, columns = d.shape(3, 3)
    batch, attributes = ((), {"units": columns}) if d.name == "qnn.dense" else ((2,), {})
    weight = d.weight((*batch, columns, depth), "int8", low=-128, high=127)
    return d.call(full(d, (*batch, rows, depth), fixed=True), weight, *product_parameters(d, 1, columns), **attributes)


@case("qnn.conv1d", "qnn.conv2d", "qnn.conv3d", "qnn.conv1d_transpose", "qnn.conv2d_transpose", dtypes=BYTES, draws=2)
def convolution(d):
    groups, inputs, outputs = d.integers(3, 1, 3)
    rank = int(d.name[len("qnn.conv")])
    sizes = (groups * inputs, outputs) if "transpose" in d.name else (groups * outputs, inputs)
    weight = ir.Constant(d.array((*sizes, *(3, 2, 2)[:rank]), "int8", low=-128, high=127))
    data = full(d, (1, groups * inputs, *(5, 6, 3)[:rank]), fixed=True)
    window = {"strides": d.integers(rank, 1, 2), "padding": d.integers(2 * rank, 0, 1), "groups": groups}
    return d.call(data, weight, *product_parameters(d, groups * inputs, groups * outputs), **window)


@case("qnn.contrib_dense_pack", dtypes=BYTES, draws=1)
def dense_pack(d):
    weight = d.weight((3, 5, 4), "int8", low=-128, high=127)
    return d.call(full(d, (2, 5)), weight, *product_parameters(d, 1, 12), weight_layout="NC4n")


FUNCTIONS = ("abs", "erf", "exp", "hardswish", "log", "rsqrt", "sigmoid", "sqrt", "tanh", "leaky_relu", "softmax")


@case(*(f"qnn.{name}" for name in FUNCTIONS), dtypes=BYTES, draws=1)
def function(d):
    parameters = ir.const(0.05), ir.const(3), ir.const(0.021), ir.const(7)
    return d.call(full(d, d.shape(1), d.choice(*BYTES)), *parameters)


@case("qnn.avg_pool2d", dtypes=BYTES, draws=1)
def avg_pool2d(d):
    return d.call(full(d, (1, 3, 5, 6)), *both(d), *both(d), (2, 3), padding=1, count_include_pad=d.flag())


@case("qnn.concatenate", dtypes=BYTES, draws=1)
def concatenate(d):
    parts = [full(d, (2, size)) for size in (3, 17)]
    return d.call(parts, [scale(d), scale(d)], [zero_point(d), zero_point(d)], *both(d), axis=1)


@case("qnn.simulated_quantize", "qnn.simulated_dequantize", dtypes=("float32",), draws=2)
def simulation(d):
    shape, axis, channels = channels_of(d)
    return d.call(d.tensor(shape, fixed=True), d.tensor((), "int32", low=0, high=3), *both(d, channels), axis)


@case("relay.op.annotation.simulated_quantize", dtypes=("float32",), draws=1)
def simulated_rounding(d):
    return d.call(d.tensor(), ir.const(0.25), ir.const(-7.0), ir.const(7.0), kind=1)


@case("baton.coarsen", dtypes=("float32",), draws=1)
def coarsen(d):
    return d.call(d.tensor((3, 5), fixed=True), axes=(1,), asymmetric=bool(d.integers(1, 0, 1)[0]))


@case("qnn.requantize_steps", dtypes=("int32",), draws=1)
def requantize_steps(d):
    return d.call(d.tensor(), ir.const(0.3, "float64"), ir.const(0.11), ir.const(3))

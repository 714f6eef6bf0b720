"""The compiler's product, with each algorithm that a drawn layer is offered on this machine or in C."""

from ops.cases.window import sliding
from ops.drawing import case

from baton import ir
from baton.base import dtypes, target
from baton.compiler import kernels
from baton.compiler.kernels.product.choice import candidates
from baton.compiler.kernels.product.layer import Layer
from baton.ops.convolution import CONVOLUTIONS
from baton.ops.matmul import matmul
from baton.ops.padding import Pad
from baton.ops.quantized_blocks import DequantizeBlocks
from baton.ops.shape import swap_last_axes


def chosen(d, call):
    machine = d.choice(target.host(), target.host(), target.C)
    offer = d.choice(*candidates(Layer.of(call, machine), "float32"))
    config = {"algorithm": offer.algorithm, "microkernel": offer.microkernel, "vectors": d.integer(0, 3)}
    return kernels.choose(call, machine, "float32", config)


def weight(d, shape):
    return ir.const(d.rng.integers(-128, 128, shape), "int8") if d.dtype in dtypes.BYTES else d.weight(shape)


def out_dtype(d):
    return "int32" if d.dtype in dtypes.BYTES else ""


@case("baton.product", draws=4, symbolic=False)
def matrices(d):
    batch, depth = d.choice((), (2,), (2, 1)), d.integer(1, 70)
    x, w = d.tensor((*d.shrunk(batch), d.size(), depth)), weight(d, (*d.choice((), batch), depth, d.size()))
    return chosen(d, matmul(x, w, out_dtype(d)))


@case("baton.product", dtypes=("float32", "uint8", "int8"), draws=8, symbolic=False, tolerance=5e-5)
def convolution(d):
    rank, groups, inputs = d.choice(1, 2, 2, 3), d.choice(1, 1, 3), d.choice(1, 3, 8)
    size, spatial, attributes = sliding(d, rank)
    x, padding = d.tensor((d.integer(1, 2), *spatial, groups * inputs)), attributes["padding"]
    if d.dtype in dtypes.BYTES:
        widths = (0, 0), *zip(padding[:rank], padding[rank:], strict=True), (0, 0)
        x, attributes["padding"] = Pad(widths)(x, ir.const(7, d.dtype)), 0
    conv = CONVOLUTIONS[rank](**attributes, groups=groups, out_dtype=out_dtype(d))
    conv = conv.replace(data_layout=conv.plain_data, kernel_layout=conv.plain_kernel)
    return chosen(d, conv(x, weight(d, (*size, inputs, groups * d.integer(1, 20)))))


@case("baton.product", dtypes=("float32",), draws=4, symbolic=False)
def blocks(d):
    (bits, most), depth, columns = d.choice((2, 255), (4, 255), (8, 255), (8, 31)), d.integer(1, 70), d.size()
    shape = columns, -(-depth // 32)
    codes, zero_points = d.rng.integers(0, most + 1, (*shape, 4 * bits)), d.rng.integers(0, 4, d.choice((), shape))
    operands = ir.const(codes, "uint8"), ir.Constant(d.array(shape)), ir.const(zero_points, "uint8")
    return chosen(d, matmul(d.tensor((d.size(), depth)), swap_last_axes(DequantizeBlocks(bits, depth)(*operands))))


@case("baton.take_columns", dtypes=("float32",), draws=2, symbolic=False)
def take_columns(d):
    depth, columns = d.integer(1, 70), d.integer(1, 70)
    product = kernels.choose(
        matmul(ir.var("x", shape=(1, depth)), d.weight((depth, columns))),
        target.host(),
        "exact",
        {"algorithm": "direct"},
    )
    indices = d.tensor((d.size(),), "int32")
    return d.call(indices, product.args[2], columns, depth, "float32", "wrap", "direct", "fma", "panels")


@case("baton.planar_conv", dtypes=("float32",), draws=3, symbolic=False)
def planar_conv(d):
    rank, groups, inputs = d.integer(1, 2), d.integer(1, 2), d.integer(1, 2)
    data = d.tensor((d.integer(1, 2), groups * inputs, *d.integers(rank - 1, 5, 8), d.integer(5, 150)))
    filters = d.weight((groups * d.integer(1, 4), inputs, *d.integers(rank, 1, 3)))
    strides = (*d.integers(rank - 1, 1, 2), 1)
    return d.call(data, filters, strides, d.integers(rank, 1, 2), d.integers(2 * rank, 0, 4), groups)


@case("baton.keep", draws=1)
def keep(d):
    return d.call(d.tensor())

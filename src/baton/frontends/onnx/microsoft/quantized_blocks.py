"""Converters for onnxruntime's weights of a few bits, with a scale for each block."""

import numpy as np

from baton.base import dims
from baton.base.dtypes import Array
from baton.base.errors import OpError, UnsupportedError
from baton.frontends.onnx.microsoft.common import DOMAIN, biased, refuse
from baton.frontends.onnx.quantization import dequantize_linear
from baton.frontends.onnx.registry import Node, converts, like
from baton.ir import Constant, Expr, const
from baton.ops.base import as_type, axis_of, common_dtype, require_rank
from baton.ops.binary import BitwiseAnd, LogicalAnd, RightShift, Where
from baton.ops.indexing import Take
from baton.ops.matmul import Dense
from baton.ops.quantized_blocks import BITS, DequantizeBlocks
from baton.ops.shape import reshape
from baton.ops.slicing import concatenate, crop

_INT8_DATA = 4  # The `accuracy_level` that lets the data be rounded to 8 bits.


def _unpacked(x: Expr, bits: int, count: dims.Size) -> Expr:
    """The first `count` numbers of `bits` in each row of bytes."""
    *outer, length = x.tensor_type.shape
    parts = [RightShift()(reshape(x, (*outer, length, 1)), like(shift, x)) for shift in range(0, 8, bits)]
    numbers = reshape(BitwiseAnd()(concatenate(parts, -1), like(2**bits - 1, x)), (*outer, length * len(parts)))
    return crop(numbers, -1, 0, count)


def _shaped(name: str, x: Expr, *shape: int) -> Expr:
    """Older files keep scales and zero points flat."""
    if x.tensor_type.size != dims.product(shape):
        raise OpError(f"its {name} has {x.tensor_type.size} elements, and should have the shape {list(shape)}")
    return Constant(x.value.reshape(shape), x.span) if isinstance(x, Constant) else reshape(x, shape)


def _check(bits: int, block_size: int) -> None:
    if bits not in BITS:
        raise UnsupportedError(f"its weights have {bits} bits, and not 2, 4 or 8")
    if block_size < 16 or block_size.bit_count() != 1:
        raise OpError(f"its block_size is {block_size}, and must be a power of 2 from 16 on")


@converts("MatMulNBits", domain=DOMAIN)
def mat_mul_n_bits(
    node: Node,
    a: Expr,
    b: Expr,
    scales: Expr,
    zero_points: Expr | None = None,
    groups: Expr | None = None,
    bias: Expr | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
    weight_prepacked: int = 0,
) -> Expr:
    refuse(weight_prepacked=weight_prepacked)
    _check(bits, block_size)
    blocks = -(-K // block_size)
    codes, scales = _shaped("B", b, N, blocks, block_size * bits // 8), _shaped("scales", scales, N, blocks)
    if zero_points is None:
        zero_points = const(2 ** (bits - 1), "uint8")
    elif zero_points.tensor_type.dtype == "uint8":
        zero_points = _unpacked(_shaped("zero_points", zero_points, N, -(-blocks * bits // 8)), bits, blocks)
    else:
        zero_points = _shaped("zero_points", zero_points, N, blocks)
    if groups is None or _are_in_order(node.static(groups), block_size):
        return biased(
            Dense()(a, DequantizeBlocks(bits, K, accuracy_level == _INT8_DATA)(codes, scales, zero_points)), bias
        )
    # GPTQ's activation order: each input names the block whose parameters it takes.
    by_input = [
        Take(1, mode="fast")(x, crop(groups, 0, 0, K)) if x.tensor_type.rank else x for x in (scales, zero_points)
    ]
    steps = _unpacked(reshape(codes, (N, blocks * block_size * bits // 8)), bits, K)
    dtype = scales.tensor_type.dtype
    return biased(Dense()(a, (as_type(steps, dtype) - as_type(by_input[1], dtype)) * by_input[0]), bias)


def _are_in_order(groups: Array | None, block_size: int) -> bool:
    return groups is not None and np.array_equal(groups, np.arange(groups.size) // block_size)


def _of_packed(
    node: Node, data: Expr, scales: Expr, zero_points: Expr | None, bits: int, block_size: int, axis: int
) -> Expr:
    """The table of codes that share bytes along its last axis."""
    _check(bits, block_size)
    shape, middle = data.tensor_type.shape, const(2 ** (bits - 1), "uint8")
    zero_points = middle if zero_points is None else _unpacked(zero_points, bits, scales.tensor_type.shape[-1])
    length = dims.evaluate(shape[-1], {}) * 8 // bits
    if len(shape) == 2 and axis == 1 and length % block_size == 0:
        codes = reshape(data, (shape[0], length // block_size, block_size * bits // 8))
        return DequantizeBlocks(bits, length)(codes, scales, zero_points)
    return dequantize_linear(node, _unpacked(data, bits, length), scales, zero_points, axis=axis, block_size=block_size)


@converts("GatherBlockQuantized", domain=DOMAIN)
def gather_block_quantized(
    node: Node,
    data: Expr,
    indices: Expr,
    scales: Expr,
    zero_points: Expr | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Expr:
    require_rank("data", data.tensor_type, 1)
    require_rank("scales", scales.tensor_type, rank := data.tensor_type.rank, exactly=True)
    gather_axis, quantize_axis = axis_of(gather_axis, rank), axis_of(quantize_axis, rank)
    if data.tensor_type.dtype == "uint8":
        table = _of_packed(node, data, scales, zero_points, bits, block_size, quantize_axis)
    else:  # The reader has widened it. A block size of zero is for small floats, and means the whole axis.
        length = block_size or dims.evaluate(data.tensor_type.shape[quantize_axis], {})
        table = dequantize_linear(node, data, scales, zero_points, axis=quantize_axis, block_size=length)
    common_dtype(indices.tensor_type, accepted=("int32", "int64"))
    size = dims.evaluate(table.tensor_type.shape[gather_axis], {})
    # Unlike Gather, it gives zeros for an index that is out of range.
    inside = LogicalAnd()(indices >= like(-size, indices), indices < like(size, indices))
    is_inside = reshape(inside, (*indices.tensor_type.shape, *[1] * (rank - gather_axis - 1)))
    return Where()(is_inside, Take(gather_axis, mode="wrap")(table, indices), like(0, scales))

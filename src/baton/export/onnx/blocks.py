"""Exporting weights that are quantized by blocks. ONNX Runtime has operators that read them as they are."""

from typing import TypeGuard

import numpy as np

from baton.export.onnx.writer import MICROSOFT, Writer, exports
from baton.ir import Call, Constant, Expr, const
from baton.ops.binary import FloorDivide, FloorMod
from baton.ops.matmul import Dense
from baton.ops.quantized_blocks import DequantizeBlocks
from baton.ops.shape import reshape
from baton.ops.slicing import crop

_BLOCK_SIZES = (16, 32, 64, 128, 256)


def is_plain(matrix: Expr) -> TypeGuard[Call]:
    """Whether it is in a form that all of those operators take."""
    match matrix:
        case Call(DequantizeBlocks(bits=4 | 8 as bits) as attrs, [Constant(codes), Constant(scales), Constant(zero)]):
            is_centered = bool((zero == 2 ** (bits - 1)).all())
            return is_centered and scales.dtype == np.float32 and attrs.block_size(codes.shape[2]) in _BLOCK_SIZES
    return False


@exports(DequantizeBlocks)
def dequantize_blocks(writer: Writer, call: Call) -> Expr:
    (codes, scales, zero_points), bits, dtype = call.args, call.attrs.bits, call.tensor_type.dtype
    rows, blocks, block_bytes = codes.tensor_type.shape
    size, places = call.attrs.block_size(block_bytes), const(1 << np.arange(0, 8, bits), "int32")
    shifted = FloorDivide()(reshape(codes, (rows, blocks, block_bytes, 1)).astype("int32"), places)
    steps = reshape(FloorMod()(shifted, const(2**bits, "int32")), (rows, blocks, size))
    steps, zero_point, scale = (
        reshape(x, (*x.tensor_type.shape, 1, 1, 1)[:3]).astype("float32") for x in (steps, zero_points, scales)
    )
    values = reshape((steps - zero_point) * scale, (rows, blocks * size)).astype(dtype)
    return crop(values, 1, 0, call.attrs.length)


@exports(Dense)
def dense(writer: Writer, call: Call) -> str | None:
    data, matrix = call.args
    if not is_plain(matrix) or call.tensor_type.dtype != "float32":
        return None
    (codes, scales, _), (outputs, inputs) = matrix.args, matrix.tensor_type.shape
    attributes = _format(matrix) | {"K": inputs, "N": outputs, "accuracy_level": 4 if matrix.attrs.rounds_data else 0}
    return writer.add("MatMulNBits", writer.cast(data, "float32"), codes, scales, domain=MICROSOFT, **attributes)


def take_rows(writer: Writer, matrix: Call, indices: Expr) -> str:
    """From the initializers that a product with the same matrix reads."""
    (codes, scales, _), length = matrix.args, matrix.attrs.length
    rows, blocks, block_bytes = codes.tensor_type.shape
    operands = writer.reshape(codes, (rows, blocks * block_bytes)), indices, scales
    taken = writer.add("GatherBlockQuantized", *operands, domain=MICROSOFT, quantize_axis=1, **_format(matrix))
    if length == blocks * matrix.attrs.block_size(block_bytes):
        return taken
    return writer.add("Slice", taken, *map(writer.sizes, ([0], [length], [-1])))


def _format(matrix: Call) -> dict[str, int]:
    return {"bits": matrix.attrs.bits, "block_size": matrix.attrs.block_size(matrix.args[0].tensor_type.shape[2])}

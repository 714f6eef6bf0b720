"""Weights of a few bits each, with a scale for each block of a row."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from baton.base import dims, dtypes
from baton.base.dims import Size
from baton.base.dtypes import Array
from baton.base.errors import OpError
from baton.base.narrowing import narrowed
from baton.ir import Call, Constant, Expr, Fusion, TensorType, loops, operator, te
from baton.ops.base import NUMBERS, Operator, common_dtype, require_rank, require_shape
from baton.ops.shape import Transpose

BITS = (2, 4, 8)
_FEWEST_NARROW = 1024  # Fewer weights take less memory as floats than the code to decode them would.


@operator("baton.dequantize_blocks", Fusion.INJECTIVE)
class DequantizeBlocks(Operator):
    """The matrix `(codes - zero_points) * scales`, of [rows, length]. Constant folding leaves it alone.

    `codes` is uint8 [rows, blocks, bytes]. Each byte holds unsigned numbers of `bits`, the first in its lowest bits.
    `scales` is [rows, blocks], and so is `zero_points`, unless it is one number for all. A row's last block may reach
    past `length`. With `rounds_data`, a product with this matrix may round its other operand to 8 bits, by blocks.
    """

    bits: int
    length: int
    rounds_data: bool = False

    def block_size(self, block_bytes: Size) -> int:
        return dims.evaluate(block_bytes, {}) * 8 // self.bits

    def infer(self, codes: TensorType, scales: TensorType, zero_points: TensorType) -> TensorType:
        if self.bits not in BITS:
            raise OpError(f"bits is {self.bits}", fix="pass 2, 4 or 8")
        require_rank("codes", codes, 3, exactly=True)
        common_dtype(codes, accepted=["uint8"])
        common_dtype(zero_points, accepted=NUMBERS)
        rows, _, block_bytes = codes.shape
        if not isinstance(block_bytes, int) or block_bytes < 1 or self.length < 0:
            raise OpError(f"blocks of {block_bytes} bytes cannot hold rows of {self.length} values")
        blocks = -(-self.length // self.block_size(block_bytes))
        require_shape("codes", codes, (rows, blocks, block_bytes))
        require_shape("scales", scales, (rows, blocks))
        require_shape("zero_points", zero_points, (rows, blocks) if zero_points.rank else ())
        return TensorType((rows, self.length), common_dtype(scales, accepted=dtypes.FLOATS))

    def compute(self, codes: te.Tensor, scales: te.Tensor, zero_points: te.Tensor) -> te.Tensor:
        size, per_byte, wide = self.block_size(codes.shape[2]), 8 // self.bits, dtypes.accumulator(scales.dtype)

        def element(row: Size, position: Size) -> loops.Expr:
            block, byte = position // size, codes[row, position // size, position % size // per_byte]
            code: loops.Expr = (byte >> loops.const(position % per_byte * self.bits, "uint8")) & (2**self.bits - 1)
            zero_point = zero_points[(row, block)[: zero_points.ndim]]
            steps = code.astype(wide) - zero_point.astype(wide)
            return (steps * scales[(row, block)[: scales.ndim]].astype(wide)).astype(scales.dtype)

        return te.compute((codes.shape[0], self.length), element)

    def reference(self, codes: Array, scales: Array, zero_points: Array) -> Array:
        wide = dtypes.accumulator(scales.dtype.name)
        steps = unpack_bits(codes, self.bits).astype(wide) - zero_points.astype(wide)[..., None]
        values = steps * scales.astype(wide)[..., None]
        return np.asarray(values.reshape(len(values), values.shape[1] * values.shape[2])[:, : self.length])


@dataclass(frozen=True)
class BlockMatrix:
    """The constant operands of a `DequantizeBlocks` in float32, whose blocks are whole 32-bit words."""

    attrs: DequantizeBlocks
    codes: Array
    scales: Array
    zero_points: Array

    @staticmethod
    def of(expr: Expr) -> BlockMatrix | None:
        match expr:
            case Call(DequantizeBlocks() as attrs, [Constant(codes), Constant(scales), Constant(zero_points)]):
                if codes.size and codes.shape[2] % 4 == 0 and scales.dtype == np.float32:
                    return BlockMatrix(attrs, codes, scales, zero_points)
        return None

    @staticmethod
    def of_transpose(expr: Expr) -> BlockMatrix | None:
        match expr:
            case Call(Transpose() as attrs, [inner]) if attrs.permutation(inner.tensor_type.rank) == (1, 0):
                return BlockMatrix.of(inner)
        return None

    @property
    def bits(self) -> int:
        return self.attrs.bits

    @property
    def rounds_data(self) -> bool:
        return self.attrs.rounds_data

    @property
    def block_size(self) -> int:
        return self.attrs.block_size(self.codes.shape[2])

    @property
    def operands(self) -> tuple[Array, Array, Array]:
        return self.codes, self.scales, self.zero_points

    def values(self) -> Array:
        return self.attrs.reference(*self.operands)


def collapsed(zero_points: Array) -> Array:
    """A scalar, if they are all equal."""
    return np.asarray(zero_points.flat[0]) if zero_points.min() == zero_points.max() else zero_points


def stacked(matrices: Sequence[BlockMatrix]) -> Expr:
    """The rows of matrices with the same attributes and blocks, one after another."""
    operands = [(each.codes, each.scales, np.broadcast_to(each.zero_points, each.scales.shape)) for each in matrices]
    codes, scales, zero_points = map(np.concatenate, zip(*operands, strict=True))
    return matrices[0].attrs(Constant(codes), Constant(scales), Constant(collapsed(zero_points)))


def from_steps(steps: Array, scales: Array, zero_points: Array, block_size: int) -> Expr | None:
    """`(steps - zero_points) * scales`, for a matrix of bytes whose parameters broadcast to [rows, blocks].

    The codes have as few bits as the steps need. None if the blocks would not be whole words.
    """
    (rows, length), low, high = steps.shape, int(steps.min()), int(steps.max())
    block_size, blocks = (-(-length // 16) * 16, 1) if block_size >= length else (block_size, -(-length // block_size))
    for bits in BITS:
        offset = 2 ** (bits - 1) if low < 0 else 0
        if low + offset >= 0 and high + offset < 2**bits and block_size * bits % 32 == 0:
            codes = np.pad(steps.view(np.uint8) + np.uint8(offset), ((0, 0), (0, blocks * block_size - length)))
            zeros = narrowed(np.broadcast_to(zero_points, (rows, blocks)).astype(np.float32) + offset, ["uint8"])
            operands = pack_bits(codes, bits).reshape(rows, blocks, -1), np.broadcast_to(scales, (rows, blocks))
            return DequantizeBlocks(bits, length)(*map(Constant, (*operands, collapsed(zeros))))
    return None


def scaled_columns(steps: Array, scales: Array, zero_points: Array) -> Expr | None:
    """`(steps - zero_points) * scales` as a product's [K, N] weights, if the parameters are the same all along K."""
    if steps.ndim != 2 or steps.dtype.name not in dtypes.BYTES or steps.size < _FEWEST_NARROW:
        return None
    scales, zero_points = np.atleast_2d(scales).T, np.atleast_2d(zero_points).T
    if any(each.shape not in ((1, 1), (steps.shape[1], 1)) for each in (scales, zero_points)):
        return None
    return (matrix := from_steps(steps.T, scales, zero_points, len(steps))) and Transpose((1, 0))(matrix)


def unpack_bits(packed: Array, bits: int) -> Array:
    """Each byte along the last axis as its numbers of `bits`, the lowest first."""
    if bits == 8:
        return packed
    parts = [(packed >> shift) & (2**bits - 1) for shift in range(0, 8, bits)]
    return np.stack(parts, -1).reshape(*packed.shape[:-1], packed.shape[-1] * len(parts))


def pack_bits(codes: Array, bits: int) -> Array:
    """The inverse of `unpack_bits`. Zeros fill the last byte."""
    per_byte, codes = 8 // bits, codes.astype(np.uint8, copy=False)
    packed = codes[..., ::per_byte].copy()
    for place in range(1, per_byte):
        part = codes[..., place::per_byte]
        packed[..., : part.shape[-1]] |= part << place * bits
    return packed

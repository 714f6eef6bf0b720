"""Dot products of signed bytes of data with the unsigned codes of weights that are quantized by blocks."""

from dataclasses import replace
from typing import ClassVar

from baton.base import dims
from baton.base.dims import Shape
from baton.base.target import Target
from baton.compiler.kernels.product.layer import Layer
from baton.compiler.kernels.product.microkernels.dot import Dot, has_vnni
from baton.ir import loops, te
from baton.ir.te.kernel import KernelBuilder


class BlockDot(Dot):
    """The sum over one block is `finish(start(first) + the multiply-adds, first)`, and includes `first`."""

    dtype = "int8"
    longest_block: ClassVar[int] = 256

    def suits(self, layer: Layer) -> bool:
        """No layer comes with such operands."""
        return False

    def takes(self, target: Target, bits: int) -> bool:
        raise NotImplementedError

    def bias(self, bits: int) -> int:
        """What `codes` takes off each."""
        return 0

    def codes(self, word: loops.Expr, bits: int) -> loops.Expr:
        return word

    def start(self, first: loops.Expr) -> loops.Expr:
        return first

    def finish(self, accumulator: loops.Expr, first: loops.Expr) -> loops.Expr:
        return accumulator


class BlockVnni(BlockDot):
    """`vpdpbusd`, with the weights as its unsigned operand."""

    name = "block_vnni"

    def takes(self, target: Target, bits: int) -> bool:
        return has_vnni(target)


class SignedBlockDot(BlockDot):
    """Codes of 8 bits have to be made signed."""

    def bias(self, bits: int) -> int:
        return 128 if bits == 8 else 0

    def codes(self, word: loops.Expr, bits: int) -> loops.Expr:
        return (word ^ self.bias(bits) * 0x01010101).bitcast("int32")


class BlockSdot(SignedBlockDot):
    name = "block_sdot"

    def takes(self, target: Target, bits: int) -> bool:
        return "dotprod" in target.features

    def left(self, k: KernelBuilder, data: te.Tensor, indices: Shape) -> loops.Expr:
        """One load serves four steps, since the instruction can pick a lane. Blocks are whole vectors."""
        (*row, position), size = indices, k.target.vector_bytes
        skipped = dims.evaluate(position % size, {})
        words = replace(k.inline(data[*row, position - skipped], {}), lanes=size).bitcast("int32")
        repeated = loops.shuffle(words, words, [skipped // self.group] * words.lanes)
        return loops.Apply("int32", 1, "first_lane", (repeated,)).bitcast("int8")


def _has_only_pmaddubsw(target: Target) -> bool:
    return not has_vnni(target) and {16: "ssse3", 32: "avx2", 64: "avx512bw"}[target.vector_bytes] in target.features


class BlockSigns(SignedBlockDot):
    """`pmaddubsw` for longer codes. It cannot saturate once their signs have moved to the data."""

    name, spare_registers = "block_psignb", 5

    def takes(self, target: Target, bits: int) -> bool:
        return bits > 4 and _has_only_pmaddubsw(target)

    def cycles(self, target: Target, dtype: str) -> float:
        return target.fma_cycles * (2.3 if target.core.add_ports else 3)

    def multiply_add(self, a: loops.Expr, b: loops.Expr, accumulator: loops.Expr) -> loops.Expr:
        return loops.dot(a, b, accumulator, small=True)


class BlockPairs(BlockDot):
    """`pmaddubsw`. With codes of 4 bits, the sums of a block of 32 fit int16, and are widened only at its end."""

    name, longest_block = "block_pmaddubsw", 32

    def takes(self, target: Target, bits: int) -> bool:
        return bits <= 4 and _has_only_pmaddubsw(target)

    def cycles(self, target: Target, dtype: str) -> float:
        return target.fma_cycles * (1.15 if target.core.add_ports else 1.5)

    def start(self, first: loops.Expr) -> loops.Expr:
        return loops.const(0, "int32")

    def multiply_add(self, a: loops.Expr, b: loops.Expr, accumulator: loops.Expr) -> loops.Expr:
        return loops.dot_in_halves(a, b, accumulator)

    def finish(self, accumulator: loops.Expr, first: loops.Expr) -> loops.Expr:
        return loops.dot(loops.Const("int16", 2, 1), accumulator, first)

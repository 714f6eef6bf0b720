"""Dot products of int8 on Cortex-M cores. Each sum has a general register of its own."""

from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

from baton.base import dims
from baton.compiler.kernels.product.layer import Layer
from baton.compiler.kernels.product.microkernels.dot import Dot
from baton.compiler.kernels.product.parts import MICROKERNELS
from baton.ir import loops
from baton.ir.loops import dsp


class CortexM(Dot):
    """One load of either side is split into `parts` operands: of A, along K; of B, one for each of as many columns."""

    dtype, uses_dot_products = "int8", False
    feature: ClassVar[str]
    parts: ClassVar[int]
    lanes: ClassVar[int]  # The results that are finished at once.
    tiles: ClassVar[Sequence[tuple[int, int]]]  # The MR x NR that leave registers for operands and addresses.

    def suits(self, layer: Layer) -> bool:
        shapes = (*layer.data.tensor_type.shape, *layer.weight.tensor_type.shape, *layer.result.shape)
        is_known = layer.values is not None and not layer.batch and dims.is_fixed(shapes) and 0 not in shapes
        return self.feature in layer.target.features and is_known and super().suits(layer)

    def read(self, first: loops.Load) -> loops.Expr:
        """What a step takes, from an element on."""
        raise NotImplementedError

    def part(self, value: loops.Expr, number: int) -> loops.Expr:
        return value

    def widens(self, mr: int) -> bool:
        """Whether to split the rows of A ahead, for all the columns. A single row is not worth its copy."""
        return self.parts > 1 and mr > 1

    def pairs_loads(self, count: int) -> bool:
        """Whether `count` neighbouring operands are best read two at a time, which is one instruction."""
        return False

    def instructions(self, mr: int, nr: int) -> int:
        """Of one step."""
        return mr + nr + mr * nr


class Smlad(CortexM):
    """The DSP extension: `sxtb16` splits four bytes into two pairs of int16, and `smlad` multiplies a pair."""

    name, feature, group, parts, lanes = "smlad", "dsp", 4, 2, 1
    tiles = ((4, 2), (3, 2), (2, 2), (1, 4), (1, 2))

    def pairs_loads(self, count: int) -> bool:
        return count % 2 == 0

    def instructions(self, mr: int, nr: int) -> int:
        rows, words = (count // 2 if self.pairs_loads(count) else count for count in (mr, nr // 2))
        return (2 * rows if self.widens(mr) else 3 * mr) + 2 * (words + nr) + 2 * mr * nr

    def read(self, first: loops.Load) -> loops.Expr:
        return first if first.dtype == "int32" else replace(first, lanes=4).bitcast("int32")

    def part(self, value: loops.Expr, number: int) -> loops.Expr:
        return dsp.odd_bytes(value) if number else dsp.even_bytes(value)

    def multiply_add(self, a: loops.Expr, b: loops.Expr, accumulator: loops.Expr) -> loops.Expr:
        return dsp.dot_halves(a, b, accumulator)


class Vmladav(CortexM):
    """Helium: `vmladava` adds sixteen products to one of the eight even registers."""

    name, feature, group, parts, lanes = "vmladav", "mve", 16, 1, 4
    tiles = ((2, 4), (1, 8), (1, 4))

    def read(self, first: loops.Load) -> loops.Expr:
        return replace(first, lanes=4 if first.dtype == "int32" else 16)

    def multiply_add(self, a: loops.Expr, b: loops.Expr, accumulator: loops.Expr) -> loops.Expr:
        return dsp.dot_bytes(a, b, accumulator)


CORTEX_M = {name: each for name, each in MICROKERNELS.items() if isinstance(each, CortexM)}

"""Dot products of 8-bit integers, summed exactly in int32. A step takes a word of B, and as many neighbours of A."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import ClassVar

from baton.base import dims, dtypes
from baton.base.dims import Shape, Size
from baton.base.target import Target
from baton.compiler.kernels.product.geometry import runs
from baton.compiler.kernels.product.layer import Layer
from baton.compiler.kernels.product.microkernels.saturation import risky_pairs, separated
from baton.compiler.kernels.product.parts import MICROKERNELS, Accumulators, MicroKernel
from baton.ir import Expr, const, loops, te
from baton.ir.te.kernel import KernelBuilder
from baton.ops.binary import BitwiseXor
from baton.ops.reduction import Sum

_MOST_SEPARATED = 0.2  # Of K: what it is worth adding to it to make `pmaddubsw` safe.


def has_vnni(target: Target) -> bool:
    return "avx512vnni" in target.features or ("avxvnni" in target.features and target.vector_bytes < 64)


class Dot(MicroKernel):
    group, spare_registers, uses_dot_products = 4, 3, True
    dtype: ClassVar[str]  # Of A.

    def suits(self, layer: Layer) -> bool:
        data, weight = layer.data.tensor_type, layer.weight.tensor_type
        is_sized = not layer.window or all(isinstance(size, int) and size for size in weight.shape)
        return data.dtype in dtypes.BYTES and (weight.dtype, layer.result.dtype) == ("int8", "int32") and is_sized

    def steps(self, layer: Layer) -> Size:
        """Each run of a window starts a step, so with few channels much of K is padding."""
        if not layer.window:
            return super().steps(layer)
        *taps, run = runs(layer.window, layer.groups, layer.weight.tensor_type.shape[-2], self.group)
        return dims.product(taps) * dims.ceildiv(run, self.group)

    def adapt(self, layer: Layer, build: Callable[[Layer], Expr | None]) -> Expr | None:
        """For data of the other sign: a @ b -> (a + 128) @ b - 128 * sum(b), or the reverse."""
        shift = {("int8", "uint8"): 128, ("uint8", "int8"): -128}.get((layer.data.tensor_type.dtype, self.dtype), 0)

        def converted(x: Expr) -> Expr:
            return BitwiseXor()(x.astype(self.dtype), const(shift, self.dtype)) if shift else x.astype(self.dtype)

        sums = build(replace(layer, data=converted(layer.data), fill=converted(layer.fill)))
        depth = tuple(range(layer.weight.tensor_type.rank - 1)) if layer.window else (-2,)
        return sums - Sum(depth, keepdims=True)(layer.weight.astype("int32")) * shift if sums and shift else sums

    def left(self, k: KernelBuilder, data: te.Tensor, indices: Shape) -> loops.Expr:
        return replace(k.inline(data[indices], {}), lanes=self.group)

    def multiply_add(self, a: loops.Expr, b: loops.Expr, accumulator: loops.Expr) -> loops.Expr:
        return loops.dot(a, b, accumulator)


class Vnni(Dot):
    """`vpdpbusd`."""

    name, dtype = "vnni", "uint8"

    def suits(self, layer: Layer) -> bool:
        return has_vnni(layer.target) and super().suits(layer)


class Sdot(Dot):
    name, dtype = "sdot", "int8"

    def suits(self, layer: Layer) -> bool:
        return "dotprod" in layer.target.features and super().suits(layer)


class Smmla(Dot):
    """`acc[2, 2] += A[2, 8] @ B[8, 2]`, which is the work of two `sdot`s.

    Of the accumulators of two rows and four columns, the first holds the left 2 x 2 block, and the second the right.
    """

    name, dtype, group, height = "smmla", "int8", 8, 2

    def suits(self, layer: Layer) -> bool:
        return "i8mm" in layer.target.features and super().suits(layer)

    def cycles(self, target: Target, dtype: str) -> float:
        return target.fma_cycles * 1.2  # Joining two rows of A takes a port too.

    def update(self, k: KernelBuilder, a: Sequence[loops.Var], b: Sequence[loops.Var], rows: Accumulators) -> None:
        upper, lower = (row.bitcast("int64") for row in (a[0], a[-1]))
        both = k.variable(loops.shuffle(upper, lower, (0, 2)))
        for weights, *blocks in zip(b, *rows, strict=True):
            for block, columns in zip(blocks, ((0, 1), (2, 3)), strict=True):
                k.assign(block, loops.matrix_dot(both, loops.shuffle(weights, weights, columns), block))

    def by_rows(self, k: KernelBuilder, accumulators: Accumulators) -> Accumulators:
        return [
            [k.variable(loops.shuffle(left, right, picks)) for left, right in zip(lefts, rights, strict=True)]
            for lefts, rights in zip(accumulators[::2], accumulators[1::2], strict=True)
            for picks in ((0, 1, 4, 5), (2, 3, 6, 7))
        ]


class Pairs(Dot):
    """Operands widened to int16: `pmaddwd`, `vpdpwssd` or `smull`."""

    name, dtype, group = "pairs", "int16", 2

    def cycles(self, target: Target, dtype: str) -> float:
        return target.fma_cycles * (1 if target.arch == "x86_64" else 2)


class SmallWeights(Dot):
    """`pmaddubsw`, which saturates, and so serves only for constant weights that prove it cannot."""

    name, dtype = "pmaddubsw", "uint8"

    def suits(self, layer: Layer) -> bool:
        if "ssse3" not in layer.target.features or has_vnni(layer.target) or layer.values is None:
            return False
        return super().suits(layer) and self._risky(layer) <= (
            0 if layer.window else _MOST_SEPARATED * layer.values.shape[-2] / 2
        )

    def _risky(self, layer: Layer) -> int:
        weight = layer.values
        assert weight is not None
        if layer.window:
            shape = runs(layer.window, layer.groups, weight.shape[-2], self.group)
            weight = weight.reshape(*(dims.evaluate(size, {}) for size in shape), -1)
        return len(risky_pairs(weight))

    def cycles(self, target: Target, dtype: str) -> float:
        return target.fma_cycles * 1.5

    def steps(self, layer: Layer) -> Size:
        return super().steps(layer) if layer.window else dims.ceildiv(layer.depth + 2 * self._risky(layer), self.group)

    def adapt(self, layer: Layer, build: Callable[[Layer], Expr | None]) -> Expr | None:
        def safely(layer: Layer) -> Expr | None:
            assert layer.values is not None
            data, weight = (layer.data, layer.weight) if layer.window else separated(layer.data, layer.values)
            return build(replace(layer, data=data, weight=weight))

        return super().adapt(layer, safely)

    def multiply_add(self, a: loops.Expr, b: loops.Expr, accumulator: loops.Expr) -> loops.Expr:
        return loops.dot(a, b, accumulator, small=True)


PAIRS = MICROKERNELS[Pairs.name]

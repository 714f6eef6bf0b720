"""A multiply-add in the type of the result, which takes any operands."""

from baton.base import dtypes
from baton.base.target import Target
from baton.compiler.kernels.product.layer import Layer
from baton.compiler.kernels.product.parts import MICROKERNELS, MicroKernel
from baton.ir import loops


class Fma(MicroKernel):
    name = "fma"

    def suits(self, layer: Layer) -> bool:
        return True

    def cycles(self, target: Target, dtype: str) -> float:
        """Integers have no such instruction, and multiply slowly."""
        return target.fma_cycles * (1 if dtype in dtypes.FLOATS else 3)

    def operand(self, value: loops.Expr, accumulator: str) -> loops.Expr:
        return value.astype(accumulator)

    def multiply_add(self, a: loops.Expr, b: loops.Expr, accumulator: loops.Expr) -> loops.Expr:
        return loops.fma(a, b, accumulator)


FMA = MICROKERNELS[Fma.name]

"""Dot products of int16, for floats that an algorithm has rounded: `vpdpwssd`, or `pmaddwd` and an addition."""

from baton.base.target import Target
from baton.compiler.kernels.product.layer import Layer
from baton.compiler.kernels.product.microkernels.dot import Dot, has_vnni
from baton.compiler.kernels.product.parts import MICROKERNELS


class Int16(Dot):
    name, group, spare_registers = "int16", 2, 2

    def suits(self, layer: Layer) -> bool:
        """No layer comes with such operands."""
        return False

    def cycles(self, target: Target, dtype: str) -> float:
        if has_vnni(target):
            return target.fma_cycles
        return target.fma_cycles * (1.15 if target.core.add_ports else 1.5)


INT16 = MICROKERNELS[Int16.name]

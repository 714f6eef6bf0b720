"""Fast precision on AArch64: the plain sum with float16 weights, for products of a few rows, which wait on memory.

Its 16-bit arithmetic is no use. `fmlal` and `smlal` multiply four pairs, as float32's `fmla` does, and `bfmmla` leaves
errors of several percent at the end of a deep network.
"""

from collections.abc import Iterator

from baton.base import dims
from baton.compiler.kernels.estimates import estimate, fewest, is_image
from baton.compiler.kernels.product.algorithms.direct import Direct
from baton.compiler.kernels.product.layer import Candidate, Knobs, Layer
from baton.compiler.kernels.product.microkernels.fma import FMA
from baton.compiler.kernels.product.weight_formats.halves import HALVES
from baton.ir import Expr


class Halved(Direct):
    name, precision, keeps_weights = "halved", "fast", False

    def candidates(self, layer: Layer) -> Iterator[Candidate]:
        target, rows = layer.target, dims.product(layer.result.shape[:-1])
        is_plain = layer.has_float_matrix and not layer.window and layer.weight.tensor_type.dtype == "float32"
        if target.arch != "aarch64" or not is_plain or is_image(rows):
            return
        if 4 * (weights := estimate(layer.depth * layer.columns)) <= target.l1_bytes:
            return

        def build(knobs: Knobs) -> Expr | None:
            return self._build(layer, FMA, HALVES, knobs) if HALVES.holds(layer.float_weights) else None

        # Where the rows are open, the fewest decide: many share the widening, and lose little by it.
        computing = layer.cycles(FMA, fewest(rows), layer.depth, 0)
        widening = weights / target.lanes("float32") * (HALVES.decoding - 1) * target.fma_cycles
        share = layer.overlapped(computing + widening, 2 * weights) / layer.overlapped(computing, 4 * weights)
        cycles = share * layer.cycles(FMA, layer.rows, layer.depth, 4 * weights)
        yield Candidate(self.name, cycles, build, weight_format=HALVES.name)

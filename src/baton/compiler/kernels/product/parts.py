"""The three parts that a product is put together from. Defining a class with a `name` registers it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from baton.base import dims, dtypes
from baton.base.dims import Shape, Size
from baton.base.dtypes import Array
from baton.base.precision import Precision
from baton.base.target import Target
from baton.compiler.kernels.registry import Rowwise
from baton.compiler.kernels.work import Work
from baton.ir import Call, Expr, loops, te
from baton.ir.te.kernel import KernelBuilder, Sink

if TYPE_CHECKING:
    from baton.compiler.kernels.product.layer import Candidate, Layer
    from baton.compiler.kernels.product.operator import Product

ALGORITHMS: dict[str, Algorithm] = {}
WEIGHT_FORMATS: dict[str, WeightFormat] = {}
Accumulators = list[list[loops.Var]]  # By row, and by vector.

MICROKERNELS: dict[str, MicroKernel] = {}


class MicroKernel:
    """The instruction that the register tile repeats: `acc[i, :] += A[i, p] * B[p, :]`."""

    name: ClassVar[str]
    group: ClassVar[int] = 1  # The values along K that one step takes.
    height: ClassVar[int] = 1  # The rows that one instruction takes. A vector of B fills as many registers.
    spare_registers: ClassVar[int] = 1  # Besides the accumulators and a row of B.
    uses_dot_products: ClassVar[bool] = False  # If so, the code asks for the target's.

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            MICROKERNELS[cls.name] = cls()

    def suits(self, layer: Layer) -> bool:
        raise NotImplementedError

    def cycles(self, target: Target, dtype: str) -> float:
        """From the start of one `multiply_add` to that of the next, for accumulators of `dtype`."""
        return target.fma_cycles

    def steps(self, layer: Layer) -> Size:
        return dims.ceildiv(layer.depth, self.group)

    def adapt(self, layer: Layer, build: Callable[[Layer], Expr | None]) -> Expr | None:
        """The layer's result, from what `build` makes of a layer whose operands the instruction takes."""
        return build(layer)

    def left(self, k: KernelBuilder, data: te.Tensor, indices: Shape) -> loops.Expr:
        """What one step takes of A, from `indices` on."""
        return data[indices]

    def operand(self, value: loops.Expr, accumulator: str) -> loops.Expr:
        """What was read of either side, as `multiply_add` takes it."""
        return value

    def multiply_add(self, a: loops.Expr, b: loops.Expr, accumulator: loops.Expr) -> loops.Expr:
        raise NotImplementedError

    def update(self, k: KernelBuilder, a: Sequence[loops.Var], b: Sequence[loops.Var], rows: Accumulators) -> None:
        """One step for `height` rows of accumulators. At the foot of a tile `a` may have fewer."""
        for accumulator, weights in zip(rows[0], b, strict=True):
            k.assign(accumulator, self.multiply_add(a[0], weights, accumulator))

    def by_rows(self, k: KernelBuilder, accumulators: Accumulators) -> Accumulators:
        """The sums that `update` left, with neighbouring columns of one row in each vector."""
        return accumulators


class WeightFormat:
    """Weights in panels of NR columns. The first tensor is [..., panels, rows, NR], and is read from start to end."""

    name: ClassVar[str]
    unroll: ClassVar[int] = 4  # The steps that are written out together.
    decoding: ClassVar[int] = 2  # The instructions that make a vector of floats out of narrower weights.

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            WEIGHT_FORMATS[cls.name] = cls()

    def suits(self, layer: Layer, microkernel: MicroKernel) -> bool:
        raise NotImplementedError

    def bytes_per_weight(self, layer: Layer) -> float:
        return dtypes.itemsize(layer.weight.tensor_type.dtype)

    def pack(self, matrices: Expr, nr: int, microkernel: MicroKernel) -> Sequence[Expr]:
        """The tensors for [..., K, N]. Constant folding computes them ahead of time."""
        raise NotImplementedError

    def unpack(self, arrays: Sequence[Array], columns: Size) -> Array:
        """Back to [..., K, N], for the interpreter. K may have grown by zeros."""
        raise NotImplementedError

    def row(self, step: Size) -> Size:
        """The row of a panel that holds a step."""
        return step

    def load(self, panel: Panel, step: Size, column: Size) -> loops.Expr:
        """`B[step, column]`, inside a vector loop over the columns."""
        return panel.tensors[0][(*panel.index, self.row(step), column)]

    def element(self, panel: Panel, position: Size, column: Size) -> loops.Expr:
        """One weight, at a position along K."""
        return self.load(panel, position, column)

    def columns(self, tensors: Sequence[te.Tensor], count: Size, depth: int) -> te.Tensor:
        """One matrix as [N, K]."""
        nr = tensors[0].shape[-1]
        return te.compute((count, depth), lambda j, p: self.element(Panel(self, tensors, (j // nr,)), p, j % nr))


@dataclass(frozen=True)
class Panel:
    """NR columns of the weights, from the step `first` on."""

    format: WeightFormat
    tensors: Sequence[te.Tensor]
    index: Shape
    first: Size = 0


class Algorithm:
    """A way to compute a whole layer."""

    name: ClassVar[str]
    knobs: ClassVar[tuple[str, ...]] = ("vectors", "block_rows", "chunk")
    precision: ClassVar[Precision] = "exact"  # The strictest under which it may be used.
    is_scalar: ClassVar[bool] = False  # Whether it is for the scalar target, which takes no other.
    keeps_weights: ClassVar[bool] = False  # Whether `columns` can read them back unchanged.

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            ALGORITHMS[cls.name] = cls()

    def candidates(self, layer: Layer) -> Iterator[Candidate]:
        raise NotImplementedError

    def plain_weights(self, attrs: Product, depth: int, arrays: Sequence[Array]) -> Array:
        """What the operator's weights stand for, as [..., K, N]: a matrix for each group of a convolution."""
        raise NotImplementedError

    def columns(self, attrs: Product, weights: Sequence[te.Tensor], depth: int) -> te.Tensor:
        """The matrix of a matrix product, as [N, K]."""
        return attrs.parts[1].columns(weights, attrs.channels, depth)

    def rowwise(self, call: Call) -> Rowwise | None:
        return None

    def emit(
        self,
        k: KernelBuilder,
        attrs: Product,
        sink: Sink,
        data: te.Tensor,
        fill: te.Tensor,
        weights: Sequence[te.Tensor],
    ) -> Iterator[Work] | None:
        raise NotImplementedError

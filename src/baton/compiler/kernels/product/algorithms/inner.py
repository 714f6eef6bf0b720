"""The plain sum for a few columns, which would leave most of a vector idle. Here the vector lies along K instead.

for each tile of MR rows, and block of K:
    acc[0:MR, 0:N] = 0                          # a vector each
    for p in range(0, block, lanes):
        acc[i, j] += A[i, p:p+lanes] * B[j, p:p+lanes]
    C[i, j] += sum(acc[i, j])
"""

from collections.abc import Iterator, Sequence
from functools import partial

from baton.base import dims
from baton.base.dims import Shape, Size
from baton.base.dtypes import Array
from baton.base.target import Target
from baton.compiler.kernels.estimates import estimate
from baton.compiler.kernels.operands import readable
from baton.compiler.kernels.product.algorithms.direct import Direct, geometry_of, left_operand, matrices
from baton.compiler.kernels.product.geometry import Geometry
from baton.compiler.kernels.product.layer import Candidate, Knobs, Layer
from baton.compiler.kernels.product.operator import Product
from baton.compiler.kernels.product.weight_formats.panels import PANELS
from baton.compiler.kernels.work import TASK_OPERATIONS, Pieces, Range, Work
from baton.ir import Expr, loops, te
from baton.ir.te.autoschedule import with_plain_rows
from baton.ir.te.kernel import KernelBuilder, Memory, Sink
from baton.ops.shape import transpose

_MOST_ROWS = 8  # Each row takes an address register.
_BLOCK_VECTORS = 256  # A longer sum is added in blocks.
_ROWS_AT_ONCE = 64  # Whose sums wait in memory for the sink.
_OVERHEAD = 1.4  # Of a step, as measured: its loops are short, and all that it loads is a whole vector.
_SUM_CYCLES = 4  # To add up the lanes of one vector, and store that.


class Inner(Direct):
    name, knobs, keeps_weights = "inner", (), False

    def candidates(self, layer: Layer) -> Iterator[Candidate]:
        target, inputs, columns = layer.target, layer.weight.tensor_type.shape[-2], layer.columns
        if {layer.data.tensor_type.dtype, layer.result.dtype} != {"float32"} or not isinstance(inputs, int):
            return
        lanes = target.lanes("float32")
        if layer.blocks or not inputs or not isinstance(columns, int) or not 0 < columns <= lanes // 2:
            return
        rows = min(_height(target, columns), layer.rows)
        step = max(rows * columns * target.fma_cycles, (rows + columns) / target.core.loads, target.core.fma_latency)
        steps = estimate(layer.depth) // inputs * -(-inputs // lanes)
        computing = -(-layer.rows // rows) * (steps * step * _OVERHEAD + rows * columns * _SUM_CYCLES)
        weight_bytes = estimate(layer.depth) * columns * PANELS.bytes_per_weight(layer)
        yield Candidate(
            self.name, layer.groups * layer.overlapped(computing, weight_bytes), partial(self._transposed, layer)
        )

    def _transposed(self, layer: Layer, knobs: Knobs) -> Expr:
        weight = matrices(layer, 1)
        *batch, depth, columns = range(weight.tensor_type.rank)
        return layer.call(layer.attrs(self.name), [transpose(weight, (*batch, columns, depth))])

    def plain_weights(self, attrs: Product, depth: int, arrays: Sequence[Array]) -> Array:
        return arrays[0].swapaxes(-1, -2)

    def emit(
        self,
        k: KernelBuilder,
        attrs: Product,
        sink: Sink,
        data: te.Tensor,
        fill: te.Tensor,
        weights: Sequence[te.Tensor],
    ) -> Iterator[Work]:
        geometry, is_read_once = geometry_of(attrs, data), not attrs.kernel_size and not attrs.batch
        data = readable(k, data) if is_read_once else left_operand(k, attrs, data, fill)
        weight, lanes, columns = with_plain_rows(k, weights[0]), k.target.lanes("float32"), estimate(geometry.columns)
        height = _height(k.target, columns)
        at_once = _ROWS_AT_ONCE // height * height

        def compute(rows: Range, *index: Size) -> None:
            sums = k.scratch([at_once, columns], "float32", stack=True)
            for some in Pieces(rows, at_once).each(k):
                for tile in Pieces(some, height).each(k):
                    for members in tile.written_out(k):
                        _multiply(k, geometry, data, weight, index, members, sums, some.first)
                if columns == 1:
                    for row in k.vectors(some.count, lanes):
                        sink(geometry.result(index, some.first + row, 0), sums[row, 0])
                    continue
                for row in k.loop(some.count):
                    for column in k.vectors(columns, lanes):
                        sink(geometry.result(index, some.first + row, column), sums[row, column])

        operations = estimate(dims.product(geometry.depth)) * columns // lanes + columns * _SUM_CYCLES
        yield Work(geometry.rows, max(TASK_OPERATIONS // operations // height, 1) * height, compute, geometry.batch)


def _height(target: Target, columns: int) -> int:
    """The tallest tile that leaves registers for a vector of each column, and one of a row."""
    return max(1, min((target.registers - 1) // columns - 1, _MOST_ROWS))


def _multiply(
    k: KernelBuilder,
    geometry: Geometry,
    data: te.Tensor,
    weight: te.Tensor,
    index: Shape,
    rows: Sequence[Size],
    sums: Memory,
    first: Size,
) -> None:
    """One tile, into `sums`, which starts at the row `first`."""
    lanes, columns, zero = k.target.lanes("float32"), range(estimate(geometry.columns)), loops.const(0, "float32")
    taps, block = geometry.depth[:-1], _BLOCK_VECTORS * lanes
    inputs = estimate(weight.shape[-1] // dims.product(taps))  # The data's may be symbolic.
    split = next((i for i in range(len(taps)) if estimate(dims.product(taps[i:])) * inputs <= block), len(taps))
    totals = [[k.variable(zero) for _ in columns] for _ in rows]
    for *outer, piece in k.grid((*taps[:split], -(-inputs // block))):
        accumulators = [[k.variable(zero, lanes) for _ in columns] for _ in rows]
        for tap in k.grid(taps[split:]):
            for p in k.vectors(k.piece(inputs, block, piece, lanes), lanes):
                step = (*outer, *tap, piece * block + p)
                matrix, position = geometry.weights(index), dims.flatten(step, (*taps, inputs))
                b = [k.variable(weight[(*matrix, j, position)].astype("float32")) for j in columns]
                for row, vectors in zip(rows, accumulators, strict=True):
                    a = k.variable(data[geometry.source(index, row, step)])
                    for j in columns:
                        k.assign(vectors[j], loops.fma(a, b[j], vectors[j]))
        for scalars, vectors in zip(totals, accumulators, strict=True):
            for j in columns:
                k.assign(scalars[j], scalars[j] + loops.apply("reduce_add", vectors[j]))
    for row, scalars in zip(rows, totals, strict=True):
        for j in columns:
            k.write(sums, (row - first, j), scalars[j])

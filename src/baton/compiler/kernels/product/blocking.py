"""How the tiles of a product are ordered for the caches, and how much of it makes a task.

if all the panels fit the L2 cache:         otherwise:
    for each tile of the range:                 for each panel of the part:     # streams past
        for each panel:                             for each tile of the range:     # stays in the L2 cache
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from baton.base import dims, dtypes
from baton.base.dims import Shape, Size
from baton.compiler.kernels.estimates import estimate, fewest, typical
from baton.compiler.kernels.product.geometry import Convolution, Geometry
from baton.compiler.kernels.product.parts import Panel, WeightFormat
from baton.compiler.kernels.product.tile import TileLoop
from baton.compiler.kernels.work import Pieces, Range, Work
from baton.ir import loops, te
from baton.ir.te.kernel import KernelBuilder, Sink

_TASK_PRODUCTS = 1 << 18  # Multiply-adds that make a task worth handing out.
_TASK_BYTES = 64 << 10  # Of weights that do so too, since a few rows wait on them.
_FEWEST_OWN_ROWS = 20  # That pay for a thread's fetching all the weights.
_FEW_TILES, _WIDENING_TILES = 2, 6
_FEWEST_TILES, _MOST_ROWS = 8, 256  # Of a block that panels stream past.


def halved(rows: Size, mr: int, most: int) -> int:
    """Rows for a block: whole tiles up to `most`, and no more than half of all if that leaves enough.

    A thread that keeps to the same rows in every layer finds its input in its own cache. Reading it from another's is
    slower than streaming the weights twice, above all where the cores share no cache.
    """
    half, most = -(-typical(rows) // (2 * mr)) * mr, max(most // mr, 1) * mr
    return min(most, half) if typical(rows) >= 2 * _FEWEST_OWN_ROWS else most


def blocked(
    loop: TileLoop,
    geometry: Geometry,
    data: te.Tensor,
    weight_format: WeightFormat,
    weights: Sequence[te.Tensor],
    sink: Sink,
    block_rows: int = 0,
) -> Work:
    k, tile, panels = loop.k, loop.tile, weights[0].shape[-3]
    panel_size = estimate(dims.product(geometry.depth)) * tile.nr
    weight_bytes = estimate(dims.product(weights[0].shape[-3:])) * dtypes.itemsize(weights[0].dtype)
    # With a few rows there is nothing to share out but the panels, and they may come from as far as memory.
    streams = fewest(geometry.rows) <= tile.mr and weight_bytes > k.target.l1_bytes and len(geometry.depth) == 1
    per_part: Size
    if weight_bytes <= k.target.l2_bytes // 2 and not streams:
        tiles = _WIDENING_TILES if loop.widens_ahead(weight_format, weights) else 1
        inner, per_part = block_rows or tiles * tile.mr, estimate(panels)
        block = inner * max(1, _TASK_PRODUCTS // (inner * estimate(panels) * panel_size))
    else:
        step_bytes = dtypes.itemsize(data.dtype) * tile.microkernel.group
        fitting = k.target.l2_bytes // 2 // (estimate(geometry.fresh) * step_bytes)
        block = block_rows or halved(geometry.rows, tile.mr, min(max(fitting, _FEWEST_TILES * tile.mr), _MOST_ROWS))
        if panels == 1 and not block_rows:  # There is nothing else to share out.
            block = min(block, -(-typical(geometry.rows) // (2 * tile.mr)) * tile.mr)
        inner, height = _MOST_ROWS, dims.minimum(block, dims.maximum(geometry.rows, 1))
        fetched = _TASK_BYTES * estimate(panels) // max(weight_bytes, 1)
        per_part = dims.maximum(dims.minimum(_TASK_PRODUCTS // panel_size // height, fetched), 1)

    def ranges(rows: Range) -> Iterable[tuple[Range, TileLoop]]:
        if not dims.nonnegative(inner - rows.most):
            return ((some, loop) for some in Pieces(rows, inner).each(k))
        return _few_apart(loop, rows) if streams else [(rows, loop)]

    def compute(rows: Range, *position: Size) -> None:
        for shape, some in geometry.by_lines(k, rows) if isinstance(geometry, Convolution) else [(geometry, rows)]:
            multiply(shape, some, position[:-1], position[-1])

    def multiply(geometry: Geometry, rows: Range, index: Shape, part: Size) -> None:
        def left(row: Size, step: Shape) -> loops.Expr:
            return tile.microkernel.left(k, data, geometry.source(index, row, step))

        def finish(row: Size, column: Size, value: loops.Expr) -> None:
            sink(geometry.result(index, row, column), value)

        for some, its_loop in ranges(rows):
            for number in k.loop(k.piece(panels, per_part, part)):
                panel = Panel(weight_format, weights, (*geometry.weights(index), part * per_part + number))
                its_loop.multiply_into(some, left, panel, geometry.columns, finish)

    return Work(geometry.rows, block, compute, geometry.batch, (dims.ceildiv(panels, per_part),))


def _few_apart(loop: TileLoop, rows: Range) -> Iterator[tuple[Range, TileLoop]]:
    """A few rows get code of their own, in which each tile fetches ahead all that it will read, and decodes it."""
    few = _FEW_TILES * loop.tile.mr
    if not estimate(rows.least) <= loop.tile.mr < few < estimate(rows.most):
        yield rows, loop
        return
    for are_few in loop.k.either(loops.less(rows.count, few + 1)):
        yield replace(rows, most=few) if are_few else rows, replace(loop, fetching=1 if are_few else _FEW_TILES + 1)


def spaced_matrices(k: KernelBuilder, dtype: str, outer: Shape, rows: Size, columns: Size) -> te.Tensor:
    """Matrices that lie an odd number of cache lines apart, so that they share no set."""
    line = k.target.line_bytes // dtypes.itemsize(dtype)
    stride = (dims.ceildiv(rows * columns, 2 * line) * 2 + 1) * line
    strides = [stride * dims.product(outer[axis + 1 :]) for axis in range(len(outer))]
    return k.view(k.allocate(dtype, dims.product(outer) * stride), (*outer, rows, columns), (*strides, columns, 1))

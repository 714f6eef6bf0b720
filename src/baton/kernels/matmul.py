"""Matrix products: how the tiles are ordered for the caches and shared among the threads."""

from collections.abc import Callable
from functools import partial

from baton import dims, dtypes, loops, te
from baton.dims import Shape, Size
from baton.ir import TensorType
from baton.kernels.registry import template
from baton.kernels.tile import Product, RowTiles, Tile, estimate, halved
from baton.ops.base import broadcast_indices, type_of
from baton.ops.packed import DirectConv, PackedMatmul
from baton.te.autoschedule import materialize, with_plain_rows
from baton.te.kernel import Kernel, Sink

_TASK_PRODUCTS = 1 << 18  # Multiplications that make a task worth handing out.


def in_memory(k: Kernel, tensor: te.Tensor) -> te.Tensor:
    return tensor if k.is_stored(tensor) else materialize(k, tensor)


def blocked_product(
    k: Kernel,
    dtype: str,
    batch: Shape,
    rows: Size,
    depth: Shape,
    columns: Size,
    left: Callable[[Shape, Size, Shape], loops.Expr],
    panels: te.Tensor,
    sink: Callable[[Shape, Size, Size, loops.Expr], None],
    row_elements: Size,
    kind: type[Tile] = Tile,
    *,
    tuned: PackedMatmul | DirectConv | None = None,
) -> None:
    """For each index of `batch`, `left(index, row, step)` times the packed `panels`.

    `row_elements` is how much new input a row reads; overlapping windows read less than the depth.
    """
    *_, count, _, width = panels.shape
    tile, itemsize = kind.of_width(k.target, dtype, estimate(width)), dtypes.itemsize(panels.dtype)
    panel_size = estimate(dims.product(depth)) * tile.width
    if estimate(count) * panel_size * itemsize <= k.target.l2_bytes // 2:
        # The panels stay in the L2 cache, so take few rows at a time, and write the result in order.
        block_rows, group = tile.rows, estimate(count)
        per_task = max(1, _TASK_PRODUCTS // (block_rows * group * panel_size))
    else:
        # A block of rows stays in the L2 cache while the panels stream past it.
        fitting = k.target.l2_bytes // 2 // (estimate(row_elements) * itemsize)
        block_rows = halved(rows, tile, min(max(fitting, 8 * tile.rows), 256))
        group, per_task = max(1, _TASK_PRODUCTS // (min(block_rows, estimate(rows)) * panel_size)), 1
    tiles = RowTiles(rows, tile, (tuned and tuned.block_rows) or block_rows)
    product = Product(k, tile, tiles, depth, tuned.chunk if tuned else 0)
    for *outer, run, part in k.tasks([*batch, dims.ceildiv(tiles.blocks, per_task), dims.ceildiv(count, group)]):
        index = tuple(outer)
        for block in k.loop(k.piece(tiles.blocks, per_task, run)):
            for panel in k.loop(k.piece(count, group, part)):
                product.multiply_into(
                    run * per_task + block,
                    partial(left, index),
                    panels,
                    (*broadcast_indices(panels.shape[:-3], batch, index), part * group + panel),
                    columns,
                    partial(sink, index),
                )


@template(PackedMatmul)
def packed_matmul(k: Kernel, attrs: PackedMatmul, sink: Sink, data: te.Tensor, panels: te.Tensor) -> None:
    result = attrs.infer(type_of(data), type_of(panels))
    data = with_plain_rows(k, data)
    batched_product(k, result, data.shape, data.__getitem__, panels, sink, tuned=attrs)


def batched_product(
    k: Kernel,
    result: TensorType,
    left_shape: Shape,
    read: Callable[[Shape], loops.Expr],
    panels: te.Tensor,
    sink: Sink,
    kind: type[Tile] = Tile,
    *,
    tuned: PackedMatmul | None = None,
) -> None:
    """The matrices that `read` gives the elements of, times `panels`. Their leading axes broadcast."""
    panels, (*outer, depth), columns = in_memory(k, panels), left_shape, result.shape[-1]
    # Leading axes that share their panels count as more rows.
    own = [axis for axis, size in enumerate(panels.shape[:-3], result.rank + 1 - panels.ndim) if size != 1]
    split = own[-1] + 1 if own else 0
    batch, rows = result.shape[:split], result.shape[split:-1]
    panels = k.view(k.address(panels, [0] * panels.ndim)[0], _aligned(panels.shape, result.rank, split))

    def left(index: Shape, row: Size, step: Shape) -> loops.Expr:
        return read((*broadcast_indices(outer, result.shape[:-1], (*index, *dims.unflatten(row, rows))), *step))

    def finish(index: Shape, row: Size, column: Size, total: loops.Expr) -> None:
        sink((*index, *dims.unflatten(row, rows), column), total)

    count = dims.product(rows)
    blocked_product(k, result.dtype, batch, count, (depth,), columns, left, panels, finish, depth, kind, tuned=tuned)


def _aligned(panels: Shape, rank: int, batch_axes: int) -> Shape:
    """The shape of `panels` with one leading axis for each of the first `batch_axes` of a result of `rank`."""
    leading = (1,) * (rank + 1 - len(panels)) + panels[:-3]
    return leading[:batch_axes] + panels[-3:]

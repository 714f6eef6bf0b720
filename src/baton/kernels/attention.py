"""Attention: a task takes a block of queries through both products, so the scores never leave its cache."""

from dataclasses import replace

from baton import dims, dtypes, loops, te
from baton.dims import Shape, Size
from baton.kernels.registry import template
from baton.kernels.rows import exponentiate
from baton.kernels.tile import Product, RowTiles, Tile, estimate
from baton.ops.attention import HIDDEN, Attention
from baton.ops.base import broadcast_indices, read_broadcast, type_of, widened
from baton.te.autoschedule import with_plain_rows
from baton.te.kernel import Kernel, Sink


def _logit(attrs: Attention, product: loops.Expr, bias: loops.Expr) -> loops.Expr:
    if attrs.softcap:
        logit = loops.fma(loops.apply("tanh", product * (attrs.scale / attrs.softcap)), attrs.softcap, bias)
    else:
        logit = loops.fma(product, attrs.scale, bias)
    return loops.select(bias <= HIDDEN, bias, logit) if attrs.masking else logit


def _packed(k: Kernel, matrices: te.Tensor, tile: Tile) -> te.Tensor:
    """As `PackPanels`, but with no test on each element, which would make a slow gather of a transposed operand."""
    *batch, depth, columns = matrices.shape
    panels = k.scratch((*batch, dims.ceildiv(columns, tile.width), depth, tile.width), matrices.dtype)
    for *index, panel in k.parallel(panels.shape[:-2], depth * tile.width):
        filled = k.piece(columns, tile.width, panel, tile.lanes)
        for whole in k.either(loops.less(tile.width - 1, filled)):
            for step in k.loop(depth):
                for column in k.vectors(0 if whole else tile.width, tile.lanes):
                    panels[(*index, panel, step, column)] = 0
                for column in k.vectors(tile.width if whole else columns % tile.width, tile.lanes):
                    panels[(*index, panel, step, column)] = matrices[(*index, step, panel * tile.width + column)]
    return panels


@template(Attention)
def attention(
    k: Kernel, attrs: Attention, sink: Sink, query: te.Tensor, key: te.Tensor, value: te.Tensor, bias: te.Tensor
) -> None:
    *batch, queries, outputs = attrs.infer(*map(type_of, (query, key, value, bias))).shape
    features, positions = key.shape[-2:]
    tile = Tile.choose(k.target, query.dtype, queries, outputs)
    query = with_plain_rows(k, query)
    narrower = (replace(tile, vectors=vectors) for vectors in range(tile.vectors, 0, -1))
    score_tile = min(narrower, key=lambda each: each.cycles(estimate(queries), estimate(positions)))
    keys, values = _packed(k, key, score_tile), _packed(k, value, tile)
    fitting = k.target.l1_bytes // 2 // (estimate(positions) * dtypes.itemsize(tile.dtype))
    tiles = RowTiles(queries, tile, min(max(fitting, 4 * tile.rows), 8 * tile.rows))

    def attend(index: Shape, block: Size) -> None:
        def within(tensor: te.Tensor, own_axes: int) -> Shape:
            return broadcast_indices(tensor.shape[:-own_axes], batch, index)

        first = tiles.first_row(block)
        scores = k.scratch([tiles.block_rows, keys.shape[-3] * score_tile.width + tile.lanes], tile.dtype)
        scales = k.scratch([tiles.block_rows], tile.dtype)

        def score(panel: Size) -> None:
            Product(k, score_tile, tiles, (features,)).multiply(
                block,
                lambda row, step: query[(*within(query, 2), row, *step)],
                k.address(keys, (*within(keys, 3), panel, 0, 0)),
                lambda row, column: k.address(scores, (row, panel * score_tile.width + column)),
            )

        def normalize(row: Size) -> None:
            def logit(j: Size) -> loops.Expr:
                shift = read_broadcast(bias, (*batch, queries, positions), (*index, first + row, j))
                return _logit(attrs, scores[row, j], widened(shift))

            scale = exponentiate(k, scores, (row,), positions, logit, attrs.zero_rows == "blind")
            k.write(scales, [row], scale)
            for _ in k.when(scale.not_equal(scale)) if attrs.zero_rows == "all" else ():
                k.write(scales, [row], loops.const(0, tile.dtype))
                for j in k.loop(positions):
                    k.write(scores, (row, j), loops.const(0, tile.dtype))

        for panel in k.loop(keys.shape[-3]):
            score(panel)
        for row in k.loop(tiles.rows_in(block)):
            normalize(row)
        for panel in k.loop(values.shape[-3]):
            Product(k, tile, tiles, (positions,)).multiply_into(
                block,
                lambda row, step: scores[row - first, step[0]],
                values,
                (*within(values, 3), panel),
                outputs,
                lambda row, column, total: sink(
                    (*index, row, column), te.if_then_else(loops.less(0, positions), total * scales[row - first], 0)
                ),
            )

    for *index, block in k.tasks([*batch, tiles.blocks]):
        attend(tuple(index), block)

"""Attention: a task takes a block of queries through both products, so the scores never leave its cache.

for each head, and block of queries:
    scores = Q[block] @ K
    scores = exp(logits - max), row by row
    result[block] = (scores @ V) / sum
"""

from collections.abc import Iterator
from dataclasses import replace

from baton.base import dims, dtypes
from baton.base.dims import Shape, Size, broadcast_indices
from baton.compiler.kernels.estimates import estimate
from baton.compiler.kernels.product.microkernels.fma import FMA
from baton.compiler.kernels.product.parts import Panel
from baton.compiler.kernels.product.tile import Tile, TileLoop
from baton.compiler.kernels.product.weight_formats.panels import PANELS
from baton.compiler.kernels.registry import template
from baton.compiler.kernels.rows import exponentiate
from baton.compiler.kernels.work import Range, Work
from baton.ir import loops, te
from baton.ir.te.autoschedule import with_plain_rows
from baton.ir.te.kernel import KernelBuilder, Sink
from baton.ops.attention import HIDDEN, Attention
from baton.ops.base import read_broadcast, type_of, widened


def _logit(attrs: Attention, product: loops.Expr, bias: loops.Expr) -> loops.Expr:
    if attrs.softcap:
        logit = loops.fma(loops.apply("tanh", product * (attrs.scale / attrs.softcap)), attrs.softcap, bias)
    else:
        logit = loops.fma(product, attrs.scale, bias)
    return loops.select(bias <= HIDDEN, bias, logit) if attrs.masking else logit


def _packed(k: KernelBuilder, matrices: te.Tensor, tile: Tile) -> te.Tensor:
    """As `PackPanels`, but with no test on each element, which would make a slow gather of a transposed operand."""
    *batch, depth, columns = matrices.shape
    panels = k.scratch((*batch, dims.ceildiv(columns, tile.nr), depth, tile.nr), matrices.dtype)
    for *index, panel in k.parallel(panels.shape[:-2], depth * tile.nr):
        filled = k.piece(columns, tile.nr, panel, tile.lanes)
        for whole in k.either(loops.less(tile.nr - 1, filled)):
            for step in k.loop(depth):
                for column in k.vectors(0 if whole else tile.nr, tile.lanes):
                    panels[(*index, panel, step, column)] = 0
                for column in k.vectors(tile.nr if whole else columns % tile.nr, tile.lanes):
                    panels[(*index, panel, step, column)] = matrices[(*index, step, panel * tile.nr + column)]
    return panels


@template(Attention)
def attention(
    k: KernelBuilder, attrs: Attention, sink: Sink, query: te.Tensor, key: te.Tensor, value: te.Tensor, bias: te.Tensor
) -> Iterator[Work]:
    *batch, queries, outputs = attrs.infer(*map(type_of, (query, key, value, bias))).shape
    features, positions = key.shape[-2:]
    tile, query = Tile.choose(k.target, FMA, query.dtype, queries, outputs), with_plain_rows(k, query)
    narrower = (replace(tile, vectors=vectors) for vectors in range(tile.vectors, 0, -1))
    score_tile = min(narrower, key=lambda each: each.cycles(k.target, estimate(queries), estimate(positions)))
    keys, values = _packed(k, key, score_tile), _packed(k, value, tile)
    fitting = k.target.l1_bytes // 2 // (estimate(positions) * dtypes.itemsize(tile.dtype))

    def attend(rows: Range, *index: Size) -> None:
        def within(tensor: te.Tensor, own_axes: int) -> Shape:
            return broadcast_indices(tensor.shape[:-own_axes], batch, index)

        height = dims.ceildiv(rows.most, tile.mr) * tile.mr
        scores = k.scratch([height, keys.shape[-3] * score_tile.nr + tile.lanes], tile.dtype)
        scales = k.scratch([height], tile.dtype)

        def score(panel: Size) -> None:
            TileLoop(k, score_tile, (features,)).multiply(
                rows,
                lambda row, step: query[(*within(query, 2), row, *step)],
                Panel(PANELS, [keys], (*within(keys, 3), panel)),
                lambda row, column: scores[row, panel * score_tile.nr + column],
            )

        def normalize(row: Size) -> None:
            def logit(j: Size) -> loops.Expr:
                shift = read_broadcast(bias, (*batch, queries, positions), (*index, rows.first + row, j))
                return _logit(attrs, scores[row, j], widened(shift))

            scales[row] = scale = exponentiate(k, scores, (row,), positions, logit, attrs.zero_rows == "blind")
            for _ in k.when(scale.not_equal(scale)) if attrs.zero_rows == "all" else ():
                scales[row] = 0
                for j in k.loop(positions):
                    scores[row, j] = 0

        def finish(row: Size, column: Size, value: loops.Expr) -> None:
            sink((*index, row, column), te.if_then_else(loops.less(0, positions), value * scales[row - rows.first], 0))

        for panel in k.loop(keys.shape[-3]):
            score(panel)
        for row in k.loop(rows.count):
            normalize(row)
        for panel in k.loop(values.shape[-3]):
            TileLoop(k, tile, (positions,)).multiply_into(
                rows,
                lambda row, step: scores[row - rows.first, step[0]],
                Panel(PANELS, [values], (*within(values, 3), panel)),
                outputs,
                finish,
            )

    yield Work(queries, min(max(fitting // tile.mr, 4), 8) * tile.mr, attend, tuple(batch))

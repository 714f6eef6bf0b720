"""A product with weights that are quantized by blocks, and that let the data be rounded to int8 by blocks too.

    for each row, and block of K:
        unit = max(abs(A[row, block])) / 127
        A8[row, block] = round(A[row, block] / unit)
    for each panel, tile of rows, and block of K:
        acc[i, :] = A8[i, block] @ codes[block, :] - zero_point * sum(A8[i, block])     # in int32
        C[i, :] += acc[i, :] * scales[block, :] * unit[i, block]

The codes are unpacked in registers, so the same panels serve one row, which waits on memory, and many, which do not.
"""

import math
from collections.abc import Iterator, Sequence
from functools import partial

from baton.base import dims, dtypes
from baton.base.dims import Size
from baton.base.dtypes import Array
from baton.compiler.kernels.estimates import estimate
from baton.compiler.kernels.product.blocking import halved
from baton.compiler.kernels.product.geometry import Matmul
from baton.compiler.kernels.product.layer import Candidate, Knobs, Layer
from baton.compiler.kernels.product.microkernels.block_dot import BlockDot
from baton.compiler.kernels.product.operator import Product
from baton.compiler.kernels.product.parts import MICROKERNELS, Algorithm, Panel
from baton.compiler.kernels.product.tile import Tile
from baton.compiler.kernels.product.weight_formats.blocks import Blocks
from baton.compiler.kernels.work import Pieces, Range, Work
from baton.ir import Expr, loops, te
from baton.ir.te.autoschedule import in_memory
from baton.ir.te.kernel import KernelBuilder, Memory, Sink
from baton.ops.indexing import read_padded

_ROUNDER = 1.5 * 2**23  # Adding it leaves a float32 no bits for a fraction, and the integer in its lowest.
_LEAST_PEAK = 2.0**-119  # 127 over anything smaller may overflow.
_SHORTEST_BLOCK, _WRITTEN_OUT = 16, 32  # In values of K.
_VECTORS = 2  # A narrow panel shares the unpacking among the most rows, and splits evenly among threads.
_TASK_BYTES, _AHEAD_BYTES = 16 << 10, 8 << 10
_MOST_ROWS = 256


class RoundedBlocks(Algorithm):
    name, knobs, precision = "rounded_blocks", (), "float32"
    keeps_weights = True

    def candidates(self, layer: Layer) -> Iterator[Candidate]:
        if not (matrix := layer.blocks) or not matrix.rounds_data or matrix.block_size % _SHORTEST_BLOCK:
            return
        weight_format = Blocks.of(matrix)
        weight_bytes = estimate(layer.depth * layer.columns) * weight_format.bytes_per_weight(layer)
        for each in MICROKERNELS.values():
            if isinstance(each, BlockDot) and each.takes(layer.target, weight_format.bits):
                cycles = layer.cycles(each, layer.rows, each.steps(layer), weight_bytes)
                build = partial(self._build, layer, each, weight_format)
                yield Candidate(self.name, cycles, build, each.name, weight_format.name)

    def _build(self, layer: Layer, microkernel: BlockDot, weight_format: Blocks, knobs: Knobs) -> Expr:
        parts = {"microkernel": microkernel.name, "weight_format": weight_format.name}
        nr = layer.tile(microkernel, layer.rows, _VECTORS).nr
        attrs = layer.attrs(self.name, **parts)
        return layer.call(attrs, weight_format.pack(layer.weight, nr, microkernel))

    def plain_weights(self, attrs: Product, depth: int, arrays: Sequence[Array]) -> Array:
        return attrs.parts[1].unpack(arrays, attrs.channels)[:depth]

    def emit(
        self,
        k: KernelBuilder,
        attrs: Product,
        sink: Sink,
        data: te.Tensor,
        fill: te.Tensor,
        weights: Sequence[te.Tensor],
    ) -> Iterator[Work]:
        return _Product(k, attrs, sink, data, [in_memory(k, each) if each.ndim else each for each in weights]).phases()


class _Product:
    def __init__(self, k: KernelBuilder, attrs: Product, sink: Sink, data: te.Tensor, weights: list[te.Tensor]) -> None:
        _, weight_format, microkernel = attrs.parts
        assert isinstance(weight_format, Blocks) and isinstance(microkernel, BlockDot)
        self._k, self._sink, self._data, self._weights = k, sink, data, weights
        self._format, self._microkernel, self._bias = weight_format, microkernel, microkernel.bias(weight_format.bits)
        self._geometry = Matmul(data.shape, (), attrs.result_shape(data.shape))
        self._tile = Tile.of_width(k.target, microkernel, "int32", weights[0].shape[-1])
        self._size = math.gcd(weight_format.block_size(weights), microkernel.longest_block)  # Of a block of the data.
        self._blocks = -(-estimate(data.shape[-1]) // self._size)
        # One whole zero point for all makes a term that the integer sum can start from.
        self._starts_from_offset = not weights[2].ndim and weights[2].dtype in dtypes.INTEGERS

        rows, line = self._geometry.rows + self._tile.mr, k.target.line_bytes  # The last tile may reach past the rows.
        self._steps = k.scratch([rows, (-(-self._blocks * self._size // line) | 1) * line], "int8")  # No shared sets.
        self._units = k.scratch([rows, self._blocks], "float32")
        self._offsets = k.scratch([rows, self._blocks], "int32" if self._starts_from_offset else "float32")

    def phases(self) -> Iterator[Work]:
        k, rows, panels = self._k, self._geometry.rows, self._weights[0].shape[0]
        yield Work.by_row(k, rows, self._blocks * self._size, self._round)
        per_part = max(1, _TASK_BYTES // (4 * estimate(dims.product(self._weights[0].shape[1:]))))

        def multiply(some: Range, part: Size) -> None:
            for number in k.loop(k.piece(panels, per_part, part)):
                self._multiply(some, Panel(self._format, self._weights, (part * per_part + number,)))

        fitting = k.target.l2_bytes // 2 // (self._blocks * self._size)
        block = halved(rows, self._tile.mr, min(fitting, _MOST_ROWS))
        yield Work(rows, block, multiply, parts=(dims.ceildiv(panels, per_part),))

    def _round(self, row: Size) -> None:
        k, size, lanes = self._k, self._size, self._tile.lanes
        values, position = k.scratch([size], "float32", stack=True), self._geometry.source((), row, (0,))[:-1]
        for block in k.loop(self._blocks):
            peaks = k.variable(loops.const(0, "int32"), lanes)  # As integers, whose maximum is quick and keeps a NaN.
            for step in k.vectors(size, lanes, _WRITTEN_OUT // lanes):
                values[step] = value = k.variable(read_padded(self._data, (*position, block * size + step), 0))
                k.assign(peaks, loops.maximum(peaks, value.bitcast("int32") & 0x7FFFFFFF))
            peak = k.variable(loops.maximum(loops.apply("reduce_max", peaks).bitcast("float32"), _LEAST_PEAK))
            inverse, sums = k.variable(127 / peak), k.variable(loops.const(0, "int32"), lanes)
            for step in k.vectors(size, lanes, _WRITTEN_OUT // lanes):
                rounded = k.variable((values[step] * inverse + _ROUNDER).bitcast("int32"))
                self._steps[row, block * size + step] = rounded
                k.assign(sums, sums + rounded)
            # The rounder's own bits have no effect on the lower 22.
            total = loops.apply("reduce_add", sums) << 10 >> 10
            factor = self._weights[2][()].astype("int32") - self._bias if self._starts_from_offset else 1
            self._units[row, block], self._offsets[row, block] = peak / 127, -total * factor

    def _multiply(self, rows: Range, panel: Panel) -> None:
        k, tile, geometry, [number] = self._k, self._tile, self._geometry, panel.index
        sums = k.scratch([tile.mr, tile.nr], "float32", stack=True)
        for some in Pieces(rows, tile.mr).each(k):
            for members in some.written_out(k):
                for slot in range(len(members)):
                    for column in self._columns():
                        sums[slot, column] = 0
                for block in k.loop(self._blocks):
                    self._add_block(sums, some.first, len(members), panel, block)
            for row in k.loop(some.count):
                for column in k.vectors(
                    k.piece(geometry.columns, tile.nr, number, tile.lanes), tile.lanes, tile.vectors
                ):
                    self._sink(geometry.result((), some.first + row, number * tile.nr + column), sums[row, column])

    def _columns(self) -> Iterator[Size]:
        return self._k.vectors(self._tile.nr, self._tile.lanes, self._tile.vectors)

    def _add_block(self, sums: Memory, first: Size, height: int, panel: Panel, block: Size) -> None:
        k, tile, microkernel, step = self._k, self._tile, self._microkernel, block * self._size
        offsets = [self._offsets[first + row, block] for row in range(height)]
        starts = offsets if self._starts_from_offset else [loops.const(0, "int32")] * height
        accumulators = [[k.variable(microkernel.start(x), tile.lanes) for _ in range(tile.vectors)] for x in starts]
        self._prefetch(panel, 1, step // self._format.block_size(self._weights), 1)
        run = min(self._size, _WRITTEN_OUT)
        for number in k.loop(self._size // run):
            self._accumulate(accumulators, first, panel, step + number * run, run)
        for vector, column in enumerate(self._columns()):
            scale = k.variable(self._format.scale(panel, step, column))
            zero_point = k.variable(self._format.zero_point(panel, step, column) - self._bias)
            for row in range(height):
                total = microkernel.finish(accumulators[row][vector], starts[row]).astype("float32")
                total = total if self._starts_from_offset else loops.fma(zero_point, offsets[row], total)
                sums[row, column] = loops.fma(total * scale, self._units[first + row, block], sums[row, column])

    def _accumulate(
        self, accumulators: list[list[loops.Var]], first: Size, panel: Panel, begin: Size, run: int
    ) -> None:
        k, microkernel, weight_format = self._k, self._microkernel, self._format
        self._prefetch(panel, 0, weight_format.row(begin), estimate(weight_format.row(run)))
        for step in range(0, run, microkernel.group):
            quads = (weight_format.quad(panel, begin + step, column) for column in self._columns())
            b = [k.variable(microkernel.codes(quad, weight_format.bits)) for quad in quads]
            for row, vectors in enumerate(accumulators):
                a = k.variable(microkernel.left(k, self._steps, (first + row, begin + step)))
                for accumulator, codes in zip(vectors, b, strict=True):
                    k.assign(accumulator, microkernel.multiply_add(a, codes, accumulator))

    def _prefetch(self, panel: Panel, number: int, first: Size, count: int) -> None:
        """What lies a fixed way beyond `count` rows of one of the tensors. The next panel follows this one."""
        k, tensor = self._k, panel.tensors[number]
        size, (buffer, offset) = dtypes.itemsize(tensor.dtype), k.address(tensor, (*panel.index, first, 0))
        ahead = _AHEAD_BYTES if number == 0 else _AHEAD_BYTES // 4
        for skipped in range(0, count * self._tile.nr * size, k.target.line_bytes):
            k.prefetch(buffer, offset + (ahead + skipped) // size)

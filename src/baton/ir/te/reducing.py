"""The loops of a reduction. Its vectors lie along the terms or along the results, whichever are neighbours in memory.

The order in which terms are combined follows from the shapes alone, and never from the number of threads.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from baton.base import dims, dtypes
from baton.base.dims import Shape, Size, Symbol
from baton.ir import loops
from baton.ir.loops import Expr, Var
from baton.ir.te.formulas import compute
from baton.ir.te.kernel import KernelBuilder, Memory, Sink
from baton.ir.te.lines import WIDE_VECTORS, transpose_in_place
from baton.ir.te.rewriting import walk
from baton.ir.te.spaces import Space, is_below, positions_in, probes
from baton.ir.te.tensor import Reduce, Tensor

_UNROLLED_TERMS = 9  # A reduction this short is written out.
_BLOCK_TERMS = 2048  # A float that adds up many more terms than this, one by one, loses most of their digits.
_SHORT_VECTORS = 16  # In a row this short, combining the lanes would take a good part of the time.
_WIDEST_STRIDE = 4  # At which shuffles still pick a vector of terms quickly.
_LIGHT_OPERATIONS = {"add", "sub", "mul", "fma", "abs", "neg", "min", "max", "cast"}  # More would hide the latency.
_PART_ELEMENTS, _FEWEST_PART_TERMS, _ENOUGH_TASKS = 16_384, 128, 8


def emit_reduction(kernel: KernelBuilder, tensor: Tensor, sink: Sink) -> None:
    reduction = _Reduction(kernel, tensor)
    if (parts := reduction.parts()) is None:
        reduction.emit(sink)
    else:
        _Reduction(kernel, reduction.of_parts(parts)).emit(sink)


@dataclass(frozen=True)
class _Block:
    corner: Shape
    shape: Shape


class _Blocks:
    """The terms of `whole` in blocks of at most `room`, for a last axis that is read `lanes` at a time."""

    def __init__(self, whole: _Block, room: int, lanes: int) -> None:
        axis = len(whole.shape) - 1
        while axis and isinstance(size := whole.shape[axis], int) and size <= room:
            room, axis = room // max(size, 1), axis - 1
        self._whole, self._axis, self._room = whole, axis, room
        self._unit = lanes if axis == len(whole.shape) - 1 else 1
        self.grid = (*whole.shape[:axis], dims.ceildiv(whole.shape[axis], room))

    def at(self, *index: Size) -> _Block:
        whole, axis = self._whole, self._axis
        inner = whole.shape[axis + 1 :]
        length = KernelBuilder.piece(whole.shape[axis], self._room, index[-1], self._unit)
        corner = _shifted(whole.corner, (*index[:-1], index[-1] * self._room, *[0] * len(inner)))
        return _Block(corner, (*[1] * axis, length, *inner))


def _shifted(corner: Shape, offsets: Sequence[Size]) -> Shape:
    return tuple(start + offset for start, offset in zip(corner, offsets, strict=True))


def _is_float_sum(reduction: Reduce) -> bool:
    identity = reduction.identities[0]
    return identity.dtype in dtypes.FLOATS and isinstance(identity, loops.Const) and identity.value == 0


class _Reduction:
    def __init__(self, kernel: KernelBuilder, tensor: Tensor) -> None:
        assert isinstance(tensor.body, Reduce)
        self.k, self.tensor, self.body = kernel, tensor, tensor.body
        axes, indices = probes(tensor.shape)
        samples = [kernel.inline(source, dict(zip(tensor.axes, indices, strict=True))) for source in self.body.sources]
        positions, offsets = positions_in(*samples), [n.offset for n in walk(*samples) if isinstance(n, loops.Load)]
        self.outputs, self.terms = Space(axes, positions), Space(self.body.axes, positions)
        self.all, self.count = _Block((0,) * len(self.terms.shape), self.terms.shape), dims.product(self.terms.shape)
        self.lanes = lanes = kernel.target.lanes(tensor.dtype)

        def strides(axis: Symbol | None) -> set[Size | None]:
            return {dims.coefficient(offset, axis) for offset in offsets if axis is not None}

        columns, rows = self.outputs.shape[-1], self.terms.shape[-1]
        is_narrow = is_below(columns, _WIDEST_STRIDE + 1) and columns in strides(self.terms.last)
        is_plain = 1 in strides(self.terms.last) and 1 not in strides(self.outputs.last)
        self.along_terms = (is_plain or is_narrow) and not is_below(rows, lanes)
        if self.along_terms:
            is_long = not is_below(rows, 2 * WIDE_VECTORS * lanes)
        else:
            is_deep = 1 in strides(self.outputs.last) and not is_below(self.count, 2 * lanes)
            is_long = is_deep and not is_below(columns, WIDE_VECTORS * lanes)
        is_light = {node.operation for node in walk(*samples) if isinstance(node, loops.Apply)} <= _LIGHT_OPERATIONS
        self.width = lanes * (WIDE_VECTORS if is_long and is_light and lanes > 1 else 1)
        if columns == 1 and not self.along_terms:
            self.width = 1

    def emit(self, sink: Sink) -> None:
        is_short = self.along_terms and is_below(self.count, _SHORT_VECTORS * self.lanes + 1)
        if is_short and self.lanes > 1 and not is_below(self.outputs.shape[-1], self.lanes // 2):
            self._emit_short_rows(sink)
            return
        work = dims.maximum(2 * self.count, 1)
        for point in self.outputs.points(self.k, 1 if self.along_terms else self.width, work):
            sink(point, self._results(point, self.all)[self.body.result])

    def _emit_short_rows(self, sink: Sink) -> None:
        """The totals of as many rows as there are lanes make a square. Once it is turned, whole vectors combine."""
        k, lanes, (*outer, rows) = self.k, self.lanes, self.outputs.shape
        for *start, part in k.parallel([*outer, dims.ceildiv(rows, lanes)], 2 * (self.count + lanes) * lanes):
            squares = [k.scratch([lanes, lanes], identity.dtype, stack=True) for identity in self.body.identities]
            height = k.piece(rows, lanes, part)
            for row in k.loop(height):
                partial = self._totals(self.outputs.indices((*start, part * lanes + row)), self.all)
                self._spill(squares, (row,), self._narrowed(partial, lanes))
            for square in squares:
                transpose_in_place(k, square, lanes)
            columns = [[k.variable(s[i, lane]) for s in squares for lane in k.vector(lanes)] for i in range(lanes)]
            while len(columns) > 1:
                self._combine(columns[0], columns[1])
                columns = [*columns[2:], columns[0]]
            for row in k.vectors(height, lanes):
                sink(self.outputs.indices((*start, part * lanes + row)), columns[0][self.body.result])

    def parts(self) -> _Blocks | None:
        """How the threads should share the terms, if there are too few results to share."""
        *outer, columns = self.outputs.shape
        tasks = dims.product([*outer, columns if self.along_terms else dims.ceildiv(columns, 2 * self.width)])
        fewest, results = (dims.evaluate(n, dict.fromkeys(dims.symbols(n), 1)) for n in (tasks, columns))
        room = max(_PART_ELEMENTS // max(results, 1) // _FEWEST_PART_TERMS, 1) * _FEWEST_PART_TERMS
        is_open = not self.along_terms and not isinstance(columns, int)
        if self.lanes == 1 or fewest >= _ENOUGH_TASKS or is_open or is_below(self.count, 4 * room):
            return None
        return _Blocks(self.all, room, self.width if self.along_terms else 1)

    def of_parts(self, parts: _Blocks) -> Tensor:
        """Reduce each part into memory, and return the reduction that is left."""
        k, shape, count = self.k, self.tensor.shape, dims.product(parts.grid)
        partials = [k.scratch([count, *shape], identity.dtype) for identity in self.body.identities]
        *outer, columns = self.outputs.shape
        for *start, number in k.parallel([*outer, count], _PART_ELEMENTS):
            part = parts.at(*dims.unflatten(number, parts.grid))
            for column in k.loop(columns) if self.along_terms else k.vectors(columns, self.width):
                point = self.outputs.indices((*start, column))
                for memory, total in zip(partials, self._results(point, part), strict=True):
                    memory[number, *point] = total
        each = Symbol.fresh("part", count)
        return compute(shape, lambda *i: replace(self.body, axes=(each,), sources=tuple(m[each, *i] for m in partials)))

    def _results(self, point: Shape, block: _Block) -> list[Var]:
        totals = self._totals(point, block)
        return self._narrowed(totals, 1) if self.along_terms else totals

    def _totals(self, point: Shape, block: _Block) -> list[Var]:
        """They have `width` lanes."""
        totals, step = self._identities(), self.width if self.along_terms else 1
        if not _is_float_sum(self.body) or dims.nonnegative(_BLOCK_TERMS * step - dims.product(block.shape)):
            self._add_up(totals, point, block, step)
            return totals
        blocks = _Blocks(block, _BLOCK_TERMS * step, step)
        for index in self.k.grid(blocks.grid):
            self._add_up(subtotals := self._identities(), point, blocks.at(*index), step)
            self._combine(totals, subtotals)
        return totals

    def _identities(self) -> list[Var]:
        return [self.k.variable(identity, self.width) for identity in self.body.identities]

    def _add_up(self, totals: list[Var], point: Shape, block: _Block, step: int) -> None:
        k, (*outer, last) = self.k, block.shape
        in_vectors = ((*start, inner) for start in k.grid(outer) for inner in k.vectors(last, step))
        for term in k.grid(block.shape, _UNROLLED_TERMS) if step == 1 else in_vectors:
            position = (*point, *self.terms.indices(_shifted(block.corner, term)))
            values = dict(zip((*self.tensor.axes, *self.body.axes), position, strict=True))
            self._combine(totals, [k.variable(k.inline(source, values)) for source in self.body.sources])

    def _combine(self, totals: list[Var], values: Sequence[Expr]) -> None:
        for total, value in zip(totals, [self.k.variable(x) for x in self.body.combine(totals, values)], strict=True):
            self.k.assign(total, value)

    def _spill(self, memories: Sequence[Memory], prefix: Shape, totals: Sequence[Var]) -> None:
        for memory, total in zip(memories, totals, strict=True):
            for lane in self.k.vector(total.lanes):
                memory[*prefix, lane] = total

    def _narrowed(self, totals: list[Var], lanes: int) -> list[Var]:
        """Combine the two halves of the totals until they have `lanes`. LLVM keeps the stack's copies in registers."""
        k = self.k
        while (half := totals[0].lanes // 2) >= lanes:
            spilled = [k.scratch([2 * half], total.dtype, stack=True) for total in totals]
            self._spill(spilled, (), totals)
            totals, upper = ([k.variable(m[i + lane]) for m in spilled for lane in k.vector(half)] for i in (0, half))
            self._combine(totals, upper)
        return totals

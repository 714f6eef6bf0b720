"""What a template hands to its group: how to compute any range of rows. The group writes the parallel loop."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from baton.base import dims
from baton.base.dims import Shape, Size
from baton.compiler.kernels.estimates import estimate, typical
from baton.ir import loops
from baton.ir.te.kernel import KernelBuilder
from baton.ops.window import Window

TASK_OPERATIONS = 16_384  # That outweigh the cost of handing a task to another thread.


@dataclass(frozen=True)
class Range:
    """`count` rows from `first` on. There are `least` to `most` of them."""

    first: Size
    count: Size
    least: Size
    most: Size
    number: Size = 0  # Among the pieces that it was cut with.
    likely: int | None = None  # The rows of what it was cut from, where their number is open.

    @staticmethod
    def upto(count: Size) -> Range:
        return Range(0, count, count, count, likely=None if isinstance(count, int) else typical(count))

    def scaled(self, factor: Size) -> Range:
        """The same rows, when each counts as `factor`."""
        return Range(self.first * factor, self.count * factor, self.least * factor, self.most * factor, self.number)

    def each(self, k: KernelBuilder) -> Iterator[Size]:
        return (self.first + row for row in k.loop(self.count))

    def written_out(self, k: KernelBuilder) -> Iterator[list[Size]]:
        """Branch on the count, and yield the rows that each branch works on. Spare rows repeat the last."""
        least, most = estimate(self.least), estimate(self.most)
        heights, below = sorted({least, most} if most - least < 2 else {1, -(-most // 2), most}), least - 1
        for height in heights:
            fits = loops.less(self.count, height + 1) if height < most else loops.const(True, "bool")
            for _ in k.when(fits & loops.less(below, self.count) if below >= least else fits):
                yield [self.first + (i if i <= below else dims.minimum(i, self.count - 1)) for i in range(height)]
            below = height


class Pieces:
    """A range in pieces of at most `size` rows.

    Where its bounds allow, the pieces differ by one row at most, since a short tile would wait on its own sums. With
    `halves` there is an even number of them, so that two threads need not take from each other.
    """

    def __init__(self, whole: Range, size: int, *, halves: bool = False) -> None:
        self._whole, self._short, self._is_even = whole, 0, False
        self.count, self.most = dims.ceildiv(whole.count, size), size
        if isinstance(whole.least, int) and isinstance(whole.most, int) and whole.most:
            count = -(-whole.most // size)
            count += count % 2 if halves and 1 < count < whole.least else 0
            if (short := whole.least // count) and whole.most <= count * (short + 1):
                self.count, self._short, self.most = count, short, -(-whole.most // count)
        elif halves and size > 1 and whole.count % size != 0:  # The same, worked out as the code runs. 0 and 1 stay.
            self._is_even, self.count = True, dims.minimum(2 * dims.ceildiv(self.count, 2), self.count * self.count)
        self.most_count = estimate(self.count if self._short else dims.ceildiv(whole.most, size))
        self.likely_count = min(self.most_count, -(-whole.likely // size)) if whole.likely else self.most_count

    def at(self, k: KernelBuilder, number: Size) -> Range:
        whole, short = self._whole, self._short
        if self.count == 1 and short:
            return Range(whole.first, whole.count, whole.least, whole.most)
        if short:
            start = number * whole.count // self.count
            count = short if short == self.most else (number + 1) * whole.count // self.count - start
        elif self._is_even:
            parts, short = named(k, self.count), 1
            start = number * whole.count // parts
            count = (number + 1) * whole.count // parts - start
        else:
            start, count = number * self.most, k.piece(whole.count, self.most, number)
            short = self.most if count == self.most else 1
        return Range(named(k, whole.first + start), named(k, count), short, self.most, number, whole.likely)

    def each(self, k: KernelBuilder) -> Iterator[Range]:
        return (self.at(k, number) for number in k.loop(self.count))


@dataclass(frozen=True)
class Halo:
    """The lines of some images that a window reads, for a range of the lines of its result."""

    window: Window
    images: Size
    height: Size
    output_height: Size

    @property
    def lines(self) -> Size:
        return self.images * self.height

    def most(self, count: Size) -> Size:
        """From one image to the next, the window may move further than its stride."""
        stride, span, padding = self.window.strides[0], self.window.span[0], self.window.padding[::2]
        step = stride if self.images == 1 else dims.maximum(stride, stride + span - 1 - sum(padding))
        return (count - 1) * step + span

    def around(self, k: KernelBuilder, rows: Range) -> Range:
        def edge(line: Size, tap: int) -> Size:
            image, y = dims.unflatten(line, (self.images, self.output_height))
            position = y * self.window.strides[0] - self.window.before[0] + tap
            return image * self.height + dims.minimum(dims.maximum(position, 0), self.height)

        first = named(k, edge(rows.first, 0))
        count = named(k, edge(rows.first + rows.count - 1, self.window.span[0]) - first)
        return Range(first, count, 0, self.most(rows.most))


def named(k: KernelBuilder, size: Size) -> Size:
    """Keeps the expressions that are built on it small."""
    return size if isinstance(size, int) else k.position(loops.index(size))


@dataclass(frozen=True)
class Work:
    """`compute(rows, *index)` gives the sink those rows, for an index into `batch` and then `parts`."""

    rows: Size
    block: int  # The rows that make a task, when no other work shares the loop.
    compute: Callable[..., None]
    batch: Shape = ()  # Matrices that have rows of their own.
    parts: Shape = ()  # Pieces of a row.

    @staticmethod
    def by_row(k: KernelBuilder, rows: Size, operations: Size, compute: Callable[[Size], None]) -> Work:
        """For rows that share nothing, and cost about `operations` each."""

        def each(block: Range) -> None:
            for row in block.each(k):
                compute(row)

        return Work(rows, max(1, TASK_OPERATIONS // estimate(operations)), each)

    @property
    def blocks(self) -> Pieces:
        return Pieces(Range.upto(self.rows), self.block, halves=True)

    def share_out(self, k: KernelBuilder) -> None:
        """
        parallel for index in batch, block in rows, part in parts:
            compute(block, index, part)
        """
        blocks, axis = self.blocks, len(self.batch)
        shape = (*self.batch, blocks.count, *self.parts)
        for index in k.grid(shape) if k.target.scalar or dims.product(shape) == 1 else k.tasks(shape):
            self.compute(blocks.at(k, index[axis]), *index[:axis], *index[axis + 1 :])

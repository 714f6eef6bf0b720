"""One order for the values of every element type, and the loops that sort by it."""

from collections.abc import Callable, Sequence
from functools import partial

from baton.base import dims, dtypes
from baton.base.dims import Shape, Size
from baton.ir import loops
from baton.ir.loops import Expr, Var
from baton.ir.te.filling import extern
from baton.ir.te.kernel import KernelBuilder, Memory
from baton.ir.te.lines import Lines
from baton.ir.te.spaces import is_below
from baton.ir.te.tensor import Tensor

LONGEST_AXIS = 2**32  # A position shares 64 bits with its key.
_SPARE_CANDIDATES = 8
_MOST_INSERTED = 32  # Each element may move all of them.
_STEPS_AT_ONCE, _UNROLLED_SLOTS = 128, 4


def sort_key(value: Expr) -> Expr:
    """An int64 that orders values as NumPy does: NaN above infinity, and both zeros alike.

    For a value of up to 32 bits, it lies in the range of int32.
    """
    if value.dtype in dtypes.FLOATS:
        integer = "int64" if value.dtype == "float64" else "int32"
        bits = (value.astype(dtypes.accumulator(value.dtype)) + 0).bitcast(integer)  # Adding 0 turns -0 into 0.
        top = dtypes.highest(integer)
        return loops.select(value.not_equal(value), top, loops.select(bits < 0, bits ^ top, bits)).astype("int64")
    if value.dtype in ("uint32", "uint64"):
        signed = value.dtype.removeprefix("u")
        return (value.astype(signed) ^ dtypes.lowest(signed)).astype("int64")
    return value.astype("int64")


def ranking(
    x: Tensor, axis: int, count: Size, *, ascending: bool, among: Tensor | None = None, dtype: str = "int64"
) -> Tensor:
    """The positions of the first `count` elements along `axis`, in order. Equal ones keep their order.

    Given `among`, only the elements where it is true take part, and -1 stands for any that are lacking.

    It gathers about twice `count` candidates, sorts them and drops the worst, over and over. So it takes O(n log count)
    steps at worst, and when `count` is small it passes over most elements a vector at a time. The first few of many
    lines are found side by side instead.
    """
    length, others = x.shape[axis], (*x.shape[:axis], *x.shape[axis + 1 :])
    capacity = dims.minimum(length, 2 * count + _SPARE_CANDIDATES)
    packed = dtypes.itemsize(x.dtype) <= 4
    position_bits = LONGEST_AXIS - 1 if packed else -1

    def fill_row(b: KernelBuilder, out: Memory, at: Callable[[Size | Expr], tuple[Size | Expr, ...]]) -> None:
        # Keys, and then positions unless those are the keys' low halves. A merge may peek one entry past the end.
        columns = [b.scratch([2, capacity + 1], "int64") for _ in range(1 if packed else 2)]
        side, seen, held, bound = b.counter(), b.counter(), b.counter(), b.counter()
        unbounded, worst = b.variable(loops.const(True, "bool")), b.variable(loops.const(0, x.dtype))
        lanes = b.target.lanes(x.dtype)

        def may_qualify(i: Size) -> Expr:
            if among is not None:
                return among[at(i)]
            return unbounded | ~(x[at(i)] >= worst if ascending else x[at(i)] <= worst)

        with b.while_((seen < length) & loops.less(0, count)):
            with b.while_((seen < length) & (held < capacity)):
                stop = b.counter(length)
                if axis == x.ndim - 1 and (among is not None or capacity != length):
                    _skip_vectors(b, seen, length, lanes, may_qualify)
                    b.assign(stop, loops.minimum(seen + lanes, length))
                with b.while_((seen < stop) & (held < capacity)):
                    key = sort_key(x[at(seen)]) if ascending else ~sort_key(x[at(seen)])
                    entry = [b.variable((key << 32) | seen)] if packed else [b.variable(key), seen]
                    for column, value in zip(columns, entry, strict=True):
                        column[side, held] = value
                    stays = (unbounded | (entry[0] < bound)) & (True if among is None else among[at(seen)])
                    b.assign(held, held + stays.astype("int64"))
                    b.assign(seen, seen + 1)
            _merge_sort(b, columns, side, held)
            for _ in b.when(held > count):
                b.assign(held, count)
                b.assign(bound, columns[0][side, held - 1])
                b.assign(worst, x[at(columns[-1][side, held - 1] & position_bits)])
                b.assign(unbounded, False)
        for i in b.loop(count):
            out[at(i)] = loops.select(held > i, columns[-1][side, i] & position_bits, -1)

    def fill(b: KernelBuilder, out: Memory) -> None:
        lanes, is_few = b.target.lanes(x.dtype), is_below(count, _MOST_INSERTED + 1)
        may_insert = packed and among is None and is_few and lanes > 1 and 0 not in x.shape
        inner = dims.product(x.shape[axis + 1 :])
        neighbours = dims.product(others) if inner == 1 else inner
        for side_by_side in b.either(loops.less(lanes // 4, neighbours) & may_insert):
            if side_by_side:
                _rank_lines(b, x, axis, out, ascending)
                continue
            for row in b.parallel(others, work=length * (32 if capacity == length else 1)):
                fill_row(b, out, partial(_inserted, row, axis))

    inputs = [x] if among is None else [x, among]
    return extern((*others[:axis], count, *others[axis:]), inputs, fill, dtype=dtype)


def _rank_lines(b: KernelBuilder, x: Tensor, axis: int, out: Memory, ascending: bool) -> None:
    """Each lane keeps the best of its line in order. An element that beats the last of them sinks to its place."""
    lines, length, count = Lines(b, x, axis), x.shape[axis], out.shape[axis]
    for block in b.parallel(lines.blocks, (length + count) * lines.lanes * 2):
        best, values = b.scratch([count, lines.lanes], "int64"), b.scratch([_STEPS_AT_ONCE, lines.lanes], x.dtype)
        for place in b.vectors(count * lines.lanes, lines.lanes):
            best[dims.unflatten(place, best.shape)] = dtypes.highest("int64")
        for part in b.loop(dims.ceildiv(length, _STEPS_AT_ONCE)):
            first, steps = part * _STEPS_AT_ONCE, b.piece(length, _STEPS_AT_ONCE, part)
            lines.read(block, first, steps, values)
            for step in b.loop(steps):
                for lane in b.vector(lines.lanes):
                    key = sort_key(values[step, lane])
                    entry = b.variable(((key if ascending else ~key) << 32) | (first + step))
                    beats = b.variable(entry < best[count - 1, lane])
                for _ in b.when(loops.apply("reduce_or", beats) | is_below(count, _UNROLLED_SLOTS + 1)):
                    for (slot,) in b.grid([count], _UNROLLED_SLOTS):
                        for lane in b.vector(lines.lanes):
                            held = b.variable(best[slot, lane])
                            best[slot, lane] = loops.minimum(held, entry)
                            b.assign(entry, loops.maximum(held, entry))
        lines.write(block, count, "uint32", partial(_position, best), b.sink(out))


def _position(best: Memory, slot: Size, lane: Size) -> Expr:
    return best[slot, lane].astype("uint32")


def _inserted(row: Shape, axis: int, index: Size | Expr) -> tuple[Size | Expr, ...]:
    return (*row[:axis], index, *row[axis:])


def _skip_vectors(b: KernelBuilder, cursor: Var, length: Size, lanes: int, wanted: Callable[[Size], Expr]) -> None:
    """Move `cursor` past the whole vectors in which no element is `wanted`."""
    searching = b.variable(loops.const(True, "bool"))
    with b.while_(searching & (cursor + lanes <= length)):
        start = b.position(cursor)
        for lane in b.vector(lanes):
            hits = b.variable(wanted(start + lane))
        for found in b.either(loops.apply("reduce_or", hits)):
            if found:
                b.assign(searching, False)
            else:
                b.assign(cursor, cursor + lanes)


def _merge_sort(b: KernelBuilder, columns: Sequence[Memory], side: Var, length: Expr) -> None:
    """Sort `length` entries by the first column, stably. They move between two rows, and `side` says which has them."""
    width = b.counter(1)
    with b.while_(width < length):
        source, start = b.position(side), b.counter()
        with b.while_(start < length):
            middle, stop = (b.variable(loops.minimum(start + runs * width, length)) for runs in (1, 2))
            left, right = b.counter(start), b.counter(middle)
            for target in b.between(start, stop):  # With no branch on the data, which no processor could predict.
                in_order = columns[0][source, left] <= columns[0][source, right]
                from_left = b.variable((left < middle) & (in_order | (right >= stop)))
                for column in columns:
                    column[1 - source, target] = loops.select(from_left, column[source, left], column[source, right])
                b.assign(left, left + from_left.astype("int64"))
                b.assign(right, right + (~from_left).astype("int64"))
            b.assign(start, stop)
        b.assign(side, 1 - side)
        b.assign(width, 2 * width)

"""One order for the values of every element type, and the loops that sort by it."""

from collections.abc import Sequence

from baton import dims, dtypes, loops
from baton.dims import Size
from baton.loops import Expr, Var
from baton.te.extern import extern
from baton.te.kernel import Kernel, Memory
from baton.te.tensor import Tensor

LONGEST_AXIS = 2**32  # A position shares 64 bits with its key.
_SPARE_CANDIDATES = 32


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


def ranking(x: Tensor, axis: int, count: Size, *, ascending: bool) -> Tensor:
    """The int64 positions of the first `count` elements along `axis`, in order. Equal ones keep their order.

    It gathers a few times `count` candidates, sorts them and drops the worst, over and over. So it takes
    O(n log count) steps at worst, and just one comparison for most elements when `count` is small.
    """
    length, others = x.shape[axis], (*x.shape[:axis], *x.shape[axis + 1 :])
    capacity = dims.minimum(length, 2 * count + _SPARE_CANDIDATES)
    packed = dtypes.itemsize(x.dtype) <= 4

    def fill(b: Kernel, out: Memory) -> None:
        for row in b.parallel(others, work=length * (32 if capacity == length else 4)):
            before, after = row[:axis], row[axis:]
            # Keys, and then positions unless those are the keys' low halves. A merge may peek one entry past the end.
            columns = [b.scratch([2, capacity + 1], "int64") for _ in range(1 if packed else 2)]
            side, seen, held, bound = b.counter(), b.counter(), b.counter(), b.counter()
            unbounded = b.variable(loops.const(True, "bool"))
            with b.while_((seen < length) & loops.less(0, count)):
                with b.while_((seen < length) & (held < capacity)):
                    key = sort_key(x[(*before, seen, *after)])
                    key = key if ascending else ~key
                    entry = [b.variable((key << 32) | seen)] if packed else [b.variable(key), seen]
                    for _ in b.when(unbounded | (entry[0] < bound)):
                        for column, value in zip(columns, entry, strict=True):
                            column[side, held] = value
                        b.assign(held, held + 1)
                    b.assign(seen, seen + 1)
                _merge_sort(b, columns, side, held)
                b.assign(held, count)
                b.assign(bound, columns[0][side, count - 1])
                b.assign(unbounded, False)
            for i in b.loop(count):
                out[(*before, i, *after)] = columns[-1][side, i] & (LONGEST_AXIS - 1 if packed else -1)

    return extern((*others[:axis], count, *others[axis:]), [x], fill, dtype="int64")


def _merge_sort(b: Kernel, columns: Sequence[Memory], side: Var, length: Expr) -> None:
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

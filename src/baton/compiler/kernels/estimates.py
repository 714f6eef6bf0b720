"""Numbers to plan with, for sizes that may be symbolic."""

from baton.base import dims
from baton.base.dims import Shape, Size

_TYPICAL_SIZE = 128


def estimate(size: Size) -> int:
    return max(1, dims.evaluate(size, dict.fromkeys(dims.symbols(size), _TYPICAL_SIZE)))


def fewest(rows: Size) -> int:
    return max(1, dims.evaluate(rows, dict.fromkeys(dims.symbols(rows), 1)))


def typical(rows: Size) -> int:
    """For a number of rows. Of the symbols in `batch * length` or `batch * 49`, the batch is most often 1."""
    return fewest(rows) if isinstance(rows, int) or fewest(rows) >= _TYPICAL_SIZE // 4 else _TYPICAL_SIZE


def typical_pixels(shape: Shape) -> int:
    """The same for `[images, *size]`."""
    return (max(shape[0], 1) if isinstance(shape[0], int) else 1) * estimate(dims.product(shape[1:]))

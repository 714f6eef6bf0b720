"""Numbers to plan with, for sizes that may be symbolic."""

import math
from collections.abc import Collection

from baton.base import dims
from baton.base.dims import Shape, Size, Symbol

_TYPICAL_SIZE = 128
_TYPICAL_SIDES = {2: 224, 3: 64}  # Of an image and of a volume.
_SHORTENED_SIGNAL = 512


def estimate(size: Size) -> int:
    return max(1, dims.evaluate(size, dict.fromkeys(dims.symbols(size), _TYPICAL_SIZE)))


def fewest(rows: Size) -> int:
    return max(1, dims.evaluate(rows, dict.fromkeys(dims.symbols(rows), 1)))


def is_image(rows: Size) -> bool:
    """Whether they seem to be the pixels of images whose height and width are open."""
    return len(_sides(rows)) > 1 or len(dims.symbols(rows)) > 2


def typical(rows: Size) -> int:
    """For a number of rows. Of the symbols in `batch * length` or `batch * 49`, the batch is most often 1."""
    if is_image(rows):
        return _at_typical_sides(rows, sides) if len(sides := _sides(rows)) > 1 else _TYPICAL_SIDES[2] ** 2
    return fewest(rows) if isinstance(rows, int) or fewest(rows) >= _TYPICAL_SIZE // 4 else _TYPICAL_SIZE


def typical_pixels(shape: Shape) -> int:
    """The same for `[images, *size]`."""
    return (max(shape[0], 1) if isinstance(shape[0], int) else 1) * math.prod(typical_size(shape[1:]))


def typical_size(size: Shape) -> tuple[int, ...]:
    """Of an image or a signal. A signal that strides have shortened was a long one."""
    sides = dims.symbols(dims.product(size))
    least = [_SHORTENED_SIGNAL if len(sides) == 1 and _sides(each) else 1 for each in size]
    return tuple(max(_at_typical_sides(each, sides), floor) for each, floor in zip(size, least, strict=True))


def _sides(rows: Size) -> set[Symbol]:
    """The symbols that a stride has divided, which a batch never is."""
    terms = rows.terms if isinstance(rows, dims.Dim) else ()
    return {symbol for term in terms for atom in term if not isinstance(atom, Symbol) for symbol in atom.symbols}


def _at_typical_sides(size: Size, sides: Collection[Symbol]) -> int:
    side = _TYPICAL_SIDES.get(len(sides), _TYPICAL_SIZE)
    return max(1, dims.evaluate(size, {symbol: side if symbol in sides else 1 for symbol in dims.symbols(size)}))

"""Layouts such as "NCHW" and "OIHW4i4o", and moving a tensor from one to another.

A capital letter names an axis. A number and a small letter name a block of that many elements split off it, so that
"NCHW16c" has the shape [N, C / 16, H, W, 16]. Several blocks of one axis nest from left to right.
"""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

from baton.base import dims
from baton.base.dims import Shape, Size
from baton.base.errors import OpError
from baton.ir import Expr, Fusion, TensorType, const, operator
from baton.ops.base import Operator, inverse
from baton.ops.padding import Pad
from baton.ops.shape import reshape, transpose

_AXIS = r"[A-Z]|[1-9][0-9]*[a-z]"


class Axis(NamedTuple):
    letter: str  # Always the capital.
    block: int = 0  # The size, if this is a block that is split off.

    def __str__(self) -> str:
        return f"{self.block}{self.letter.lower()}" if self.block else self.letter


@lru_cache(maxsize=1024)
def _axes(name: str) -> tuple[Axis, ...]:
    return tuple(Axis(text[-1].upper(), int(text[:-1] or 0)) for text in re.findall(_AXIS, name))


@dataclass(frozen=True)
class Layout:
    name: str

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not re.fullmatch(f"({_AXIS})*", self.name):
            raise OpError(f"{self.name!r} is not a layout", fix="write it like NCHW or NCHW16c")
        if len(set(self.letters)) != len(self.letters):
            raise OpError(f"the layout {self} names an axis twice")
        if orphans := [axis for axis in self.axes if axis.letter not in self.letters]:
            raise OpError(f"the layout {self} has the block {orphans[0]} and no axis {orphans[0].letter}")

    @staticmethod
    def of(axes: Iterable[Axis]) -> "Layout":
        return Layout("".join(map(str, axes)))

    def __str__(self) -> str:
        return self.name

    def __len__(self) -> int:
        return len(self.axes)

    def __getitem__(self, index: int) -> str:
        """The letter of an axis: a small one for a block."""
        return str(self.axes[index])[-1]

    def index_of(self, axis: str) -> int:
        letters = [self[index] for index in range(len(self))]
        return letters.index(axis) if axis in letters else -1

    def factor_of(self, axis: str) -> int:
        """The size of the blocks of an axis, or -1 if it has none."""
        return self.factor(axis.upper()) if self.index_of(axis.lower()) >= 0 else -1

    @cached_property
    def axes(self) -> tuple[Axis, ...]:
        return _axes(self.name)

    @cached_property
    def letters(self) -> str:
        """The layout without its blocks."""
        return "".join(filter(str.isupper, self.name))

    @property
    def is_split(self) -> bool:
        return self.letters != self.name

    def index(self, letter: str) -> int:
        """The position of the axis with a capital `letter`."""
        if Axis(letter) not in self.axes:
            raise OpError(f"the layout {self} has no axis {letter}")
        return self.axes.index(Axis(letter))

    def positions(self, letter: str) -> list[int]:
        """Where an axis lies, and then its blocks."""
        return [self.index(letter), *(i for i, axis in enumerate(self.axes) if axis.block and axis.letter == letter)]

    def blocks(self, letter: str) -> list[int]:
        return [self.axes[position].block for position in self.positions(letter)[1:]]

    def factor(self, letter: str) -> int:
        """How many elements of an axis its blocks hold together; 1 if it is not split."""
        return math.prod(self.blocks(letter))

    def require_rank(self, shape: Sequence[Size]) -> None:
        if len(shape) != len(self):
            raise OpError(
                f"the layout {self} has {len(self)} axes, and the shape {dims.format_shape(shape)} has {len(shape)}"
            )

    def sizes(self, shape: Sequence[Size]) -> dict[str, Size]:
        """The whole size of each axis of a tensor in this layout."""
        self.require_rank(shape)
        for axis, size in zip(self.axes, shape, strict=True):
            if axis.block and not dims.same(size, axis.block):
                raise OpError(f"the shape {dims.format_shape(shape)} has {size} where the layout {self} has {axis}")
        return {letter: shape[self.index(letter)] * self.factor(letter) for letter in self.letters}

    def shape(self, sizes: Mapping[str, Size]) -> Shape:
        """The inverse of `sizes`. An axis that does not divide into blocks is rounded up."""
        return tuple(axis.block or dims.ceildiv(sizes[axis.letter], self.factor(axis.letter)) for axis in self.axes)


def convertible(source: str | Layout, target: str | Layout) -> tuple[Layout, Layout]:
    old, new = Layout(str(source)), Layout(str(target))
    if sorted(old.letters) != sorted(new.letters):
        raise OpError(f"the layouts {old} and {new} are not orderings of the same axes")
    return old, new


def convert_shape(shape: Sequence[Size], source: str | Layout, target: str | Layout) -> Shape:
    old, new, order = _conversion(str(source), str(target))
    if order is None:
        return new.shape(old.sizes(shape))
    old.require_rank(shape)
    return tuple(shape[position] for position in order)


@lru_cache(maxsize=1024)
def _conversion(source: str, target: str) -> tuple[Layout, Layout, tuple[int, ...] | None]:
    """With the permutation, if that is all that it takes. Every convolution's type rule asks several times."""
    old, new = convertible(source, target)
    return old, new, None if old.is_split or new.is_split else tuple(map(old.index, new.letters))


def convert_index(indices: Sequence[Size], source: str | Layout, target: str | Layout) -> Shape:
    """Where the element at `indices` goes."""
    old, new = convertible(source, target)
    old.require_rank(indices)
    placed: dict[int, Size] = {}
    for letter in old.letters:
        # The size of the outermost part never enters a position, so 0 stands in for it.
        whole = dims.flatten([indices[i] for i in old.positions(letter)], [0, *old.blocks(letter)])
        placed.update(zip(new.positions(letter), dims.unflatten(whole, [0, *new.blocks(letter)]), strict=True))
    return tuple(placed[position] for position in range(len(new)))


def convert(data: Expr, source: str | Layout, target: str | Layout) -> Expr:
    """The typed `data` in another layout, by transposes and reshapes. Zeros fill the last block of an axis."""
    old, new = convertible(source, target)
    type_ = data.tensor_type
    sizes = old.sizes(type_.shape)
    shape = new.shape(sizes)
    gathered, scattered = ([i for letter in new.letters for i in layout.positions(letter)] for layout in (old, new))
    data = transpose(data, gathered)
    missing = [(0, -sizes[x] % new.factor(x) if old.factor(x) % new.factor(x) else 0) for x in new.letters]
    if any(after != 0 for _, after in missing):
        data = Pad(tuple(missing))(reshape(data, [sizes[letter] for letter in new.letters]), const(0, type_.dtype))
    return transpose(reshape(data, [shape[i] for i in scattered]), inverse(scattered))


@operator("layout_transform", Fusion.INJECTIVE)
class LayoutTransform(Operator):
    """`data`, which is laid out as `src_layout`, in `dst_layout`. Zeros fill the last block of a split axis."""

    src_layout: str
    dst_layout: str

    def normalize(self) -> dict[str, str]:
        return {"src_layout": str(self.src_layout), "dst_layout": str(self.dst_layout)}

    def infer(self, data: TensorType) -> TensorType:
        return TensorType(convert_shape(data.shape, self.src_layout, self.dst_layout), data.dtype)

    def expand(self, data: Expr) -> Expr:
        return convert(data, self.src_layout, self.dst_layout)

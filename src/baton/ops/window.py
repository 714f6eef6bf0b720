"""What convolutions and pools share: layouts, and a window that slides over the spatial axes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from baton.base import dims
from baton.base.dims import Shape, Size
from baton.base.dtypes import Array
from baton.base.errors import OpError
from baton.ops.base import as_tuple
from baton.ops.layouts import Layout


def spatial_letters(rank: int) -> str:
    return "DHW"[-rank:]


def channels_last(rank: int) -> str:
    return f"N{spatial_letters(rank)}C"


def spatial_axes(layout: str, rank: int) -> list[int]:
    """Where a layout has its spatial axes, which must be whole."""
    parsed = Layout(layout)
    if split := [letter for letter in spatial_letters(rank) if parsed.blocks(letter)]:
        raise OpError(f"the layout {layout} splits the axis {split[0]}", fix="join it with layout_transform")
    return [parsed.index(letter) for letter in spatial_letters(rank)]


def relayout(source: str, target: str) -> tuple[int, ...]:
    """The transpose that takes a tensor from one layout, such as "NCHW", to another."""
    if sorted(source) != sorted(target):
        raise OpError(f"the layouts {source} and {target} are not orderings of the same axes")
    return tuple(map(source.index, target))


def reorder(items: Sequence[Any], source: str, target: str) -> tuple[Any, ...]:
    axes = relayout(source, target)
    if len(items) != len(axes):
        raise OpError(
            f"the layout {source} has {len(axes)} axes, and the shape {dims.format_shape(items)} has {len(items)}"
        )
    return tuple(items[axis] for axis in axes)


def both_sides(padding: Any, rank: int) -> Any:
    """Padding as the amounts before each spatial axis and then the amounts after."""
    padding = as_tuple(padding, rank)
    return padding * 2 if len(padding) == rank else padding


def is_room(room: Size, size: Size) -> bool:
    """Whether `room` is never negative, if a symbolic `size` is at least 1."""
    return dims.nonnegative(room) or (not isinstance(size, int) and dims.nonnegative(room - size + 1))


@dataclass(frozen=True)
class Window:
    size: tuple[int, ...]
    strides: tuple[int, ...]
    dilation: tuple[int, ...]
    padding: Shape
    ceil_mode: bool = False
    overhang: bool = False  # Whether it may be wider than the padded input, as that of an ONNX pool may.

    def __post_init__(self) -> None:
        if not len(self.size) == len(self.strides) == len(self.dilation) == len(self.padding) / 2:
            raise OpError(f"the window has {len(self.size)} axes; strides, dilation and padding must have as many")
        if min((1, *self.size, *self.strides, *self.dilation)) < 1 or not all(
            dims.at_least(p, 0) for p in self.padding
        ):
            raise OpError("the window's size, strides and dilation must be positive, and its padding not negative")

    @property
    def before(self) -> Shape:
        return self.padding[: len(self.size)]

    @property
    def after(self) -> Shape:
        return self.padding[len(self.size) :]

    @property
    def span(self) -> tuple[int, ...]:
        return tuple((size - 1) * dilation + 1 for size, dilation in zip(self.size, self.dilation, strict=True))

    @property
    def may_see_nothing(self) -> bool:
        """Whether, for some input, a window may lie on padding alone."""
        after = [
            size + stride - 1 if self.ceil_mode else size for size, stride in zip(self.after, self.strides, strict=True)
        ]
        # The gaps of a dilated window can step over a small input.
        safe = [size - 1 if step == 1 else 0 for size, step in zip(self.size, self.dilation, strict=True)]
        return not all(
            dims.nonnegative(most - size) for most, size in zip(safe * 2, (*self.before, *after), strict=True)
        )

    def output_shape(self, shape: Sequence[Size]) -> Shape:
        counts = []
        for size, span, stride, before, after in zip(
            shape, self.span, self.strides, self.before, self.after, strict=True
        ):
            room = before + size + after - span
            if self.ceil_mode:  # A last, partial window counts, even if it starts in the padding.
                room += stride - 1
            elif self.overhang and not is_room(room, size):  # Toward zero, so a window that nearly fits counts.
                nearly = room + stride - 1
                room = dims.maximum(room, 0 if is_room(nearly, size) else dims.minimum(nearly, 0))
            if not dims.at_least(room + stride if self.overhang else room, 0):
                raise OpError(f"the window spans {span}, more than the {before + size + after} of the padded input")
            if self.overhang and not isinstance(size, int):
                dims.at_least(size, 1)
            counts.append(room // stride + 1)
        return tuple(counts)

    def reach(self, output_shape: Sequence[Size]) -> Shape:
        """How much of the padded input the windows cover."""
        return tuple(
            (n - 1) * stride + span for n, stride, span in zip(output_shape, self.strides, self.span, strict=True)
        )

    def padded_position(self, output: Sequence[Size], tap: Sequence[Size]) -> Shape:
        return tuple(o * s + t * d for o, s, t, d in zip(output, self.strides, tap, self.dilation, strict=True))

    def position(self, output: Sequence[Size], tap: Sequence[Size]) -> Shape:
        return tuple(p - before for p, before in zip(self.padded_position(output, tap), self.before, strict=True))

    def taps(self, x: Array, fill: float) -> Iterator[tuple[tuple[int, ...], Array]]:
        """For each position in the window, what it sees of the channels-last `x` as it slides."""
        shape = x.shape[1:-1]
        reach = self.reach(self.output_shape(shape))
        widths = [
            (before, dims.maximum(r - before - n, 0)) for before, r, n in zip(self.before, reach, shape, strict=True)
        ]
        padded = np.pad(x, np.array([(0, 0), *widths, (0, 0)]), constant_values=x.dtype.type(fill))
        for tap in np.ndindex(*self.size):
            ranges = zip(tap, self.dilation, reach, self.span, self.strides, strict=True)
            yield tap, padded[(slice(None), *(slice(t * d, t * d + r - span + 1, s) for t, d, r, span, s in ranges))]

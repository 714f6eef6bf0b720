"""Moving arrays between layouts such as NHWC and NCHW1n16c, on the host."""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from baton.vta.instructions import Array


def _axes(layout: str) -> list[str]:
    return re.findall("[A-Za-z]", layout)


def _grouped(layout: str, order: str) -> list[list[int]]:
    """For each axis of `order`, its place in `layout`, and that of its lanes if it has any."""
    axes = _axes(layout)
    return [[axes.index(letter) for letter in (axis, axis.lower()) if letter in axes] for axis in order]


def plain_shape(shape: Sequence[Any], layout: str, order: str) -> list[Any]:
    return [math.prod(shape[place] for place in group) for group in _grouped(layout, order)]


def plain(array: Array, layout: str, order: str) -> Array:
    """From `layout` to `order`, which has no lanes."""
    places = [place for group in _grouped(layout, order) for place in group]
    return array.transpose(places).reshape(plain_shape(array.shape, layout, order))


def laid_out(array: Array, order: str, layout: str) -> Array:
    """The other way. Zeros fill up the last blocks."""
    lanes = {letter.upper(): int(count) for count, letter in re.findall(r"(\d+)([a-z])", layout)}
    array = np.pad(array, [(0, -size % lanes.get(axis, 1)) for axis, size in zip(order, array.shape, strict=True)])
    sizes: dict[str, int] = {}
    for axis, size in zip(order, array.shape, strict=True):
        sizes |= {axis: size // lanes[axis], axis.lower(): lanes[axis]} if axis in lanes else {axis: size}
    return array.reshape(list(sizes.values())).transpose([list(sizes).index(axis) for axis in _axes(layout)])

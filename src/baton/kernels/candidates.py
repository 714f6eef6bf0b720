"""The algorithms that can compute a product or a convolution: what each would cost, and how its weights are laid out.

Costs are in cycles of one core. They only have to rank the algorithms for one layer.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

from baton import dims, dtypes
from baton.dims import Size
from baton.ir import Constant, Expr, TensorType
from baton.kernels.sliding import WIDEST_WINDOW
from baton.kernels.tile import Tile, estimate, typical, typical_pixels
from baton.ops import guard
from baton.ops.balanced import PairedProduct, balance, paired_operands
from baton.ops.packed import DepthwiseConv, DirectConv, PackedMatmul, PackPanels
from baton.ops.shape import Repeat, reshape, transpose
from baton.ops.window import Window
from baton.ops.winograd import POINTS, WinogradConv
from baton.target import Target

_BYTES_PER_CYCLE = 4  # What one of several busy cores gets from memory.
_TRANSFORM_CYCLES = 0.5  # For one vector of one plane, in or out, for each point along the two axes.
_BALANCING_CYCLES = 30  # For a row, besides the work on its elements.
_FEWEST_ROWS = 8  # That hide the latency of a tile of one vector.
_NARROW_COLUMNS, _FEW_PATCHES = 192, 32  # Up to these, a thin tile was measured to be the faster.
_PAIRED_OVERHEAD = 1.12  # Measured: it moves more data than the plain product.
_DEEPEST_PAIRED = 16_384  # Its error grows with the depth.
_MOST_NOISE = 45  # Of Winograd convolution. That keeps its error near 1e-5 of the largest output.
_WORTHWHILE = 0.95  # An algorithm that rounds more has to win by this much.


@dataclass(frozen=True)
class Sizes:
    """The knobs that all algorithms share. Zero leaves one to the formula."""

    vectors: int = 0
    block_rows: int = 0
    chunk: int = 0


@dataclass(frozen=True)
class Candidate:
    name: str
    cycles: float
    build: Callable[[Sizes], Expr | None]  # None if the values of the weights turn out not to suit.


@dataclass(frozen=True)
class Layer:
    """A convolution of channels-last data by a [*window, inputs, outputs] weight. With no window, a matrix product."""

    data: Expr
    weight: Expr
    result: TensorType
    target: Target
    out_dtype: str
    window: Window | None = None
    groups: int = 1

    @property
    def rows(self) -> int:
        shape = self.result.shape[:-1]
        return typical_pixels(shape) if self.window else typical(shape[-1] if self.is_batched else dims.product(shape))

    @property
    def is_batched(self) -> bool:
        return self.window is None and self.weight.tensor_type.rank > 2

    @property
    def depth(self) -> Size:
        shape = self.weight.tensor_type.shape
        return dims.product(shape[:-1]) if self.window else shape[-2]

    @property
    def columns(self) -> Size:
        return self.result.shape[-1] // self.groups

    @property
    def fields(self) -> dict[str, Any]:
        """The attributes of a `PreparedConv`."""
        ones = (1,) * (self.data.tensor_type.rank - 2)
        window = self.window or Window(ones, ones, ones, (0, 0) * len(ones))
        return {
            "kernel_size": window.size,
            "strides": window.strides,
            "dilation": window.dilation,
            "padding": window.padding,
            "channels": self.result.shape[-1],
            "groups": self.groups,
            "out_dtype": self.out_dtype,
        }

    def tile(self, rows: Size, columns: Size, vectors: int = 0) -> Tile:
        if vectors:
            return Tile.of_width(self.target, self.result.dtype, vectors * self.target.lanes(self.result.dtype))
        return Tile.choose(self.target, self.result.dtype, rows, columns)

    def thin(self, rows: int) -> bool:
        """Whether a tile of one vector keeps the core busy. It makes smaller tasks, and streams the weights evenly."""
        return self.target.has_spare_adders and self.result.dtype == "float32" and rows >= _FEWEST_ROWS

    def cycles(self, rows: Size, depth: Size, columns: Size, products: int = 1) -> float:
        """For some plain products of one shape. Storing the totals costs about as much as a few steps."""
        step = self.tile(rows, columns).cycles(estimate(rows), estimate(columns)) * 2 / self.target.multipliers
        return products * self.overlapped(step * (estimate(depth) + 2), depth * columns)

    def overlapped(self, computing: float, weights: Size) -> float:
        """Arithmetic and the fetching of weights overlap, but not perfectly."""
        fetching = estimate(weights) * dtypes.itemsize(self.result.dtype) / _BYTES_PER_CYCLE
        return max(computing, fetching) + min(computing, fetching) / 4


def candidates(layer: Layer, exact: bool) -> list[Candidate]:
    """Cheapest first."""
    if _is_depthwise(layer):
        return [Candidate("depthwise", 0, partial(_depthwise, layer))]
    cycles = layer.cycles(layer.rows, layer.depth, layer.columns)
    found = [Candidate("direct", cycles * _WORTHWHILE, partial(_direct, layer))]
    types = {layer.data.tensor_type.dtype, layer.weight.tensor_type.dtype, layer.result.dtype}
    plain = layer.groups == 1 and not layer.is_batched and types == {"float32"} and layer.weight.tensor_type.size != 0
    if plain and not exact and isinstance(layer.weight, Constant) and layer.target.lanes("float32") > 1:
        found += [*_winograd(layer, layer.weight), *_paired(layer, layer.weight)]
    return sorted(found, key=lambda candidate: candidate.cycles)


def _is_depthwise(layer: Layer) -> bool:
    if layer.window is None or len(layer.window.size) != 2 or layer.groups == 1:
        return False
    *_, width, inputs, outputs = layer.weight.tensor_type.shape
    return inputs == 1 and isinstance(outputs, int) and estimate(width) <= WIDEST_WINDOW


def _depthwise(layer: Layer, sizes: Sizes) -> Expr:
    copies = Repeat(estimate(layer.columns), -1)(layer.data) if layer.columns != 1 else layer.data
    return DepthwiseConv(**layer.fields).replace(groups=layer.result.shape[-1])(copies, layer.weight)


def _direct(layer: Layer, sizes: Sizes) -> Expr:
    thin = layer.thin(layer.rows) and estimate(layer.columns) <= _NARROW_COLUMNS and not layer.is_batched
    pack = PackPanels(layer.tile(layer.rows, layer.columns, sizes.vectors or int(thin)).width)
    if layer.window is None:
        return PackedMatmul(layer.columns, layer.out_dtype, sizes.block_rows, sizes.chunk)(
            layer.data, pack(layer.weight)
        )
    by_group = transpose(reshape(layer.weight, (layer.depth, layer.groups, layer.columns)), (1, 0, 2))
    return DirectConv(**layer.fields, block_rows=sizes.block_rows, chunk=sizes.chunk)(layer.data, pack(by_group))


def _winograd(layer: Layer, weight: Constant) -> Iterator[Candidate]:
    window, lanes = layer.window, layer.target.lanes("float32")
    if window is None or len(window.size) != 2 or max(map(min, window.strides, window.dilation)) > 1:
        return

    def build(conv: WinogradConv, patches: int, sizes: Sizes) -> Expr | None:
        if not guard.in_range(weight.value):
            return None
        thin = layer.thin(patches) and patches <= _FEW_PATCHES
        pack = PackPanels(layer.tile(patches, layer.columns, sizes.vectors or int(thin)).width)
        planes, profile = Constant(conv.transformed(weight.value)), Constant(conv.profile(weight.value))
        return conv.replace(block_rows=sizes.block_rows)(layer.data, pack(planes), weight, profile)

    inputs, taps = weight.value.shape[2] * math.prod(window.strides), WinogradConv(**layer.fields).taps
    tiles = [[1] if count == 1 else [points - count + 1 for points in POINTS if points > count] for count in taps]
    for tile in product(*tiles) if max(taps) > 1 else ():
        conv = WinogradConv(**layer.fields, tile=tile)
        if (noise := math.prod(axis.noise for axis in conv.transforms)) > _MOST_NOISE:
            continue
        images, *size, _ = layer.result.shape
        planes, patches = math.prod(conv.patch), typical_pixels((images, *conv.grid(tuple(size))))
        vectors = planes * patches * (dims.ceildiv(inputs, lanes) + dims.ceildiv(layer.columns, lanes))
        transforming = _TRANSFORM_CYCLES * sum(conv.patch) * estimate(vectors) / layer.target.multipliers
        copying = layer.rows * inputs / min(lanes, weight.value.shape[2]) * (max(window.strides) > 1)
        cycles = layer.cycles(patches, inputs, layer.columns, planes) + transforming + copying
        yield Candidate(
            f"winograd {tile[0]}x{tile[1]}", cycles * (1 + noise / _MOST_NOISE / 10), partial(build, conv, patches)
        )


def _paired(layer: Layer, weight: Constant) -> Iterator[Candidate]:
    target, (rows, depth, columns) = layer.target, map(estimate, (layer.rows, layer.depth, layer.columns))
    lanes, inputs = target.lanes("float32"), weight.value.shape[-2]
    if not 3 * lanes <= depth <= _DEEPEST_PAIRED or columns < 2 * lanes or rows < _FEWEST_ROWS:
        return

    def build(sizes: Sizes) -> Expr | None:
        if not (weights := balance(weight.value.reshape(depth, columns))):
            return None
        matrix, scales = map(Constant, paired_operands(weights, lanes))
        return PairedProduct(**layer.fields, block_rows=sizes.block_rows)(layer.data, PackPanels(lanes)(matrix), scales)

    balancing = rows * (_BALANCING_CYCLES + 6 * (depth // inputs) * -(-inputs // lanes) + depth)
    steps = depth + 4 + depth // (3 * lanes) * lanes * (-1 if target.has_spare_adders else 3)
    computing = _PAIRED_OVERHEAD * rows * -(-columns // lanes) * steps / target.multipliers
    yield Candidate("paired", layer.overlapped(computing, depth * columns) + balancing, build)

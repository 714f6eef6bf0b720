"""A product or a convolution as the algorithms see it, and the unit that they bid in: cycles of one core."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from baton.base import dims, dtypes
from baton.base.dims import Shape, Size
from baton.base.dtypes import Array
from baton.base.target import Target
from baton.compiler.kernels.estimates import estimate, fewest, typical, typical_pixels
from baton.compiler.kernels.product.operator import Product
from baton.compiler.kernels.product.parts import MicroKernel
from baton.compiler.kernels.product.tile import Tile
from baton.ir import Call, Constant, Expr, TensorType, Tuple, const
from baton.ops.convolution import Convolution
from baton.ops.padding import Pad
from baton.ops.quantized_blocks import BlockMatrix
from baton.ops.shape import reshape
from baton.ops.window import Window

FEWEST_ROWS = 8  # That hide the latency of a tile of one vector.


@dataclass(frozen=True)
class Knobs:
    """What a tuned config may set. Zero leaves one to the formula."""

    vectors: int = 0
    block_rows: int = 0
    chunk: int = 0


@dataclass(frozen=True)
class Candidate:
    algorithm: str  # As configs name it: with its tile, if it has a choice of them.
    cycles: float
    build: Callable[[Knobs], Expr | None]  # None if the values of the weights turn out not to suit.
    microkernel: str = "fma"
    weight_format: str = "panels"


@dataclass(frozen=True)
class Layer:
    """A convolution of channels-last data by a [*window, inputs, outputs] weight. With no window, a matrix product."""

    data: Expr
    weight: Expr
    fill: Expr  # What the padding holds.
    result: TensorType
    target: Target
    rows: int  # A typical M.
    window: Window | None = None
    groups: int = 1

    @staticmethod
    def of(call: Call, target: Target) -> Layer:
        """Its result may differ from the call's by an axis of size 1."""
        (data, weight), result = call.args, call.tensor_type
        zero, pixels = const(0, data.tensor_type.dtype), result.shape[:-1]
        if not isinstance(call.attrs, Convolution):
            rows = typical(pixels[-1] if weight.tensor_type.rank > 2 else dims.product(pixels))
            return Layer(data, weight, zero, result, target, rows)
        window = call.attrs.window(weight.tensor_type.shape)
        layer = Layer(data, weight, zero, result, target, typical_pixels(pixels), window, call.attrs.groups)
        layer = layer._with_padding() if target.scalar or zero.tensor_type.dtype in dtypes.BYTES else layer
        return layer if target.scalar else layer._as_matmul() or layer._as_image()

    def _with_padding(self) -> Layer:
        """conv(pad(x, fill)) -> conv(x), padded with `fill`"""
        assert self.window
        match self.data:
            case Call(attrs=Pad(pad_width=[(0, 0), *spatial, (0, 0)], pad_mode="constant"), args=[inner, fill]):
                sides = tuple(pair[side] for side in (0, 1) for pair in spatial)
                if not any(self.window.padding) and all(map(dims.nonnegative, sides)):
                    fill = reshape(fill, ()).astype(inner.tensor_type.dtype)
                    return replace(self, data=inner, fill=fill, window=replace(self.window, padding=sides))
        return self

    def _as_matmul(self) -> Layer | None:
        assert self.window
        if {self.groups, *self.window.size, *self.window.strides} != {1} or any(self.window.padding):
            return None
        return replace(self, weight=reshaped(self.weight, self.weight.tensor_type.shape[-2:]), window=None)

    def _as_image(self) -> Layer:
        """A signal is an image of one row."""
        if not (window := self.window) or len(window.size) != 1:
            return self
        (before, after), (images, *rest) = window.padding, self.result.shape
        return replace(
            self,
            data=reshape(self.data, (images, 1, *self.data.tensor_type.shape[1:])),
            weight=reshaped(self.weight, (1, *self.weight.tensor_type.shape)),
            result=TensorType((images, 1, *rest), self.result.dtype),
            window=Window((1, *window.size), (1, *window.strides), (1, *window.dilation), (0, before, 0, after)),
        )

    @property
    def batch(self) -> Shape:
        return () if self.window else self.weight.tensor_type.shape[:-2]

    @property
    def depth(self) -> Size:
        shape = self.weight.tensor_type.shape
        return dims.product(shape[:-1]) if self.window else shape[-2]

    @property
    def columns(self) -> Size:
        """Of one group."""
        return self.result.shape[-1] // self.groups

    @property
    def values(self) -> Array | None:
        """Of the weights, if they are constant."""
        return self.weight.value if isinstance(self.weight, Constant) else None

    @property
    def blocks(self) -> BlockMatrix | None:
        """The weights, if they are quantized by blocks along K."""
        is_float = {self.data.tensor_type.dtype, self.result.dtype} == {"float32"}
        return BlockMatrix.of_transpose(self.weight) if is_float and not self.window else None

    @property
    def may_wait_on_memory(self) -> bool:
        """Whether it may have so few rows that fetching float32 weights takes half as long as using them, or more."""
        computing = fewest(dims.product(self.result.shape[:-1])) * self.target.fma_cycles / self.target.lanes("float32")
        return computing <= 2 * dtypes.itemsize("float32") / self.target.core.bandwidth

    @property
    def has_float_matrix(self) -> bool:
        """Whether it is in float32 and has one constant matrix, which is what the fast algorithms take."""
        is_float = {self.data.tensor_type.dtype, self.result.dtype} == {"float32"}
        return is_float and self.groups == 1 and not self.batch and self.values is not None and self.values.size > 0

    @property
    def float_weights(self) -> Array:
        return np.asarray(self.values, np.float32)

    def attrs(self, algorithm: str, **fields: Any) -> Product:
        if window := self.window:
            fields |= {"kernel_size": window.size, "strides": window.strides, "dilation": window.dilation}
            fields |= {"padding": window.padding}
        return Product(
            self.result.shape[-1], self.result.dtype, algorithm, groups=self.groups, batch=self.batch, **fields
        )

    def call(self, attrs: Product, weights: Sequence[Expr]) -> Expr:
        return attrs(self.data, self.fill, Tuple(weights))

    def tile(self, microkernel: MicroKernel, rows: Size, vectors: int = 0) -> Tile:
        if vectors:
            return Tile.of_width(
                self.target, microkernel, self.result.dtype, vectors * self.target.lanes(self.result.dtype)
            )
        return Tile.choose(self.target, microkernel, self.result.dtype, rows, self.columns)

    def may_be_thin(self, rows: int) -> bool:
        """Whether a tile of one vector keeps the core busy. It makes smaller tasks, and streams the weights evenly."""
        has_spare_loads = self.target.fma_cycles * self.target.core.loads >= 2
        return has_spare_loads and self.result.dtype == "float32" and rows >= FEWEST_ROWS

    def cycles(self, microkernel: MicroKernel, rows: Size, steps: Size, weight_bytes: float) -> float:
        """For one matrix with the layer's columns. Storing the accumulators costs about as much as two steps."""
        step = self.tile(microkernel, rows).cycles(self.target, estimate(rows), estimate(self.columns))
        return self.overlapped(step * (estimate(steps) + 2), weight_bytes)

    def overlapped(self, computing: float, weight_bytes: float) -> float:
        """Arithmetic and the fetching of weights overlap, but not perfectly."""
        fetching = weight_bytes / self.target.core.bandwidth
        return max(computing, fetching) + min(computing, fetching) / 4


def reshaped(weight: Expr, shape: Shape) -> Expr:
    """A constant stays one, so that the choice can go by its values."""
    shaped = reshape(weight, shape)
    return Constant(weight.value.reshape(shaped.tensor_type.concrete_shape)) if isinstance(weight, Constant) else shaped

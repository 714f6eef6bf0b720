"""Greyscale morphology."""

from functools import reduce
from typing import Any

import numpy as np

from baton.base import dims, dtypes
from baton.base.dims import Size
from baton.base.dtypes import Array
from baton.base.errors import OpError
from baton.ir import Expr, Fusion, TensorType, const, loops, operator, te
from baton.ops.base import Operator, as_tuple, type_of
from baton.ops.indexing import read_padded
from baton.ops.layouts import convert, convert_shape
from baton.ops.matmul import product_dtype
from baton.ops.padding import Pad
from baton.ops.reduction import Max
from baton.ops.shape import ExpandDims
from baton.ops.slicing import windows
from baton.ops.window import Window, both_sides


@operator("image.dilation2d", Fusion.OUT_ELEMWISE_FUSABLE)
class Dilation2D(Operator):
    """The largest sum of a pixel and its weight in each window, channel by channel. The padding is zeros."""

    strides: Any = (1, 1)
    padding: Any = (0, 0, 0, 0)
    dilations: Any = (1, 1)
    data_layout: str = "NCHW"
    kernel_layout: str = "IHW"
    out_dtype: str = ""

    def normalize(self) -> dict[str, Any]:
        pairs = {name: as_tuple(self[name], 2) for name in ("strides", "dilations")}
        return pairs | {"padding": both_sides(self.padding, 2)}

    def _window(self, weight: TensorType) -> Window:
        size = TensorType(convert_shape(weight.shape, self.kernel_layout, "HWI")[:2]).concrete_shape
        return Window(size, self.strides[:2], self.dilations[:2], self.padding)  # Relay ignores further entries.

    def infer(self, data: TensorType, weight: TensorType) -> TensorType:
        batch, *spatial, channels = convert_shape(data.shape, self.data_layout, "NHWC")
        if not dims.same(channels, expected := convert_shape(weight.shape, self.kernel_layout, "HWI")[-1]):
            raise OpError(f"data has {channels} channels, and weight has {expected}")
        shape = (batch, *self._window(weight).output_shape(spatial), channels)
        return TensorType(convert_shape(shape, "NHWC", self.data_layout), product_dtype(data, weight, self.out_dtype))

    def expand(self, data: Expr, weight: Expr) -> Expr | None:
        plain = self.replace(data_layout="NHWC", kernel_layout="HWI")
        if plain == self:
            return None
        result = plain(convert(data, self.data_layout, "NHWC"), convert(weight, self.kernel_layout, "HWI"))
        return convert(result, "NHWC", self.data_layout)

    def compute(self, x: te.Tensor, weight: te.Tensor) -> te.Tensor:
        result, window = self.infer(type_of(x), type_of(weight)), self._window(type_of(weight))
        tap = [te.reduce_axis((0, size)) for size in window.size]

        def element(image: Size, row: Size, column: Size, channel: Size) -> loops.Expr:
            seen = read_padded(x, (image, *window.position((row, column), tap), channel), 0)
            return te.max(seen.astype(result.dtype) + weight[(*tap, channel)].astype(result.dtype), tap)

        return te.compute(result.shape, element)

    def reference(self, x: Array, weight: Array) -> Array:
        dtype = dtypes.to_numpy(self.out_dtype or x.dtype.name)
        taps = self._window(type_of(weight)).taps(x.astype(dtype), 0)
        return np.asarray(reduce(np.maximum, (seen + weight[tap].astype(dtype) for tap, seen in taps)))

    def decompose(self, data: Expr, weight: Expr) -> Expr:
        if (plain := self.expand(data, weight)) is not None:
            return plain
        result, window = self.infer(data.tensor_type, weight.tensor_type), self._window(weight.tensor_type)
        widths = (0, 0), *zip(window.before, window.after, strict=True), (0, 0)
        seen: Expr = Pad(widths)(data.astype(result.dtype), const(0, result.dtype))
        for i in 1, 0:
            seen = windows(seen, 1 + i, result.shape[1 + i], window.size[i], window.strides[i], window.dilation[i])
        return Max((2, 4))(seen + ExpandDims(1)(weight.astype(result.dtype)))

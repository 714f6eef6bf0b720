"""Operators that put other elements around or between those of a tensor."""

from typing import Any, Self

import numpy as np

from baton import dims, loops, te
from baton.dims import Size
from baton.dtypes import Array
from baton.errors import OpError
from baton.ir import Fusion, TensorType, operator
from baton.ops.base import Movement, inverse, require_shape, type_of
from baton.ops.indexing import read_padded


@operator("nn.pad", Fusion.INJECTIVE)
class Pad(Movement):
    """Add `pad_width[axis] == (before, after)` elements to each axis. A negative width removes elements."""

    pad_width: tuple[tuple[Size, Size], ...]
    pad_mode: str = "constant"

    def infer(self, data: TensorType, pad_value: TensorType) -> TensorType:
        if len(self.pad_width) != data.rank or any(len(pair) != 2 for pair in self.pad_width):
            raise OpError(f"pad_width needs a (before, after) pair for each of the {data.rank} axes")
        if self.pad_mode not in ("constant", "edge", "reflect", "wrap"):
            raise OpError(f"unknown pad_mode {self.pad_mode!r}", fix="pass constant, edge, reflect or wrap")
        require_shape("pad_value", pad_value, (1,) * pad_value.rank)
        shape = [before + size + after for size, (before, after) in zip(data.shape, self.pad_width, strict=True)]
        for old, new in zip(data.shape, shape, strict=True):
            if not dims.at_least(new, 0):
                raise OpError(f"pad_width removes more than the {old} elements of an axis")
            if self.pad_mode != "constant" and old != new and not dims.at_least(old, 1):
                raise OpError(f"an empty axis has nothing for {self.pad_mode} padding to repeat")
        return TensorType(shape, data.dtype)

    def _source(self, index: Size, size: Size) -> Size:
        if dims.nonnegative(index) and dims.nonnegative(size - 1 - index):
            return index
        if self.pad_mode == "reflect":
            phase = index % dims.maximum(2 * size - 2, 1)
            return dims.minimum(phase, 2 * size - 2 - phase)
        return index % size if self.pad_mode == "wrap" else dims.minimum(dims.maximum(index, 0), size - 1)

    def compute(self, x: te.Tensor, fill: te.Tensor) -> te.Tensor:
        def element(*i: Size) -> loops.Expr:
            shifted = [index - before for index, (before, _) in zip(i, self.pad_width, strict=True)]
            if self.pad_mode != "constant":
                return x[list(map(self._source, shifted, x.shape))]
            return read_padded(x, shifted, fill[(0,) * fill.ndim].astype(x.dtype))

        return te.compute(self.infer(type_of(x), type_of(fill)).shape, element)

    def reference(self, x: Array, fill: Array) -> Array:
        widths = np.array(self.pad_width, np.int64).reshape(-1, 2)
        options: Any = {"constant_values": fill.astype(x.dtype).reshape(())} if self.pad_mode == "constant" else {}
        mode: Any = self.pad_mode
        padded = np.pad(x, widths.clip(0), mode, **options) if x.ndim else x
        cuts = (-widths).clip(0)
        return np.asarray(padded[tuple(slice(a, size - b) for (a, b), size in zip(cuts, padded.shape, strict=True))])

    def permuted(self, axes: tuple[int, ...]) -> Self:
        return self.replace(pad_width=[self.pad_width[axis] for axis in inverse(axes)])

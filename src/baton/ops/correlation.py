"""The correlation layer of optical-flow networks."""

from typing import Any

import numpy as np

from baton.base import dims, dtypes
from baton.base.dims import Size
from baton.base.dtypes import Array
from baton.base.errors import OpError
from baton.ir import Expr, Fusion, TensorType, const, loops, operator, te
from baton.ops.base import Operator, common_dtype, require_shape, type_of, widened
from baton.ops.indexing import read_padded
from baton.ops.layouts import convert, convert_shape
from baton.ops.padding import Pad
from baton.ops.reduction import Mean
from baton.ops.shape import reshape, transpose
from baton.ops.slicing import windows
from baton.ops.unary import Abs
from baton.ops.window import both_sides


@operator("nn.correlation", Fusion.OUT_ELEMWISE_FUSABLE)
class Correlation(Operator):
    """Compares each patch of `data1` with the patches of `data2` around it: one channel for each displacement.

    Patches lie `stride1` apart, and displacements `stride2`. A comparison is the mean, over a patch and all channels,
    of the products, or without `is_multiply` of the absolute differences.
    """

    kernel_size: int = 1
    max_displacement: int = 1
    stride1: int = 1
    stride2: int = 1
    padding: Any = (0, 0, 0, 0)
    is_multiply: bool = True
    layout: str = "NCHW"

    def normalize(self) -> dict[str, Any]:
        return {"padding": both_sides(self.padding, 2)}

    @property
    def _shifts(self) -> range:
        furthest = self.max_displacement // self.stride2 * self.stride2
        return range(-furthest, furthest + 1, self.stride2)

    def infer(self, data1: TensorType, data2: TensorType) -> TensorType:
        if min(self.kernel_size, self.stride1, self.stride2) < 1 or self.max_displacement < 0:
            raise OpError("kernel_size and the strides must be positive, and max_displacement not negative")
        if len(self.padding) != 4 or min(self.padding) < 0:
            raise OpError(f"padding is {list(self.padding)}, and must be one, two or four sizes")
        require_shape("data2", data2, data1.shape)
        images, _, *spatial = convert_shape(data1.shape, self.layout, "NCHW")
        border = self.max_displacement + (self.kernel_size - 1) // 2
        rooms = [size + sum(self.padding[axis::2]) - 2 * border for axis, size in enumerate(spatial)]
        if not all(dims.at_least(room, 1) for room in rooms):
            raise OpError(f"the padded images leave no room inside a border of {border}")
        shape = (images, len(self._shifts) ** 2, *(dims.ceildiv(room, self.stride1) for room in rooms))
        return TensorType(convert_shape(shape, "NCHW", self.layout), common_dtype(data1, data2, accepted=dtypes.FLOATS))

    def expand(self, data1: Expr, data2: Expr) -> Expr | None:
        if self.layout == "NCHW":
            return None
        result = self.replace(layout="NCHW")(convert(data1, self.layout, "NCHW"), convert(data2, self.layout, "NCHW"))
        return convert(result, "NCHW", self.layout)

    def compute(self, a: te.Tensor, b: te.Tensor) -> te.Tensor:
        shape, shifts = self.infer(type_of(a), type_of(b)).shape, self._shifts
        terms = (a.shape[1], self.kernel_size, self.kernel_size)
        channel, *taps = axes = [te.reduce_axis((0, size)) for size in terms]

        def total(image: Size, displacement: Size, *position: Size) -> loops.Expr:
            steps = dims.unflatten(displacement, [len(shifts)] * 2)
            first = [position[i] * self.stride1 + self.max_displacement + taps[i] - self.padding[i] for i in range(2)]
            second = [first[i] + shifts.start + steps[i] * shifts.step for i in range(2)]
            x, y = (widened(read_padded(data, (image, channel, *at), 0)) for data, at in [(a, first), (b, second)])
            return te.sum(x * y if self.is_multiply else loops.apply("abs", x - y), axes)

        totals = te.compute(shape, total)
        count = loops.index(dims.product(terms)).astype(totals.dtype)
        return te.compute(shape, lambda *i: (totals[i] / count).astype(a.dtype))

    def reference(self, a: Array, b: Array) -> Array:
        shape = self.infer(type_of(a), type_of(b)).concrete_shape
        # A patch of even size reaches one element past the padding.
        widths = [(0, 0), (0, 0), *((self.padding[i], self.padding[i + 2] + 1) for i in range(2))]
        a, b = (np.pad(dtypes.widen(data), widths) for data in (a, b))
        rows, columns = (self.max_displacement + self.stride1 * np.arange(size) for size in shape[2:])
        result = np.zeros(shape)
        for number, (down, right) in enumerate((down, right) for down in self._shifts for right in self._shifts):
            for i, j in np.ndindex(self.kernel_size, self.kernel_size):
                x, y = a[..., rows[:, None] + i, columns + j], b[..., rows[:, None] + i + down, columns + j + right]
                result[:, number] += (x * y if self.is_multiply else np.abs(x - y)).sum(1)
        return np.asarray(result / (self.kernel_size**2 * a.shape[1]))

    def flops(self, result: TensorType, data1: TensorType, data2: TensorType) -> Size:
        return 2 * result.size * self.kernel_size**2 * convert_shape(data1.shape, self.layout, "NCHW")[1]

    def layouts(self) -> tuple[str, ...]:
        return (self.layout,) * 3

    def decompose(self, data1: Expr, data2: Expr) -> Expr:
        if (plain := self.expand(data1, data2)) is not None:
            return plain
        result = self.infer(data1.tensor_type, data2.tensor_type)
        widths = (0, 0), (0, 0), *((self.padding[i], self.padding[i + 2] + 1) for i in range(2))

        def patches(data: Expr, shifts: range) -> Expr:
            """[images, channels], and then [shifts, positions, taps] down and across."""
            data = Pad(widths)(data, const(0, result.dtype))
            for axis in 3, 2:
                reach = (result.shape[axis] - 1) * self.stride1 + self.kernel_size
                data = windows(data, axis, len(shifts), reach, shifts.step, start=self.max_displacement + shifts.start)
                data = windows(data, axis + 1, result.shape[axis], self.kernel_size, self.stride1)
            return data

        a, b = patches(data1, range(1)), patches(data2, self._shifts)
        means = Mean((1, 4, 7))(a * b if self.is_multiply else Abs()(a - b))
        return reshape(transpose(means, (0, 1, 3, 2, 4)), result.shape)

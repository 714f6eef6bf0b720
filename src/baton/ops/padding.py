"""Operators that put other elements around or between those of a tensor."""

from typing import TYPE_CHECKING, Any, Self

import numpy as np

from baton.base import dims, dtypes
from baton.base.dims import Size
from baton.base.dtypes import Array
from baton.base.errors import OpError
from baton.ir import Expr, Fusion, TensorType, const, loops, operator, te
from baton.ops.base import Gradients, Movement, Operator, as_tuple, build, require_choice, require_shape, type_of
from baton.ops.indexing import Take, read_padded

if TYPE_CHECKING:
    from baton.ops.relayout import Relayout


@operator("nn.pad", Fusion.INJECTIVE)
class Pad(Movement):
    """Add `pad_width[axis] == (before, after)` elements to each axis. A negative width removes elements."""

    pad_width: tuple[tuple[Size, Size], ...]
    pad_mode: str = "constant"

    def normalize(self) -> dict[str, Any]:
        return {
            "pad_width": [[int(n) if isinstance(n, float) else n for n in as_tuple(pair)] for pair in self.pad_width]
        }

    def infer(self, data: TensorType, pad_value: TensorType) -> TensorType:
        if len(self.pad_width) != data.rank or any(len(pair) != 2 for pair in self.pad_width):
            raise OpError(f"pad_width needs a (before, after) pair for each of the {data.rank} axes")
        require_choice("pad_mode", self.pad_mode, ["constant", "edge", "reflect", "symmetric", "wrap"])
        require_shape("pad_value", pad_value, (1,) * pad_value.rank)
        shape = [before + size + after for size, (before, after) in zip(data.shape, self.pad_width, strict=True)]
        for old, new in zip(data.shape, shape, strict=True):
            if not dims.at_least(new, 0):
                raise OpError(f"pad_width removes more than the {old} elements of an axis")
            if self.pad_mode != "constant" and old != new and not dims.at_least(old, dims.minimum(new, 1)):
                raise OpError(f"an empty axis has nothing for {self.pad_mode} padding to repeat")
        return TensorType(shape, data.dtype)

    def _source(self, index: Size, size: Size) -> Size:
        if dims.nonnegative(index) and dims.nonnegative(size - 1 - index):
            return index
        if self.pad_mode in ("reflect", "symmetric"):
            repeats_edge = int(self.pad_mode == "symmetric")
            phase = dims.maximum(index, -index - repeats_edge)  # The image is even, and one period needs no division.
            if not all(dims.nonnegative(2 * size - 2 + repeats_edge - side) for side in (index, -index - repeats_edge)):
                phase = index % dims.maximum(2 * (size - 1 + repeats_edge), 1)
            return dims.minimum(phase, 2 * size - 2 + repeats_edge - phase)
        return index % size if self.pad_mode == "wrap" else dims.minimum(dims.maximum(index, 0), size - 1)

    def compute(self, x: te.Tensor, fill: te.Tensor) -> te.Tensor:
        def element(*i: Size) -> loops.Expr:
            shifted = [index - before for index, (before, _) in zip(i, self.pad_width, strict=True)]
            if self.pad_mode == "constant":
                return read_padded(x, shifted, fill[(0,) * fill.ndim].astype(x.dtype))
            sources = list(map(self._source, shifted, x.shape))
            if sources[-1:] == shifted[-1:]:
                return x[sources]
            return te.if_then_else(loops.within(shifted[-1], x.shape[-1]), x[*sources[:-1], shifted[-1]], x[sources])

        return te.compute(self.infer(type_of(x), type_of(fill)).shape, element)

    def reference(self, x: Array, fill: Array) -> Array:
        widths = np.array(self.pad_width, np.int64).reshape(-1, 2)
        options: Any = {"constant_values": fill.astype(x.dtype).reshape(())} if self.pad_mode == "constant" else {}
        mode: Any = self.pad_mode
        padded = np.pad(x, widths.clip(0), mode, **options) if x.ndim else x
        cuts = (-widths).clip(0)
        return np.asarray(padded[tuple(slice(a, size - b) for (a, b), size in zip(cuts, padded.shape, strict=True))])

    def with_layout(self, move: "Relayout") -> Self:
        return self.replace(pad_width=move.arranged(self.pad_width, (0, 0)))

    def decompose(self, data: Expr, pad_value: Expr) -> Expr | None:
        if self.pad_mode == "constant":
            return None
        for axis, (size, widths) in enumerate(zip(data.tensor_type.shape, self.pad_width, strict=True)):
            if widths != (0, 0):
                sources = Pad((widths,), self.pad_mode)(build("baton.iota", size), const(0, "int64"))
                data = Take(axis)(data, sources)
        return data

    def gradient(self, data: Expr, pad_value: Expr, *, out: Expr, grad: Expr) -> Gradients:
        zero, inner = const(0, grad.tensor_type.dtype), build("zeros", data.tensor_type.shape, "bool")
        added = build("where", self(inner, const(True)), grad, zero)
        total = build("reshape", build("sum", added), pad_value.tensor_type.shape)
        return Pad(tuple((-before, -after) for before, after in self.pad_width))(grad, zero), total


@operator("nn.mirror_pad", Fusion.INJECTIVE)
class MirrorPad(Operator):
    """Pad with a mirror image, which repeats the outermost element ("SYMMETRIC") or does not ("REFLECT")."""

    pad_width: tuple[tuple[Size, Size], ...]
    mode: str = "SYMMETRIC"

    def infer(self, data: TensorType) -> TensorType:
        require_choice("mode", self.mode, ["SYMMETRIC", "REFLECT"])
        return Pad(self.pad_width, self.mode.lower()).infer(data, TensorType(()))

    def expand(self, data: Expr) -> Expr:
        return Pad(self.pad_width, self.mode.lower())(data, const(0, data.tensor_type.dtype))

    def with_layout(self, move: "Relayout") -> Self:
        return self.replace(pad_width=move.arranged(self.pad_width, (0, 0)))


@operator("nn.dilate", Fusion.INJECTIVE)
class Dilate(Operator):
    """Move the elements `strides` apart, and put `dilation_value` between them."""

    strides: tuple[int, ...] = (1, 1)
    dilation_value: float = 0.0

    def infer(self, data: TensorType) -> TensorType:
        if len(self.strides) != data.rank or min(self.strides, default=1) < 1:
            raise OpError(f"strides is {list(self.strides)}, and needs a positive step for each of {data.rank} axes")
        shape = [(size - 1) * step + 1 for size, step in zip(data.shape, self.strides, strict=True)]
        if not all(dims.at_least(size, 0) for size in shape):
            raise OpError("an empty axis cannot be dilated")
        return TensorType(shape, data.dtype)

    def compute(self, x: te.Tensor) -> te.Tensor:
        def element(*i: Size) -> loops.Expr:
            pairs = list(zip(i, self.strides, strict=True))
            hit = loops.less(sum(index % step for index, step in pairs), 1)
            return loops.select(hit, x[[index // step for index, step in pairs]], self._fill(x.dtype).item())

        return te.compute(self.infer(type_of(x)).shape, element)

    def _fill(self, dtype: str) -> Array:
        return dtypes.widen(np.asarray(self.dilation_value).astype(dtypes.to_numpy(dtype)))

    def reference(self, x: Array) -> Array:
        result = np.full(self.infer(type_of(x)).concrete_shape, self._fill(x.dtype.name), x.dtype)
        result[tuple(slice(None, None, step) for step in self.strides)] = x
        return result

    def with_layout(self, move: "Relayout") -> Self:
        return self.replace(strides=move.arranged(self.strides, 1))

    def gradient(self, x: Expr, *, out: Expr, grad: Expr) -> Gradients:
        for axis, (size, step) in enumerate(zip(x.tensor_type.shape, self.strides, strict=True)):
            grad = grad if step == 1 else Take(axis)(grad, build("baton.iota", size) * step)
        return [grad]

"""Padding and resizing by amounts that are known only at run time."""

from typing import Any, ClassVar

import numpy as np

from baton.base import dtypes
from baton.base.dims import ANY, Shape
from baton.base.errors import OpError
from baton.ir import Expr, Fusion, TensorType, const, operator
from baton.ops.base import NUMBERS, AnyLayout, Operator, common_dtype, require_rank, require_shape
from baton.ops.binary import Maximum
from baton.ops.dynamic import Dynamic, Measure, entry, known, shaped, size_of
from baton.ops.padding import Pad
from baton.ops.resampling import image_axes
from baton.ops.resize import RESIZES, Resize, Resize2D, Resizing, Scaling, Upsampling, Upsampling3D
from baton.ops.shape import reshape
from baton.ops.slicing import concatenate


@operator("baton.pad_measured", Fusion.INJECTIVE)
class PadMeasured(Operator):
    """`nn.pad` by the sizes that `measured` carries: what each side gains, and then what each side loses."""

    pad_mode: str = "constant"

    def _pad(self, data: TensorType, measured: TensorType) -> Pad:
        require_rank("measured", measured, 1 + 4 * data.rank, exactly=True)
        sizes = measured.shape[1:]
        widths = [gain - loss for gain, loss in zip(sizes, sizes[2 * data.rank :], strict=False)]
        return Pad(tuple(zip(widths[::2], widths[1::2], strict=True)), self.pad_mode)

    def infer(self, data: TensorType, pad_value: TensorType, measured: TensorType) -> TensorType:
        return self._pad(data, measured).infer(data, pad_value)

    def expand(self, data: Expr, pad_value: Expr, measured: Expr) -> Expr:
        return self._pad(data.tensor_type, measured.tensor_type)(data, pad_value)


@operator("dyn.nn.pad", Fusion.INJECTIVE)
class DynamicPad(Dynamic):
    pad_mode: str = "constant"

    def infer(self, data: TensorType, pad_width: TensorType, pad_value: TensorType) -> TensorType:
        require_shape("pad_width", pad_width, (data.rank, 2))
        common_dtype(pad_width, accepted=NUMBERS)
        return Pad(((ANY, ANY),) * data.rank, self.pad_mode).infer(data, pad_value)

    def expand(self, data: Expr, pad_width: Expr, pad_value: Expr) -> Expr:
        widths = reshape(pad_width.astype("int64"), [2 * data.tensor_type.rank])
        sizes = Maximum()(concatenate([widths, -widths], 0), const(0, "int64"))
        return PadMeasured(self.pad_mode)(data, pad_value, Measure()(sizes))

    def fixed(self, data: Expr, pad_width: Expr, pad_value: Expr) -> Expr | None:
        widths = known(pad_width)
        return None if widths is None else Pad(widths, self.pad_mode)(data, pad_value)


@operator("baton.resize_like")
class ResizeLike(Resizing):
    """A resize to the shape of `like`, which has just the spatial axes."""

    def _resize(self, like: TensorType) -> Resize:
        if like.rank not in RESIZES:
            raise OpError(f"like has {like.rank} axes, and needs from 1 to 3")
        return RESIZES[like.rank].adopt(vars(self) | {"size": like.shape})

    def infer(self, data: TensorType, like: TensorType, roi: TensorType) -> TensorType:
        require_shape("roi", roi, [2 * like.rank])
        return self._resize(like).infer(data)

    def expand(self, data: Expr, like: Expr, roi: Expr) -> Expr:
        box = [entry(roi, i).astype("float64") for i in range(2 * like.tensor_type.rank)]
        return self._resize(like.tensor_type).within(data, box)


def resize_to(resize: Resizing, data: Expr, like: Expr, roi: Expr) -> Expr:
    return ResizeLike.adopt(vars(resize) | {"size": None, "roi": None})(data, like, roi)


@operator("dyn.image.resize2d")
class DynamicResize2D(Resizing, Dynamic, AnyLayout):
    def infer(self, data: TensorType, size: TensorType, roi: TensorType) -> TensorType:
        require_shape("size", size, [2])
        require_shape("roi", roi, [4])
        return self._static((ANY, ANY), None).infer(data)

    def _static(self, size: Shape, roi: Any) -> Resize2D:
        return Resize2D.adopt(vars(self) | {"size": size, "roi": roi})

    def expand(self, data: Expr, size: Expr, roi: Expr) -> Expr:
        return resize_to(self, data, shaped(reshape(size, [2])), roi)

    def fixed(self, data: Expr, size: Expr, roi: Expr) -> Expr | None:
        sizes, box = known(size), known(roi)
        return None if sizes is None or box is None else self._static(sizes, box)(data)


class DynamicScaling(Dynamic, AnyLayout):
    fusion = Fusion.INJECTIVE
    static: ClassVar[type[Scaling]]

    def _resize(self, rank: int) -> Resize:
        return self.static(*[1] * rank, **vars(self)).resize((ANY,) * rank)

    def _infer(self, data: TensorType, *scales: TensorType) -> TensorType:
        for scale in scales:
            require_shape("a scale", scale, (1,) * scale.rank)
            common_dtype(scale, accepted=dtypes.FLOATS + dtypes.INTEGERS)
        return self._resize(len(scales)).infer(data)

    def expand(self, data: Expr, *scales: Expr) -> Expr:
        rank = len(scales)
        pairs = zip(image_axes(data.tensor_type, self["layout"], rank), scales, strict=True)
        sizes = [size_of(data, axis).astype("float64") * scale.astype("float64") + 0.5 for axis, scale in pairs]
        return resize_to(self._resize(rank), data, shaped(sizes), const(np.zeros(2 * rank)))

    def fixed(self, data: Expr, *scales: Expr) -> Expr | None:
        values = list(map(known, scales))
        return None if None in values else self.static(*(np.asarray(x).item() for x in values), **vars(self))(data)


@operator("dyn.nn.upsampling")
class DynamicUpsampling(DynamicScaling):
    static = Upsampling
    layout: str = "NCHW"
    method: str = "nearest_neighbor"
    align_corners: bool = False

    def infer(self, data: TensorType, scale_h: TensorType, scale_w: TensorType) -> TensorType:
        return self._infer(data, scale_h, scale_w)


@operator("dyn.nn.upsampling3d")
class DynamicUpsampling3D(DynamicScaling):
    static = Upsampling3D
    layout: str = "NCDHW"
    method: str = "nearest_neighbor"
    coordinate_transformation_mode: str = "half_pixel"

    def infer(self, data: TensorType, scale_d: TensorType, scale_h: TensorType, scale_w: TensorType) -> TensorType:
        return self._infer(data, scale_d, scale_h, scale_w)

"""Moving blocks of pixels into the channels or the batch, and back."""

import math
from collections.abc import Sequence
from typing import Any

from baton.base import dims
from baton.base.dims import Shape, Size
from baton.base.errors import OpError
from baton.ir import Expr, Fusion, TensorType, const, operator
from baton.ops.base import Operator, as_tuple, inverse, require_choice, require_rank
from baton.ops.layouts import convert, convert_shape
from baton.ops.padding import Pad
from baton.ops.shape import reshape, transpose


def _divided(what: str, size: Size, block: int) -> Size:
    if block < 1 or not dims.same(size % block, 0):
        raise OpError(f"{what} is {size}, which does not divide into blocks of {block}")
    return size // block


@operator("nn.depth_to_space", Fusion.INJECTIVE)
class DepthToSpace(Operator):
    """Each pixel's channels become a square of pixels. They are laid out [y, x, C] ("DCR") or [C, y, x] ("CDR")."""

    block_size: int
    layout: str = "NCHW"
    mode: str = "DCR"

    def _shape(self, data: TensorType) -> Shape:
        (batch, height, width, depth), block = convert_shape(data.shape, self.layout, "NHWC"), self.block_size
        return batch, height * block, width * block, _divided("the number of channels", depth, block * abs(block))

    def infer(self, data: TensorType) -> TensorType:
        require_choice("mode", self.mode, ["DCR", "CDR", "CRD"])  # The last is ONNX's name for the second.
        return TensorType(convert_shape(self._shape(data), "NHWC", self.layout), data.dtype)

    def expand(self, data: Expr) -> Expr:
        x, shape, block = convert(data, self.layout, "NHWC"), self._shape(data.tensor_type), self.block_size
        pixels = x.tensor_type.shape[:3]
        if self.mode == "DCR":
            x = transpose(reshape(x, (*pixels, block, block, shape[3])), (0, 1, 3, 2, 4, 5))
        else:
            x = transpose(reshape(x, (*pixels, shape[3], block, block)), (0, 1, 4, 2, 5, 3))
        return convert(reshape(x, shape), "NHWC", self.layout)


@operator("nn.space_to_depth", Fusion.INJECTIVE)
class SpaceToDepth(Operator):
    """The inverse of `depth_to_space` in the mode "DCR"."""

    block_size: int
    layout: str = "NCHW"

    def _shape(self, data: TensorType) -> Shape:
        (batch, height, width, depth), block = convert_shape(data.shape, self.layout, "NHWC"), self.block_size
        return batch, _divided("the height", height, block), _divided("the width", width, block), depth * block * block

    def infer(self, data: TensorType) -> TensorType:
        return TensorType(convert_shape(self._shape(data), "NHWC", self.layout), data.dtype)

    def expand(self, data: Expr) -> Expr:
        x, block = convert(data, self.layout, "NHWC"), self.block_size
        batch, height, width, _ = shape = self._shape(data.tensor_type)
        x = reshape(x, (batch, height, block, width, block, x.tensor_type.shape[3]))
        return convert(reshape(transpose(x, (0, 1, 3, 2, 4, 5)), shape), "NHWC", self.layout)


class Batching(Operator):
    """Between [batch, *spatial, ...] and a batch that has a smaller image for each place in a block."""

    fusion = Fusion.INJECTIVE
    block_shape: tuple[int, ...] = (1, 1)

    def normalize(self) -> dict[str, Any]:
        return {"block_shape": as_tuple(self.block_shape)}

    def _pad(self, data: TensorType, name: str, sign: int) -> Pad:
        """Padding of the spatial axes by the pairs in the attribute `name`, times `sign`."""
        pairs, count = self[name], len(self.block_shape)
        require_rank("data", data, 1 + count)
        if len(pairs) != count or not all(len(pair) == 2 and all(dims.at_least(n, 0) for n in pair) for pair in pairs):
            raise OpError(f"{name} needs two amounts that are not negative for each of the {count} axes of block_shape")
        if min(self.block_shape, default=1) < 1:
            raise OpError(f"block_shape is {list(self.block_shape)}, and must be positive")
        return Pad(((0, 0), *((sign * a, sign * b) for a, b in pairs), *[(0, 0)] * (data.rank - 1 - count)))

    def _gathering(self, rank: int) -> tuple[int, ...]:
        """The transpose from [batch, n1, block1, n2, block2, ...] to [block1, block2, batch, n1, n2, ...]."""
        stop = 1 + 2 * len(self.block_shape)
        return (*range(2, stop, 2), 0, *range(1, stop, 2), *range(stop, rank))

    def _pairs(self, shape: Sequence[Size]) -> list[tuple[Size, int]]:
        return list(zip(shape[1:], self.block_shape, strict=False))

    def _rest(self, shape: Shape) -> Shape:
        return shape[1 + len(self.block_shape) :]


@operator("nn.space_to_batch_nd")
class SpaceToBatch(Batching):
    paddings: tuple[tuple[Size, Size], ...] = ()
    pad_value: float = 0.0

    def infer(self, data: TensorType) -> TensorType:
        padded = self._pad(data, "paddings", 1).infer(data, TensorType(())).shape
        counts = [_divided("the size of a padded axis", *pair) for pair in self._pairs(padded)]
        return TensorType((padded[0] * dims.product(self.block_shape), *counts, *self._rest(padded)), data.dtype)

    def expand(self, data: Expr) -> Expr:
        type_ = data.tensor_type
        shape, pad = self.infer(type_).shape, self._pad(type_, "paddings", 1)
        x = reshape(
            pad(data, const(self.pad_value, type_.dtype)),
            (type_.shape[0], *(size for pair in self._pairs(shape) for size in pair), *self._rest(shape)),
        )
        return reshape(transpose(x, self._gathering(x.tensor_type.rank)), shape)


@operator("nn.batch_to_space_nd")
class BatchToSpace(Batching):
    crops: tuple[tuple[Size, Size], ...] = ()

    def _whole(self, shape: Shape) -> Shape:
        batch = _divided("the batch size", shape[0], math.prod(self.block_shape))
        return (batch, *(count * block for count, block in self._pairs(shape)), *self._rest(shape))

    def infer(self, data: TensorType) -> TensorType:
        return self._pad(data, "crops", -1).infer(TensorType(self._whole(data.shape), data.dtype), TensorType(()))

    def expand(self, data: Expr) -> Expr:
        type_, whole = data.tensor_type, self._whole(data.tensor_type.shape)
        x = reshape(data, (*self.block_shape, whole[0], *type_.shape[1:]))
        x = reshape(transpose(x, inverse(self._gathering(x.tensor_type.rank))), whole)
        return self._pad(type_, "crops", -1)(x, const(0, type_.dtype))

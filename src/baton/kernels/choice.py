"""Choosing an algorithm for each matrix product and convolution, by a formula, and laying out its weights to suit."""

from itertools import product
from typing import Any

from baton import dims, dtypes
from baton.dims import Size
from baton.ir import Call, Constant, Expr, const
from baton.kernels.sliding import WIDEST_WINDOW
from baton.kernels.tile import Tile, estimate
from baton.ops.convolution import Conv2D, Convolution
from baton.ops.matmul import BatchMatmul, matmul
from baton.ops.packed import DepthwiseConv, DirectConv, PackedMatmul, PackPanels
from baton.ops.shape import Repeat, reshape, transpose
from baton.ops.winograd import POINTS, WinogradConv
from baton.target import Target

_BYTES_PER_CYCLE = 4  # What one of several busy cores gets from memory.
_TRANSFORM_CYCLES = 3  # To transform one vector of one plane, in or out.


def prepare(call: Call, target: Target, exact: bool) -> Expr:
    """A plain matrix product or channels-last convolution as an operator that has a template."""
    data, weight = call.args
    result = call.tensor_type
    if isinstance(call.attrs, BatchMatmul):
        rows = dims.product(result.shape[:-1]) if weight.tensor_type.rank == 2 else result.shape[-2]
        tile = Tile.choose(target, result.dtype, rows, result.shape[-1])
        return PackedMatmul(result.shape[-1], call.attrs.out_dtype)(data, PackPanels(tile.width)(weight))
    return _convolution(call.attrs, data, weight, target, exact)


def _convolution(attrs: Convolution, data: Expr, weight: Expr, target: Target, exact: bool) -> Expr:
    result = attrs.infer(data.tensor_type, weight.tensor_type)
    *size, inputs, outputs = weight.tensor_type.shape
    if attrs.rank == 1:  # A signal is an image of one row.
        flat: dict[str, Any] = _fields(attrs, (1, *size), outputs) | {
            "strides": (1, *attrs.strides),
            "dilation": (1, *attrs.dilation),
            "padding": (0, attrs.padding[0], 0, attrs.padding[1]),
        }
        images, *rest = data.tensor_type.shape
        image = Conv2D(data_layout="NHWC", kernel_layout="HWIO", **flat)
        rows = reshape(data, (images, 1, *rest)), reshape(weight, (1, *weight.tensor_type.shape))
        return reshape(_convolution(image, *rows, target, exact), result.shape)
    fields, groups, pixels = _fields(attrs, tuple(size), outputs), attrs.groups, dims.product(result.shape[:-1])
    if (
        attrs.rank == 2
        and inputs == 1
        and groups > 1
        and isinstance(outputs, int)
        and estimate(size[1]) <= WIDEST_WINDOW
    ):
        copies = Repeat(outputs // groups, -1)(data) if outputs != groups else data
        return DepthwiseConv(**fields).replace(groups=outputs)(copies, weight)
    depth = dims.product(size) * inputs
    tile = Tile.choose(target, result.dtype, pixels, outputs // groups)
    plain = attrs.rank == 2 and groups == 1 and {*attrs.strides, *attrs.dilation} == {1}
    if plain and not exact and isinstance(weight, Constant) and {data.tensor_type.dtype, result.dtype} == {"float32"}:
        best, cycles = None, _cycles(tile, pixels, depth, outputs)
        for shape in product(*map(_winograd_tiles, weight.value.shape[:2])):
            candidate = WinogradConv(**fields, tile=shape)
            planes = dims.product(candidate.patch)
            patches = result.shape[0] * dims.product(map(dims.ceildiv, result.shape[1:3], shape))
            panel = Tile.choose(target, result.dtype, patches, outputs)
            vectors = planes * patches * (dims.ceildiv(inputs, tile.lanes) + dims.ceildiv(outputs, tile.lanes))
            cost = _cycles(panel, patches, planes * inputs, outputs) + _TRANSFORM_CYCLES * estimate(vectors)
            if cost < cycles:
                best, cycles = (candidate, panel), cost
        if best:
            conv, panel = best
            filters = reshape(weight, (dims.product(size), inputs * outputs))
            transformed = matmul(const(conv.weight_matrix, "float64"), filters, "float64").astype(result.dtype)
            return conv(
                data, PackPanels(panel.width)(reshape(transformed, (dims.product(conv.patch) * inputs, outputs)))
            )
    by_group = transpose(reshape(weight, (depth, groups, outputs // groups)), (1, 0, 2))
    return DirectConv(**fields)(data, PackPanels(tile.width)(by_group))


def _fields(attrs: Convolution, size: dims.Shape, outputs: Size) -> dict[str, Any]:
    kept = {name: attrs[name] for name in ("strides", "dilation", "padding", "groups", "out_dtype")}
    return kept | {"kernel_size": size, "channels": outputs}


def _winograd_tiles(taps: int) -> list[int]:
    return [1] if taps == 1 else [points - taps + 1 for points in POINTS if points > taps]


def _cycles(tile: Tile, rows: Size, depth: Size, columns: Size) -> float:
    """Arithmetic and the fetching of weights overlap, but not perfectly."""
    computing = tile.cycles(estimate(rows), estimate(columns)) * estimate(depth)
    fetching = estimate(depth * columns) * dtypes.itemsize(tile.dtype) / _BYTES_PER_CYCLE
    return max(computing, fetching) + min(computing, fetching) / 4

"""The int8 form of each kind of layer."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from baton.base.dtypes import Array
from baton.ir import Call, Constant, Expr, const
from baton.ops.activation import Clip, Relu
from baton.ops.binary import RightShift
from baton.ops.convolution import BiasAdd
from baton.ops.matmul import Matmul
from baton.ops.qnn.conversion import Dequantize
from baton.ops.shape import transpose
from baton.runtime.backends import Arithmetic
from baton.transforms.offload.calibration import Statistics
from baton.transforms.quantization.activations import BinaryGrid, Grid, RowScales, fixed_grid, row_scales
from baton.transforms.quantization.layers import FloatLayer, Product, Users, by_matrix
from baton.transforms.quantization.observing import Moments
from baton.transforms.quantization.weights import LIMIT, Rounded, round_rows, round_weight

_LONGEST_SHIFT = 30
_MIDDLE = 128


class Tensors(Protocol):
    """Makes each form of a tensor once, however many layers read it."""

    def steps(self, data: Expr, grid: Grid) -> Expr: ...

    def floats(self, steps: Expr, grid: Grid) -> Expr: ...

    def normalized(self, data: Expr, scales: RowScales) -> tuple[Expr, Expr]: ...


@dataclass(frozen=True, eq=False)
class Recipe:
    layer: FloatLayer
    result: Expr  # The node that it replaces.

    def build(self, data: Expr, tensors: Tensors) -> Expr:
        """The result as float32. `data` stands for the layer's own."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Table(Recipe):
    steps: Constant
    scales: Constant

    def build(self, data: Expr, tensors: Tensors) -> Expr:
        take = self.layer.call.attrs
        rows: Expr = take(self.steps, data).astype("float32") * take(self.scales, data)
        return rows


@dataclass(frozen=True, eq=False)
class Dequantized(Recipe):
    """The float operator on dequantized operands. The compiler makes an integer product of that, as ONNX engines do."""

    product: Product
    coding: Grid | RowScales
    rounded: Rounded

    @property
    def is_wide(self) -> bool:
        return bool(self.rounded.steps.dtype == np.int16)

    def build(self, data: Expr, tensors: Tensors) -> Expr:
        peaks = None
        if isinstance(grid := self.coding, RowScales):
            (data, peaks), grid = tensors.normalized(data, grid), grid.grid
        sums = self.sums(tensors.floats(tensors.steps(data, grid), grid))
        return BiasAdd(self.product.axis)(sums if peaks is None else sums * peaks, const(self.rounded.bias))

    def sums(self, data: Expr) -> Expr:
        product, (steps, scales, _) = self.product, self.rounded
        weight = Dequantize(axis=product.weight_axis)(Constant(product.stored(steps)), const(scales), const(0))
        sums: Expr = self.layer.call.attrs.replace(out_dtype="")(data, weight)
        return sums


@dataclass(frozen=True, eq=False)
class TiedProduct(Dequantized):
    """Its matrix is also a table. So that both read the same bytes in an ONNX file, it is as that has it."""

    @cached_property
    def codes(self) -> Constant:
        """Unsigned, and [inputs, outputs]."""
        return Constant(np.ascontiguousarray(self.rounded.steps[0]).view(np.uint8) ^ np.uint8(_MIDDLE))

    def sums(self, data: Expr) -> Expr:
        weight = Dequantize(axis=1)(self.codes, const(self.rounded.scales), const(_MIDDLE))
        return self.layer.with_own_rank(Matmul()(data, weight))


@dataclass(frozen=True, eq=False)
class TiedTable(Recipe):
    """It takes out what the product folded into their matrix."""

    twin: TiedProduct
    factors: Array  # Of the smoothing.

    def build(self, data: Expr, tensors: Tensors) -> Expr:
        take, scales = self.layer.call.attrs, self.twin.rounded.scales / self.twin.product.factor
        columns = take.replace(axis=1)(self.twin.codes, data)
        steps = transpose(columns, (*range(1, columns.tensor_type.rank), 0)).astype("float32") - float(_MIDDLE)
        rows: Expr = steps * take(const(scales[:, None], "float32"), data) * const(self.factors)
        return rows


@dataclass(frozen=True, eq=False)
class Shifted(Recipe):
    """Integer operators alone: the product, then add, right_shift, clip and cast."""

    product: Product
    grid: Grid
    rounded: Rounded
    result_grid: Grid

    def build(self, data: Expr, tensors: Tensors) -> Expr:
        product, (steps, scales, bias) = self.product, self.rounded
        units = scales.astype(np.float64) * self.grid.scale
        shifts = np.clip(np.rint(np.log2(self.result_grid.scale / units)), 0, _LONGEST_SHIFT).astype(np.int32)
        offsets = np.clip(np.rint(bias / units) + 2**shifts // 2, -(2**31), 2**31 - 1)  # Half a step, to round.
        integer_product = self.layer.call.attrs.replace(out_dtype="int32")
        sums: Expr = integer_product(tensors.steps(data, self.grid), Constant(product.stored(steps)))
        shape = (-1, *[1] * (sums.tensor_type.rank - 1 - product.axis))
        sums = sums + const(offsets.reshape(shape), "int32")
        sums = RightShift()(sums, const(shifts.reshape(shape) if shifts.ndim else shifts))
        lowest = -LIMIT if self.result is product.result else 0
        return tensors.floats(Clip(lowest, LIMIT)(sums).astype("int8"), self.result_grid)


def rectified(product: Product, users: Users) -> Expr:
    """The ReLU after the product, which a clip can stand for, or else its own result."""
    match users[product.result]:
        case [Call(attrs=Relu()) as relu]:
            return relu
    return product.result


def with_tables(tables: Sequence[FloatLayer], recipes: Iterable[Recipe]) -> list[Recipe]:
    """The products' recipes, after one for each table. A table that is tied to a product reads its weight."""
    products, twins, own = {recipe.layer: recipe for recipe in recipes}, {}, dict[FloatLayer, Recipe]()
    for layer, recipe in products.items():
        match recipe:
            case Dequantized(coding=RowScales(factors)) if recipe.rounded.scales.ndim and recipe.product.factor.all():
                twins[layer] = TiedProduct(**vars(recipe)), factors
    for first, *others in by_matrix([*twins, *tables]):
        if first.is_table:
            steps, scales = map(Constant, round_rows(first.matrix))
            own |= {layer: Table(layer, layer.call, steps, scales) for layer in (first, *others)}
        elif tied := [layer for layer in others if layer.is_table]:
            products[first] = twins[first][0]
            own |= {layer: TiedTable(layer, layer.call, *twins[first]) for layer in tied}
    return [*map(own.__getitem__, tables), *products.values()]


def product_recipes(
    products: Sequence[Product],
    arithmetics: Mapping[FloatLayer, Arithmetic],
    statistics: Mapping[Expr, Statistics],
    moments: Mapping[FloatLayer, Moments],
    users: Users,
    grids: Mapping[Expr, Grid] | None = None,
) -> Iterator[Recipe]:
    """The layers that read one tensor share one quantized form of it, which `grids` may give."""
    readers = defaultdict[tuple[Expr, Arithmetic, bool], list[Product]](list)
    for product in products:
        readers[product.layer.data, arithmetics[product.layer], product.is_convolution].append(product)
    for (data, arithmetic, _), group in readers.items():
        first = moments[group[0].layer]
        coding: Grid | RowScales
        if has_row_scales(group[0], arithmetic):
            coding = row_scales(first, np.hstack([each.weight[0] for each in group]), arithmetic)
            factors, step = coding.factors[None], math.inf  # The bias is added as a float.
        else:
            coding = (grids or {}).get(data) or fixed_grid(statistics[data], first.peaks, arithmetic)
            factors, step = np.ones((), np.float32), coding.scale
        for product in group:
            own = moments[product.layer]
            spread = np.broadcast_to(factors, own.sums.shape)
            rounded = round_weight(product.weight, product.bias, own, spread, step, arithmetic)
            if not isinstance(coding, BinaryGrid):
                yield Dequantized(product.layer, product.result, product, coding, rounded)
                continue
            result = rectified(product, users)
            scale = max(fixed_grid(statistics[result], (), arithmetic).scale, step * float(rounded.scales.max()))
            yield Shifted(product.layer, result, product, coding, rounded, BinaryGrid(scale, 0, "int8"))


def has_row_scales(product: Product, arithmetic: Arithmetic) -> bool:
    return arithmetic.row_scales and not arithmetic.shifts and not product.is_convolution

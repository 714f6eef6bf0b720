"""Finding what an integer back end would take of a function, by offering it a copy with made-up scales."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from baton import ir
from baton.base import dtypes
from baton.compiler.passes.integers.rules import RULES
from baton.ir import Call, Expr, Function, is_operator_call
from baton.ops.activation import Clip, Relu
from baton.ops.elementwise import Elementwise
from baton.transforms.offload.partitioning.handoff import Handoff
from baton.transforms.offload.partitioning.support import Candidate, Withheld
from baton.transforms.offload.partitioning.verdicts import Verdict
from baton.transforms.quantization.activations import BinaryGrid, Grid, RowScales
from baton.transforms.quantization.building import Stored, twins
from baton.transforms.quantization.layers import FloatLayer, Product, Users, is_heavy
from baton.transforms.quantization.placement import grid_sources
from baton.transforms.quantization.recipes import Dequantized, Recipe, Shifted, has_row_scales, rectified
from baton.transforms.quantization.weights import Rounded

_DATA_SCALE, _WEIGHT_SCALE = 2.0**-6, 2.0**-10


class Reach:
    """With data of one `dtype`, the back end takes the `products` that have no `objections`, and the other `calls`.

    Some of those it takes only together with a layer, in a pattern: `partners` gives the layers.
    """

    def __init__(
        self,
        function: Function,
        products: Sequence[Product],
        candidate: Candidate,
        withheld: Withheld,
        users: Users,
        dtype: str,
    ) -> None:
        self._arithmetic, self._dtype, self._users = candidate.arithmetic, dtype, users
        fixed = [product for product in products if not has_row_scales(product, candidate.arithmetic)]
        light = [node for node in ir.post_order(function.body) if isinstance(node, Call) and _is_light(node, withheld)]
        offered = {*light, *(product.layer.call for product in fixed)}
        sources = (
            grid_sources(function.body, fixed, offered.__contains__, late=False) if candidate.gets_integers else {}
        )
        grids = {source: self._grid(source, number) for number, source in enumerate(dict.fromkeys(sources.values()))}
        recipes = [self._recipe(each, grids.get(sources.get(each.layer.data, each.layer.data))) for each in products]
        body, new = twins(function, users, [*recipes, *(Stored(node, grids[x]) for node, x in sources.items())])
        layers = {_product_in(new[recipe.result]): recipe.layer for recipe in recipes}

        self.calls: set[Expr] = set()
        self.partners: dict[Expr, list[FloatLayer]] = {}
        if not candidate.gets_integers:
            objection = Verdict(body, candidate).objection
            self.objections = {layer: reason for call, layer in layers.items() if (reason := objection(call))}
            return
        handoff = Handoff(body, candidate, lambda call: None)
        self.objections = {layer: handoff.reasons[call] for call, layer in layers.items() if call not in handoff.taken}
        old: dict[Expr, Expr] = {new[call]: call for call in light}
        self.calls = {old[call] for call in handoff.converted if call in old}
        for group in handoff.groups:
            if members := [layer for call, layer in layers.items() if call in group]:
                self.partners.update((old[call], members) for call in group if call in old)

    def _grid(self, node: Expr, number: int) -> Grid:
        """No two are the same. As with real ones, saturation does the work of a ReLU where the zero point is free."""
        zero_point = 0
        if self._dtype != "int16" and not self._arithmetic.symmetric:
            is_rectified = isinstance(node, Call) and isinstance(node.attrs, Relu | Clip)
            zero_point = int(dtypes.lowest(self._dtype)) + (0 if is_rectified else 100)
        return Grid(_DATA_SCALE * (1 + 1 / (number + 3)), zero_point, self._dtype)

    def _recipe(self, product: Product, grid: Grid | None) -> Recipe:
        scales = np.full(len(product.bias) if self._arithmetic.per_channel else (), _WEIGHT_SCALE, np.float32)
        steps = np.zeros(product.weight_shape, "int16" if self._dtype == "int16" else "int8")
        rounded = Rounded(steps, scales, np.full(len(product.bias), _DATA_SCALE))
        if self._arithmetic.shifts:
            binary = BinaryGrid(_DATA_SCALE, 0, "int8")
            return Shifted(product.layer, rectified(product, self._users), product, binary, rounded, binary)
        coding: Grid | RowScales = grid or self._grid(product.layer.data, 0)
        if has_row_scales(product, self._arithmetic):
            coding = RowScales(np.ones(1, np.float32), replace(self._grid(product.layer.data, 0), scale=_DATA_SCALE), 1)
        return Dequantized(product.layer, product.result, product, coding, rounded)


def _is_light(call: Call, withheld: Withheld) -> bool:
    """Whether it has an integer form that needs no weight."""
    if not is_operator_call(call) or is_heavy(call) or withheld.reason(call):
        return False
    return call.attrs.op.name in RULES or isinstance(call.attrs, Elementwise)


def _product_in(result: Expr) -> Call:
    while not (isinstance(result, Call) and is_heavy(result)):
        result = result.children[0]
    return result

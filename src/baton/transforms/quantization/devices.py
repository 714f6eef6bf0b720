"""Quantizing for a device that gets integers: its layers' results are rounded too, and so is what lies between them.

An operator without a weight, such as an addition or a pool, follows its operands: it runs in integers if they come
from the device, and in int16 if one of them is that or a layer reads its result as that.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from baton import ir
from baton.compiler.passes.bindings import is_subgraph
from baton.compiler.passes.fold_constants import fold_program
from baton.compiler.passes.integers.conversion import is_float
from baton.compiler.passes.matching import is_call
from baton.compiler.passes.widen_halves import widen_halves
from baton.ir import Call, Constant, Expr, Function, IRModule, TupleGetItem, is_operator_call
from baton.ops.activation import Clip, Relu
from baton.runtime.backends import Backend
from baton.transforms.offload.partitioning.dataflow import host_functions
from baton.transforms.offload.partitioning.linear import with_linear_layers
from baton.transforms.offload.partitioning.support import Candidate, Withheld
from baton.transforms.quantization.activations import Grid, fixed_grid, wide_grid
from baton.transforms.quantization.building import TAILS, Knob, Stored
from baton.transforms.quantization.layers import FloatLayer, Product, Users
from baton.transforms.quantization.partitioned import integer_backend, with_open_composites
from baton.transforms.quantization.placement import grid_sources
from baton.transforms.quantization.reach import Reach
from baton.transforms.quantization.recipes import Dequantized, Recipe, has_row_scales
from baton.transforms.quantization.sampling import Observations
from baton.transforms.quantization.selection import Selection
from baton.transforms.quantization.weights import round_wide

_FLOAT, _NARROW, _WIDE = 0, 1, 2
_MOST_GAIN = 1.25  # Of a grid that no layer reads, whose gain is not searched for.


class Device:
    """One back end's share of one function. It leaves out the layers that have `objections`."""

    def __init__(
        self, function: Function, layers: Sequence[FloatLayer], candidate: Candidate, withheld: Withheld, users: Users
    ) -> None:
        self._arithmetic = candidate.arithmetic
        products = [Product(layer, users) for layer in layers]
        narrow, *wide = self._reaches = [
            Reach(function, products, candidate, withheld, users, dtype) for dtype in candidate.arithmetic.data_types
        ]
        self.objections = narrow.objections
        products = [each for each in products if each.layer not in self.objections]
        products = [each for each in products if candidate.gets_integers and not has_row_scales(each, self._arithmetic)]
        self._results = {product.layer: product.result for product in products}
        self._widenable = {layer for reach in wide for layer in self._results if layer not in reach.objections}

        self._sources: Mapping[Expr, Expr] = {}
        self._followers = [node for node in ir.post_order(function.body) if node in narrow.calls or _is_item(node)]
        levels = self._levels(dict.fromkeys(self._results, _NARROW))
        self._followers = [node for node in self._followers if levels[node] and node not in self._results.values()]
        calls = {*self._followers, *(layer.call for layer in self._results)}
        self._sources = grid_sources(function.body, products, calls.__contains__, late=False)
        self.rounded = list(dict.fromkeys(self._sources.values()))  # The tensors whose ranges `fit` needs.
        self.tails: Collection[Expr] = self._find_tails(narrow)
        self._stored: dict[tuple[Expr, Expr | None, int], Stored] = {}
        self._wide_grids: dict[Expr, Grid] = {}
        self.stored: Sequence[Stored] = ()
        self.wider: Mapping[Recipe, Recipe] = {}

    def _find_tails(self, reach: Reach) -> set[Expr]:
        """The followers that lead to no layer, and are not part of one."""
        tails, needed = set[Expr](), {layer.data for layer in self._results}
        for node in reversed(self._followers):
            is_activation = is_call(node, Relu | Clip) and node.children[0] in self._results.values()
            if node in needed or node in reach.partners or is_activation:
                needed.update(_operands(node))
            else:
                tails.add(node)
        return tails

    def fit(self, seen: Observations) -> dict[Expr, Grid]:
        """Chooses the grids. Gives the 8-bit one of each tensor."""
        read = {self._sources[layer.data] for layer in self._results}
        narrow = {node: self._grid(node, seen, node in read) for node in self.rounded}
        self._wide_grids = {node: wide_grid(seen.statistics[node]) for node in self.rounded if self._widenable}
        made = {*self._followers, *self._results.values()}
        for level, grids in ((_NARROW, narrow), (_WIDE, self._wide_grids)):
            for node, source in self._sources.items() if grids else ():
                if node in made:
                    self._stored[node, None, level] = Stored(node, grids[source])
            for call in self._followers if grids else ():
                for operand in filter(self._sources.__contains__, _operands(call)):
                    is_inherited = self._sources.get(call) is self._sources[operand]
                    if call in self._reaches[0].partners or (level == _WIDE and not is_inherited):
                        self._stored[operand, call, level] = Stored(operand, grids[self._sources[operand]], call)
        self.stored = list(self._stored.values())
        return {node: narrow[source] for node, source in self._sources.items()}

    def _grid(self, node: Expr, seen: Observations, is_read: bool) -> Grid:
        if not seen.peaks[node]:
            return fixed_grid(seen.statistics[node], [0], self._arithmetic)
        grid = fixed_grid(seen.statistics[node], seen.peaks[node], self._arithmetic, "mse" if is_read else "minmax")
        return grid if is_read else replace(grid, scale=grid.scale * min(grid.most_gain, _MOST_GAIN), most_gain=1)

    def widen(self, recipes: Sequence[Recipe], seen: Observations) -> None:
        """Finds the int16 recipe of each layer that can have one."""
        self.wider = wider = dict[Recipe, Recipe]()
        for recipe in recipes:
            if isinstance(recipe, Dequantized) and recipe.layer in self._widenable:
                grid, product = self._wide_grids[self._sources[recipe.layer.data]], recipe.product
                moments = seen.moments[recipe.layer]
                if rounded := round_wide(product.weight, product.bias, moments, grid.scale, self._arithmetic):
                    wider[recipe] = replace(recipe, coding=grid, rounded=rounded)

    def following(self, knobs: Collection[Knob]) -> Iterator[Stored]:
        """Where tensors are rounded, if the recipes among the `knobs` are on."""
        recipes = [knob for knob in knobs if isinstance(knob, Dequantized) and knob.layer in self._results]
        levels = self._levels(
            {each.layer: _WIDE if each.is_wide else _NARROW for each in recipes}, () if TAILS in knobs else self.tails
        )
        for (node, reader, level), stored in self._stored.items():
            if levels.get(reader or node) == level and not (reader and levels.get(node) == level):
                yield stored

    def _levels(self, layers: Mapping[FloatLayer, int], left_out: Collection[Expr] = ()) -> dict[Expr, int]:
        """How the device holds the result of each of the `layers`, and of each follower."""
        wanted = {self._sources[layer.data] for layer, level in layers.items() if level == _WIDE}

        def held(node: Expr, level: int) -> int:
            return _WIDE if level and self._sources.get(node) in wanted else level

        levels = {self._results[layer]: held(self._results[layer], level) for layer, level in layers.items()}
        for node in (node for node in self._followers if node not in left_out):
            operands = [levels.get(operand, _FLOAT) for operand in _operands(node)]
            partners = [layers.get(layer, _FLOAT) for layer in self._reaches[0].partners.get(node, ())]
            level = held(node, max(operands + partners) if min(partners or operands, default=_FLOAT) else _FLOAT)
            is_taken = level != _WIDE or _is_item(node) or node in self._reaches[-1].calls
            levels.setdefault(node, level if is_taken else _FLOAT)
        return levels


def for_device(module: IRModule, backend: str | Backend | None, keep_float: Iterable[str]) -> IRModule:
    """A prepared module in the terms in which partitioning will offer it."""
    module = with_open_composites(module)
    if backend is not None:
        candidate = Candidate(backend)
        withheld = Withheld([name for name in keep_float if name in ir.Op.registry], module)
        for name, function in host_functions(module):
            function = with_linear_layers(function, [candidate], withheld)
            module[name] = function.with_body(_widened(function.body)) if candidate.gets_integers else function
    return ir.infer_types(module)


def _widened(body: Expr) -> Expr:
    """A cast to half precision would part a layer from its rounding."""
    is_plain = all(
        is_operator_call(x) or not isinstance(x, Call | ir.If | ir.Let | ir.Match) for x in ir.post_order(body)
    )
    return fold_program(wide) if is_plain and (wide := widen_halves(body)) is not body else body


def find_devices(module: IRModule, selection: Selection, users: Users) -> list[Device]:
    """One for each function with layers for an integer back end. The `selection` loses those that it does not take."""
    devices = []
    for function in module.functions.values():
        candidate = integer_backend(function) if is_subgraph(function) else selection.device
        if candidate and not candidate.arithmetic.qdq:
            nodes = set(ir.post_order(function.body))
            layers = [layer for layer in selection.arithmetics if layer.call in nodes and not layer.is_table]
            device = Device(function, layers, candidate, selection.withheld, users)
            for layer, objection in device.objections.items():
                selection.leave(layer, f"{candidate.name} does not take it: {objection}")
            if device.rounded:
                devices.append(device)
    return devices


def _is_item(node: Expr) -> bool:
    return isinstance(node, TupleGetItem)


def _operands(node: Expr) -> list[Expr]:
    if not isinstance(node, Call):
        return list(node.children)
    return [operand for operand in ir.leaves(*node.args) if is_float(operand) and not isinstance(operand, Constant)]

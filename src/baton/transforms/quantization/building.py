"""Putting the int8 layers into a module: for good, or behind knobs so that one compile tries any choice of them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Final, Literal, Protocol

import numpy as np

from baton import ir
from baton.compiler.passes.matching import is_call
from baton.ir import Call, Expr, Function, IRModule, const
from baton.ops.binary import Add, Where
from baton.ops.indexing import Take
from baton.ops.pooling import MaxPool
from baton.ops.qnn.parameters import converted
from baton.transforms.quantization.activations import Grid, RowScales
from baton.transforms.quantization.extra_input import with_extra_input
from baton.transforms.quantization.layers import Users
from baton.transforms.quantization.recipes import Dequantized, Recipe


@dataclass(frozen=True, eq=False)
class Stored:
    """A tensor that is held in integers alone, so that all of its users read it rounded; or else just its `reader`."""

    node: Expr
    grid: Grid
    reader: Expr | None = None


# A recipe is on (1) or off (0, or missing). So is a stored tensor, and a shortcut: a tensor that additions read in its
# quantized form, which saves storing it as floats too. A grid's number is its gain.
Knob = Recipe | Stored | Grid | Expr | Literal["tails"]
TAILS: Final = "tails"  # Whether a device also runs the operators after its layers that lead to no other layer.
Setting = Mapping[Knob, float]


class Followers(Protocol):
    """The knobs that a device adds to the recipes. `wider` has the int16 recipe that can stand in for an int8 one."""

    stored: Sequence[Stored]
    wider: Mapping[Recipe, Recipe]
    tails: Collection[Expr]

    def following(self, knobs: Collection[Knob]) -> Iterable[Stored]:
        """Which of the `stored` are on, if these are."""


def completed(setting: Setting, devices: Iterable[Followers]) -> Setting:
    on = [knob for knob, value in setting.items() if value]
    return {**setting, **{stored: 1 for device in devices for stored in device.following(on)}}


def grid_of(recipe: Recipe) -> Grid | None:
    """Of its data, if that has a gain."""
    return recipe.coding if isinstance(recipe, Dequantized) and isinstance(recipe.coding, Grid) else None


def shortcuts(recipes: Collection[Recipe], users: Users) -> dict[Expr, Grid]:
    grids = {recipe.layer.data: grid for recipe in recipes if (grid := grid_of(recipe))}
    return {data: grid for data, grid in grids.items() if any(is_call(user, Add) for user in users[data])}


def with_setting(module: IRModule, users: Users, setting: Setting) -> IRModule:
    return ir.infer_types(module.map_functions(_Fixed(users, setting).function))


def twins(function: Function, users: Users, knobs: Iterable[Knob]) -> tuple[Expr, dict[Expr, Expr]]:
    """The body with these knobs on, and what stands for each old node in it before that is rounded."""
    builder = _Fixed(users, dict.fromkeys(knobs, 1))
    return builder.function(function).body, builder.unrounded


def with_knobs(module: IRModule, users: Users, knobs: Sequence[Knob]) -> IRModule:
    """`main` takes one more input, last, with a number for each knob. Baton compiles the subgraphs too."""
    name = max((param.name_hint for param in module["main"].params), key=len, default="") + "#knobs"
    numbers = ir.var(name, shape=(len(knobs),))
    builder = _Adjustable(users, {knob: Take(0)(numbers, const(place)) for place, knob in enumerate(knobs)})
    return ir.infer_types(with_extra_input(module.map_functions(builder.function), numbers))


class _Builder:
    def __init__(self, users: Users, knobs: Collection[Knob]) -> None:
        self._all_recipes = [knob for knob in knobs if isinstance(knob, Recipe)]
        self._recipes = defaultdict[Expr, list[Recipe]](list)  # A node may have one for each width.
        self._stored = defaultdict[tuple[Expr, Expr | None], list[Stored]](list)
        for knob in knobs:
            if isinstance(knob, Recipe):
                self._recipes[knob.result].append(knob)
            elif isinstance(knob, Stored):
                self._stored[knob.node, knob.reader].append(knob)
        self._shortcuts = {x: grid for x, grid in shortcuts(self._all_recipes, users).items() if x in knobs}
        self.unrounded: dict[Expr, Expr] = {}
        self._pools: dict[Expr, Grid] = {}  # Those that can take their maximum among bytes.
        self._steps: dict[tuple[Expr, Grid], Expr] = {}
        self._floats: dict[tuple[Expr, Grid], Expr] = {}
        self._normalized: dict[tuple[Expr, RowScales], tuple[Expr, Expr]] = {}

    def choose(self, knob: Knob, on: Expr, off: Expr) -> Expr:
        raise NotImplementedError

    def scale(self, grid: Grid) -> Expr:
        raise NotImplementedError

    def function(self, function: Function) -> Function:
        done: dict[Expr, Expr] = {}
        for node in ir.post_order(function.body):
            with ir.located(node.span):
                new = node.with_children([self._operand(node, child, done[child]) for child in node.children])
            for recipe in self._recipes.get(node, ()):
                with ir.located(recipe.layer.call.span):
                    result = recipe.build(done[recipe.layer.data], self)
                    new = self.choose(recipe, converted(result, node.tensor_type.dtype), new)
            self.unrounded[node] = new
            with ir.located(node.span):
                done[node] = self._as_stored(node, None, new)
        return function.with_body(done[function.body])

    def steps(self, data: Expr, grid: Grid) -> Expr:
        if (data, grid) not in self._steps:
            self._steps[data, grid] = grid.encode(converted(data, "float32"), self.scale(grid))
        return self._steps[data, grid]

    def floats(self, steps: Expr, grid: Grid) -> Expr:
        if (steps, grid) not in self._floats:
            self._floats[steps, grid] = floats = grid.decode(steps, self.scale(grid))
            self._steps[floats, grid] = steps
        return self._floats[steps, grid]

    def normalized(self, data: Expr, scales: RowScales) -> tuple[Expr, Expr]:
        if (data, scales) not in self._normalized:
            self._normalized[data, scales] = scales.normalized(converted(data, "float32"))
        return self._normalized[data, scales]

    def _operand(self, user: Expr, old: Expr, new: Expr) -> Expr:
        if user in self._pools:
            return self._rounded(new, self._pools[user])
        if old in self._shortcuts and is_call(user, Add):
            return self.choose(old, self._rounded(new, self._shortcuts[old]), new)
        return self._as_stored(old, user, new)

    def _as_stored(self, old: Expr, reader: Expr | None, new: Expr) -> Expr:
        for stored in self._stored.get((old, reader), ()):
            new = self.choose(stored, self._rounded(new, stored.grid), new)
        return new

    def _rounded(self, data: Expr, grid: Grid) -> Expr:
        return converted(self.floats(self.steps(data, grid), grid), data.tensor_type.dtype)


class _Fixed(_Builder):
    def __init__(self, users: Users, setting: Setting) -> None:
        super().__init__(users, dict.fromkeys(knob for knob, value in setting.items() if value))
        self._setting = setting
        grids = {recipe.layer.call: grid for recipe in self._all_recipes if (grid := grid_of(recipe))}
        for call, grid in grids.items():
            if is_call(pool := call.args[0], MaxPool) and not self._stored:
                others = [user for user in users[pool] if not (setting.get(pool) and is_call(user, Add))]
                if all(isinstance(user, Call) and grids.get(user) is grid for user in others):
                    self._pools[pool] = grid

    def choose(self, knob: Knob, on: Expr, off: Expr) -> Expr:
        return on if self._setting.get(knob) else off

    def scale(self, grid: Grid) -> Expr:
        return const(np.float32(grid.scale) * np.float32(self._setting.get(grid, 1)))  # As the bench computed it.


class _Adjustable(_Builder):
    def __init__(self, users: Users, numbers: Mapping[Knob, Expr]) -> None:
        super().__init__(users, numbers)
        self._numbers = numbers

    def choose(self, knob: Knob, on: Expr, off: Expr) -> Expr:
        return Where()(self._numbers[knob] > 0, on, off)

    def scale(self, grid: Grid) -> Expr:
        return self._numbers[grid] * grid.scale if grid in self._numbers else const(grid.scale)

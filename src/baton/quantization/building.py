"""Putting the int8 layers into a module: for good, or behind switches so that one compile tries any choice of them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import reduce

from baton import ir
from baton.ir import Call, Expr, Function, GlobalVar, IRModule, Var, const
from baton.offload.calibration.probing import on_host
from baton.ops.binary import Add, LogicalOr, Where
from baton.ops.indexing import Take
from baton.ops.pooling import MaxPool
from baton.ops.qnn.parameters import converted
from baton.passes.call_graph import components, used_globals
from baton.quantization.activations import Grid, RowScales
from baton.quantization.layers import Users
from baton.quantization.recipes import Dequantized, Recipe


def with_recipes(module: IRModule, users: Users, recipes: Sequence[Recipe]) -> IRModule:
    builder = _Builder(users, recipes, lambda recipes, new, old: new)
    return ir.infer_types(module.map_functions(builder.function))


def with_switches(module: IRModule, users: Users, recipes: Sequence[Recipe]) -> IRModule:
    """`main` takes one more input, last: a bool for each recipe. Baton compiles the subgraphs too."""
    name = max((param.name_hint for param in module["main"].params), key=len, default="") + "#switches"
    numbers = {recipe: const(number) for number, recipe in enumerate(recipes)}
    switches = ir.var(name, shape=(len(recipes),), dtype="bool")

    def switched(recipes: Sequence[Recipe], new: Expr, old: Expr) -> Expr:
        flags: list[Expr] = [Take(0)(switches, numbers[recipe]) for recipe in recipes]
        return Where()(reduce(LogicalOr(), flags), new, old)

    return ir.infer_types(_passing(module.map_functions(_Builder(users, recipes, switched).function), switches))


class _Builder:
    def __init__(
        self, users: Users, recipes: Sequence[Recipe], choose: Callable[[Sequence[Recipe], Expr, Expr], Expr]
    ) -> None:
        self._users, self._choose = users, choose
        self._recipes = {recipe.result: recipe for recipe in recipes}
        self._steps: dict[tuple[Expr, Grid], Expr] = {}
        self._floats: dict[tuple[Expr, Grid], Expr] = {}
        self._normalized: dict[tuple[Expr, RowScales], tuple[Expr, Expr]] = {}
        self._grids: dict[Expr, Grid] = {}  # Of the tensors that convolutions read.
        self._readers = defaultdict[Expr, list[Recipe]](list)
        for recipe in recipes:
            if isinstance(recipe, Dequantized) and recipe.product.is_convolution and isinstance(recipe.coding, Grid):
                self._grids[recipe.layer.data] = recipe.coding
                self._readers[recipe.layer.data].append(recipe)

    def function(self, function: Function) -> Function:
        done: dict[Expr, Expr] = {}
        for node in ir.post_order(function.body):
            with ir.located(node.span):
                new = node.with_children([self._operand(node, child, done[child]) for child in node.children])
            if recipe := self._recipes.get(node):
                with ir.located(recipe.layer.call.span):
                    result = recipe.build(done[recipe.layer.data], self)
                    new = self._choose([recipe], converted(result, node.tensor_type.dtype), new)
            done[node] = new
        return function.with_body(done[function.body])

    def steps(self, data: Expr, grid: Grid) -> Expr:
        if (data, grid) not in self._steps:
            self._steps[data, grid] = grid.encode(converted(data, "float32"))
        return self._steps[data, grid]

    def floats(self, steps: Expr, grid: Grid) -> Expr:
        if (steps, grid) not in self._floats:
            self._floats[steps, grid] = floats = grid.decode(steps)
            self._steps[floats, grid] = steps
        return self._floats[steps, grid]

    def normalized(self, data: Expr, scales: RowScales) -> tuple[Expr, Expr]:
        if (data, scales) not in self._normalized:
            self._normalized[data, scales] = scales.normalized(converted(data, "float32"))
        return self._normalized[data, scales]

    def _operand(self, user: Expr, old: Expr, new: Expr) -> Expr:
        """So that a tensor is stored only as bytes, shortcuts read those too, and pools work on them."""
        source = old if _is_call(user, Add) else user if _is_call(user, MaxPool) and self._is_bytes(user) else None
        if source not in self._grids or source is None:
            return new
        grid = self._grids[source]
        rounded = converted(self.floats(self.steps(new, grid), grid), old.tensor_type.dtype)
        return self._choose(self._readers[source], rounded, new)

    def _is_bytes(self, node: Expr) -> bool:
        calls = {recipe.layer.call for recipe in self._readers.get(node, ())}
        return all(user in calls or _is_call(user, Add) for user in self._users[node])


def _is_call(node: Expr, operator: type) -> bool:
    return isinstance(node, Call) and isinstance(node.attrs, operator)


def _passing(module: IRModule, extra: Var) -> IRModule:
    """The functions that use the free variable `extra`, and their callers, take it as their last parameter."""
    main, twins = module.get_global_var("main"), dict[Expr, GlobalVar]()
    needy = {name for name, function in module.functions.items() if name is main or extra in ir.post_order(function)}
    groups = components(module, [main])
    for group in groups:
        if any(needy.intersection([name, *used_globals(module[name])]) for name in group):
            needy.update(group)
    twins.update({name: GlobalVar(name.name_hint) for group in groups for name in group})
    functions = {}
    for name, twin in twins.items():
        assert isinstance(name, GlobalVar)
        own = Var(extra.name_hint, extra.type_annotation)
        values: dict[Expr, Expr] = {each: _closure(module[each], twins[each], own) for each in needy & twins.keys()}
        functions[twin] = _with_parameter(module[name], own if name in needy else None, {**twins, **values, extra: own})
    return IRModule(functions, module.type_definitions)


def _closure(function: Function, callee: GlobalVar, extra: Var) -> Function:
    """What stands for a global function that now takes `extra`."""
    params = [Var(param.name_hint, None if function.type_params else param.known_type) for param in function.params]
    return Function(params, callee(*params, extra))


def _with_parameter(function: Function, extra: Var | None, replacements: Mapping[Expr, Expr]) -> Function:
    done = dict(replacements)
    for node in ir.post_order(function, replacements):
        done[node] = new = node.with_children([done[child] for child in node.children])
        if isinstance(new, Function):
            done[node] = on_host(new)
        elif (
            isinstance(node, Call) and isinstance(node.op, GlobalVar) and isinstance(closure := done[node.op], Function)
        ):
            assert isinstance(closure.body, Call)  # Called directly, a function can still be a native loop.
            done[node] = closure.body.op(*new.children[1:], closure.body.args[-1])
    new = done[function]
    assert isinstance(new, Function)
    return Function([*new.params, *filter(None, [extra])], new.body, new.ret_type, new.type_params, new.attrs)

"""Relay's DynamicToStatic: a `dyn.*` operator whose inputs turn out to be constants becomes its plain form.

Unlike `resolve_shapes`, it takes a whole program, and leaves only operators that a user can write.
"""

from collections import defaultdict
from typing import Any

from baton import ir
from baton.base import dims
from baton.ir import Call, Constant, Expr, Function, If, Let, TensorType, TupleGetItem, Type, Var
from baton.ir.span import located
from baton.ops.base import Operator
from baton.ops.dynamic import Dynamic
from baton.ops.interpreter import StaticValues

_LARGEST = 1024  # Elements. What describes a shape is short, and the rest is for constant folding.


def dynamic_to_static(root: Expr) -> Expr:
    """One walk from the inputs on: a shape that becomes known may make `shape_of` a constant further along.

    An `if` whose condition is known becomes its branch. Nodes without a type are left as they are.
    """
    nodes = ir.post_order(root)
    lets: defaultdict[Expr, list[Var]] = defaultdict(list)
    for node in nodes:
        if isinstance(node, Let):
            lets[node.value].append(node.var)
    values = _Values()
    done: dict[Expr, Expr] = {}
    for node in nodes:
        if node in done:
            continue
        done[node] = new = _rebuilt(node, [done[child] for child in node.children], values)
        for variable in lets.get(node, ()):
            if _is_sharper(new, node):
                done[variable] = Var(variable.vid, new.known_type, variable.span)
            values.bind(done.get(variable, variable), new)
    return done[root]


def _is_sharper(new: Expr, old: Expr) -> bool:
    return isinstance(new.known_type, TensorType | ir.TupleType) and new.known_type != old.known_type


def _rebuilt(node: Expr, children: list[Expr], values: "_Values") -> Expr:
    if isinstance(node, If) and (condition := values(children[0])) is not None and condition.size == 1:
        return children[1] if condition.any() else children[2]
    if isinstance(node, Function) and node.body.known_type and _is_sharper(children[-1], node.body):
        return Function(node.params, children[-1], None, node.type_params, node.attrs, node.span)
    new = node.with_children(children)
    if not (isinstance(new, Call) and isinstance(new.attrs, Dynamic)) or any(x.known_type is None for x in new.args):
        return new
    constants = {arg: Constant(value) for arg in new.args if _is_array(value := values(arg))}
    with located(node.span):
        fixed: Expr | None = new.attrs.fixed(*(constants.get(arg, arg) for arg in new.args))
    return fixed or new


def _is_array(value: Any) -> bool:
    return value is not None and not isinstance(value, tuple)


def _is_fixed(type_: Type | None) -> bool:
    if isinstance(type_, TensorType):
        return dims.is_fixed(type_.shape)
    return isinstance(type_, ir.TupleType) and all(map(_is_fixed, type_.fields))


def _is_worth_evaluating(call: Call) -> bool:
    if not all(_is_fixed(node.known_type) for node in (call, *call.args)):
        return False
    is_small = not isinstance(call.known_type, TensorType) or dims.evaluate(call.known_type.size, {}) <= _LARGEST
    return is_small and isinstance(call.attrs, Operator) and not call.attrs.symbols()


class _Values(StaticValues):
    """Sees through lets, and evaluates only small tensors of fixed shapes."""

    def __init__(self) -> None:
        super().__init__()
        self._bound: dict[Expr, Expr] = {}

    def bind(self, variable: Expr, value: Expr) -> None:
        self._bound[variable] = value

    def _compute(self, node: Expr) -> ir.Steps[Any]:
        if node in self._bound:
            return (yield self._find(self._bound[node]))
        if isinstance(node, Call) and not _is_worth_evaluating(node):
            return None
        if isinstance(node, TupleGetItem) and node.known_type is None:
            return None
        return (yield super()._compute(node))

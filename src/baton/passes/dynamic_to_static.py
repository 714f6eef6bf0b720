"""Giving a known shape to each operator whose shape depends on inputs that turn out to be constants."""

from collections import defaultdict
from typing import Any

from baton import dims, ir
from baton.errors import InputError
from baton.interpreter.evaluate import apply_operator
from baton.ir import Call, Constant, Expr, Function, If, Let, TensorType, Tuple, TupleGetItem, Type, Var
from baton.ir.span import located
from baton.ops.base import Operator
from baton.ops.dynamic import Dynamic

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
        return all(isinstance(size, int) for size in type_.shape)
    return isinstance(type_, ir.TupleType) and all(map(_is_fixed, type_.fields))


class _Values:
    """The values of small tensors that depend only on constants and on fixed shapes; None for any other node."""

    def __init__(self) -> None:
        self._values: dict[Expr, Any] = {}
        self._bound: dict[Expr, Expr] = {}

    def bind(self, variable: Expr, value: Expr) -> None:
        self._bound[variable] = value

    def __call__(self, node: Expr) -> Any:
        return ir.drive(self._find(node))

    def _find(self, node: Expr) -> ir.Steps[Any]:
        if node not in self._values:
            self._values[node] = yield self._compute(node)
        return self._values[node]

    def _compute(self, node: Expr) -> ir.Steps[Any]:
        match node:
            case Constant():
                return node.value
            case Var() if node in self._bound:
                return (yield self._find(self._bound[node]))
            case Tuple():
                return (yield self._each(node.fields))
            case TupleGetItem() if node.known_type:
                whole = yield self._find(node.tuple_value)
                return whole and whole[node.index]
            case Call(attrs=Operator()) if _is_fixed(node.known_type):
                return (yield self._call(node))
        return None

    def _each(self, nodes: tuple[Expr, ...]) -> ir.Steps[tuple[Any, ...]]:
        values = []
        for node in nodes:
            values.append((yield self._find(node)))
        return tuple(values)

    def _call(self, call: Call) -> ir.Steps[Any]:
        if isinstance(call.known_type, TensorType) and dims.evaluate(call.known_type.size, {}) > _LARGEST:
            return None
        if not all(_is_fixed(arg.known_type) for arg in call.args) or call.attrs.symbols():
            return None
        if (expansion := call.attrs.expand(*call.args)) is not None:  # It may need only the types of some inputs.
            return (yield self._find(expansion))
        operands = yield self._each(call.args)
        if any(x is None for operand in operands for x in (operand if isinstance(operand, tuple) else [operand])):
            return None
        try:
            return apply_operator(call.attrs, operands)
        except InputError:  # It is for the running program to report, if it gets there.
            return None

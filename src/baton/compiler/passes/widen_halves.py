"""Half precision is for weights, inputs and outputs. What lies between is float32, unless the model casts it itself.

sqrt(sum(x * x)), all float16  ->  cast(sqrt(sum(cast(x, float32) * cast(x, float32))), float16)
"""

from collections.abc import Callable, Container, Mapping
from contextlib import suppress
from functools import cache

from baton import ir
from baton.base.dtypes import HALVES
from baton.base.errors import BatonError
from baton.compiler.control import is_control
from baton.compiler.passes.bindings import is_subgraph
from baton.compiler.passes.matching import is_call
from baton.ir import Call, Expr, Function, FuncType, GlobalVar, IRModule, TensorType, TupleType, Type, Var
from baton.ops.base import fields_of
from baton.ops.like import CastLike
from baton.ops.pooling import MaxPool
from baton.ops.precision import ImplicitCast
from baton.ops.unary import Cast

# These depend on the very type: its bits, its range, or which values it can draw.
_KEEP_THEIR_TYPES = {"reinterpret", "baton.tally", "baton.probe", "baton.uniform", "baton.twister"}
_KEEP_THEIR_TYPES |= {"baton.append", "baton.overwrite"}  # And these write into the memory of a cache.


class _Unreachable(Exception):
    """A type that has to stay holds half precision where no cast can get at it: in a closure, a cell or a data type."""


def widen_halves(body: Expr) -> Expr:
    """For a graph of operators. Its branches and loops keep their types."""
    if not _has_halves(body):
        return body
    return _converted(_Widener().widened(body, ir.free_vars(body)), body.checked_type)


def widen_program(module: IRModule, entries: Mapping[str, Function]) -> tuple[IRModule, Mapping[str, Function]]:
    """The same across branches, loops and calls. The `entries` and the subgraphs of back ends keep their types."""
    functions = [*module.functions.values(), *entries.values()]
    if not any(map(_has_halves, functions)):
        return module, entries
    outside = {*entries.values(), *filter(is_subgraph, functions)}
    widener = _Widener(module, outside)
    try:
        new = {function: widener.function(function, function in outside) for function in dict.fromkeys(functions)}
    except _Unreachable:  # Each region is still widened on its own.
        return module, entries
    definitions = {widener.globals[name]: new[function] for name, function in module.functions.items()}
    return IRModule(definitions, module.type_definitions, module.attrs), {k: new[f] for k, f in entries.items()}


def _has_halves(root: Expr) -> bool:
    types = {node.known_type for node in ir.post_order(root)}
    return any(type_ is not None and _wide(type_) != type_ for type_ in types)


def _wide(type_: Type) -> Type:
    if isinstance(type_, TensorType):
        return TensorType(type_.shape, "float32") if type_.dtype in HALVES else type_
    return type_.map(_wide)


def _typed(node: Expr, type_: Type | None) -> Expr:
    if node.known_type is None:
        node.remember_type(type_)
    return node


def _converted(value: Expr, type_: Type) -> Expr:
    """`value` with the element types of `type_`."""
    match value.checked_type, type_:
        case have, _ if _wide(have) == have and _wide(type_) == type_:
            return value
        case TensorType(dtype=dtype), TensorType():
            if is_call(value, ImplicitCast) and value.children[0].checked_type == type_ and _wide(type_) != type_:
                return value.children[0]
            with ir.located(value.span):
                return value if dtype == type_.dtype else ImplicitCast(type_.dtype)(value)
        case TupleType(), TupleType():
            return ir.Tuple(map(_converted, fields_of(value), type_.fields))
    raise _Unreachable


class _Widener:
    def __init__(self, module: IRModule | None = None, outside: Container[Function] = ()) -> None:
        functions = module.functions if module else {}
        self._fixed = {name for name, function in functions.items() if function in outside}
        self.globals = {
            name: name if name in self._fixed else GlobalVar(name.name_hint, _wide(function.checked_type))
            for name, function in functions.items()
        }
        self._wide: Callable[[Type], Type] = cache(_wide)

    def function(self, function: Function, keeps_type: bool) -> Function:
        if is_subgraph(function):
            return function
        if not keeps_type:
            widened = self.widened(function, [])
            assert isinstance(widened, Function)
            return widened
        body = _converted(self.widened(function.body, list(function.params)), function.body.checked_type)
        return function.with_body(body)

    def widened(self, root: Expr, inputs: list[Var]) -> Expr:
        nodes = ir.post_order(root)
        opaque = {node for node in nodes if is_subgraph(node)}
        done: dict[Expr, Expr] = {x: self._arriving(x) for x in inputs} | {node: node for node in opaque}
        for node in ir.post_order(root, done):
            with ir.located(node.span):
                done[node] = self._node(node, [done[child] for child in node.children])
        return done[root]

    def _arriving(self, value: Expr) -> Expr:
        return _converted(value, self._wide(value.checked_type))

    def _node(self, node: Expr, children: list[Expr]) -> Expr:
        wide = node.known_type and self._wide(node.known_type)
        match node:
            case ir.Constant():
                return self._arriving(node)
            case GlobalVar():
                return self.globals[node]
            case ir.Constructor() if any(self._wide(field) != field for field in node.inputs):
                raise _Unreachable
            case Var():
                return node if wide == node.known_type else _typed(Var(node.name_hint, wide, node.span), wide)
            case Call(op=ir.Op()):
                return self._operator(node, children)
            case Call() if node.op in self._fixed or is_subgraph(node.op):
                return self._as_it_is(node, children)
        callees = children[isinstance(node, Call) :]
        if any(self._wide(x.known_type) != x.known_type for x in callees if isinstance(x.known_type, FuncType)):
            raise _Unreachable
        if isinstance(node, Function):
            params = [param for param in children[:-1] if isinstance(param, Var)]
            return _typed(Function(params, children[-1], None, node.type_params, node.attrs), wide)
        if isinstance(node, Call):
            return _typed(Call(children[0], children[1:], node.attrs, map(self._wide, node.type_args)), wide)
        return _typed(node.with_children(children), wide)

    def _operator(self, call: Call, args: list[Expr]) -> Expr:
        attrs, type_ = call.attrs, call.checked_type
        if self._wide(type_) == type_ and all(
            new.checked_type == old.checked_type for new, old in zip(args, call.args, strict=True)
        ):
            return call.with_children(args)
        if isinstance(attrs, Cast | CastLike) and call.tensor_type.dtype in HALVES:
            is_needless = call.args[0].tensor_type.dtype == call.tensor_type.dtype
            return args[0] if is_needless else self._arriving(Cast(call.tensor_type.dtype)(args[0]))
        gives_lowest = isinstance(attrs, MaxPool) and attrs.window.may_see_nothing
        if attrs.op.name not in _KEEP_THEIR_TYPES and not gives_lowest:
            halves = {name: "float32" for name in ("dtype", "out_dtype") if vars(attrs).get(name) in HALVES}
            with suppress(BatonError):  # A user's operator, or a branch, may have fixed types.
                wide: Expr = attrs.replace(**halves)(*args)
                if wide.checked_type == self._wide(type_) and not is_control(call):
                    return wide
        return self._as_it_is(call, args)

    def _as_it_is(self, call: Call, children: list[Expr]) -> Expr:
        callee = children[: len(children) - len(call.args)]
        args = [_converted(new, old.checked_type) for new, old in zip(children[len(callee) :], call.args, strict=True)]
        return self._arriving(_typed(call.with_children([*callee, *args]), call.checked_type))

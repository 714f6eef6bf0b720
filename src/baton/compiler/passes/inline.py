"""Reducing `main` to a plain graph of operators, where the program allows it."""

from typing import Any

from baton import ir
from baton.base.dims import ANY
from baton.base.errors import UnsupportedError
from baton.ir import Expr, Function, IRModule, Steps, TensorType, Type

_CONSTRUCTS = {ir.If: "an if", ir.Match: "a match", ir.Constructor: "a data type", ir.RefCreate: "a reference"}


def inline_functions(module: IRModule) -> IRModule:
    """Substitute lets and inline calls. Values that nothing uses are dropped on the way: this removes dead code."""
    main = module["main"]
    if all(_is_plain(node) for node in ir.post_order(main.body)):
        return module if len(module.functions) == 1 else IRModule({"main": main})
    body = ir.drive(Inliner(module).value(main.body, {param: param for param in main.params}))
    return IRModule({"main": Function(main.params, body, attrs=main.attrs)})


def _is_plain(node: Expr) -> bool:
    return ir.is_operator_call(node) or isinstance(node, ir.Var | ir.Constant | ir.Tuple | ir.TupleGetItem)


def _says_more(declared: Type | None, actual: Type | None) -> bool:
    """Whether putting a value in place of its variable would lose a size that the variable's type fixes or names."""
    if isinstance(declared, TensorType) and isinstance(actual, TensorType):
        return any(size not in (ANY, other) for size, other in zip(declared.shape, actual.shape, strict=True))
    return bool(declared and actual and any(map(_says_more, declared.children, actual.children)))


class Inliner:
    """Subclasses may bind, rebuild and call in their own way."""

    def __init__(self, module: IRModule) -> None:
        self._module = module
        self._active: set[Function] = set()

    def value(self, node: Expr, scope: dict[Expr, Any]) -> Steps[Any]:
        """An expression for `node`; for a function, the function and the scope that it closes over."""
        if node not in scope:
            scope[node] = yield self._reduce(node, scope)
        return scope[node]

    def _reduce(self, node: Expr, scope: dict[Expr, Any]) -> Steps[Any]:
        match node:
            case ir.Let():
                scope[node.var] = self.bound(node.var, (yield self.value(node.value, scope)))
                return (yield self.value(node.body, scope))
            case ir.GlobalVar():
                return self._module[node], {}
            case Function():
                return node, scope
            case _ if type(node) in _CONSTRUCTS:
                raise UnsupportedError(f"the program uses {_CONSTRUCTS[type(node)]}, so it is not a plain graph")
        children = []
        for child in node.children:
            children.append((yield self.value(child, scope)))
        if _is_plain(node):
            if not all(isinstance(child, Expr) for child in children):
                raise UnsupportedError("the program stores a function in a tuple, so it is not a plain graph")
            return self.rebuilt(node, children)
        (function, captured), *args = children
        if function in self._active:
            raise UnsupportedError("the program uses recursion, so it is not a plain graph")
        self._active.add(function)
        result = yield self.called(node, function, captured, args)
        self._active.remove(function)
        return result

    def bound(self, variable: ir.Var, value: Any) -> Any:
        if isinstance(value, Expr) and _says_more(variable.known_type, value.known_type):
            raise UnsupportedError(f"the sizes of %{variable.name_hint} must be settled while the program runs")
        return value

    def rebuilt(self, node: Expr, children: list[Expr]) -> Expr:
        return node.with_children(children)

    def called(self, call: Expr, function: Function, captured: dict[Expr, Any], args: list[Any]) -> Steps[Any]:
        bound = {param: self.bound(param, arg) for param, arg in zip(function.params, args, strict=True)}
        return (yield self.value(function.body, captured | bound))

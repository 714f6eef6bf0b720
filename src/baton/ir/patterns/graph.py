"""What matching needs to know about the graph around a node. Each fact is worked out when it is first asked for."""

from functools import cached_property

from baton.base.errors import BatonError
from baton.ir.expr import Expr, GlobalVar
from baton.ir.functional import Function
from baton.ir.infer import infer_types
from baton.ir.module import IRModule
from baton.ir.scopes import Scope
from baton.ir.traversal import free_type_vars, free_vars, post_order, users_of
from baton.ir.types import Type


def with_types(expr: Expr, module: IRModule | None) -> Expr:
    """`expr` with a type on every node. It may have free variables, and may name what `module` defines."""
    whole, name = IRModule() if module is None else module.clone(), GlobalVar("the expression")
    whole[name] = Function(free_vars(expr), expr, None, free_type_vars(expr))
    typed: Expr = infer_types(whole)[name].body
    return typed


class Graph:
    def __init__(self, root: Expr, module: IRModule | None = None) -> None:
        self.root, self._module = root, module

    @cached_property
    def position(self) -> dict[Expr, int]:
        """Every node, in the order of `post_order`."""
        return {node: index for index, node in enumerate(post_order(self.root))}

    @cached_property
    def users(self) -> dict[Expr, list[Expr]]:
        return users_of(self.position)

    @cached_property
    def _dominators(self) -> dict[Expr, Scope]:
        """The dominator tree: each node is a scope around the nodes that serve only it."""
        places: dict[Expr, Scope] = {}
        above: dict[Expr, Scope] = {}
        for node in reversed(self.position):
            place = places[node] = Scope(above.get(node))
            for child in node.children:
                above[child] = place.common(above.get(child, place))
        return places

    def dominates(self, later: Expr, earlier: Expr) -> bool:
        """Whether every way from `earlier` to the result of the graph goes through `later`."""
        place = self._dominators[later]
        return place.common(self._dominators[earlier]) is place

    @cached_property
    def _inferred(self) -> dict[Expr, Type | None]:
        try:
            typed = with_types(self.root, self._module)
        except BatonError:
            return {}
        return {node: twin.known_type for node, twin in zip(self.position, post_order(typed), strict=True)}

    def type_of(self, node: Expr) -> Type | None:
        """None if the graph does not say."""
        return node.known_type or self._inferred.get(node)

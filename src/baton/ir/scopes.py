"""Where each shared node belongs: the innermost block that encloses all its uses."""

from __future__ import annotations

from collections.abc import Iterator

from baton.ir.adt import Match
from baton.ir.expr import Expr, Function, If
from baton.ir.traversal import post_order


class Scope:
    """The body of a function, an arm of an `if`, or a clause of a `match`."""

    def __init__(self, parent: Scope | None = None) -> None:
        self.parent = parent or self
        self.depth: int = parent.depth + 1 if parent else 0

    def common(self, other: Scope) -> Scope:
        scope = self
        while scope is not other:
            scope, other = (scope.parent, other) if scope.depth >= other.depth else (scope, other.parent)
        return scope


def bodies(node: Expr) -> list[Expr]:
    """The children of `node` that each open a scope."""
    match node:
        case Function():
            return [node.body]
        case If():
            return [node.true_branch, node.false_branch]
        case Match():
            return [clause.rhs for clause in node.clauses]
    return []


class Scopes:
    def __init__(self, root: Expr) -> None:
        self.top = Scope()
        self.home: dict[Expr, Scope] = {root: self.top}
        self.inner: dict[Expr, list[Scope]] = {}  # One for each of `bodies(node)`.
        self.uses: dict[Expr, int] = {root: 1}
        for node in reversed(post_order(root)):  # All of a node's users come before it.
            for child, scope in self._placed_children(node):
                self.home[child] = scope.common(self.home.get(child, scope))
                self.uses[child] = self.uses.get(child, 0) + 1

    def _placed_children(self, node: Expr) -> Iterator[tuple[Expr, Scope]]:
        home = self.home[node]
        if not isinstance(node, Function | If | Match):
            yield from ((child, home) for child in node.children)
            return
        if not isinstance(node, Function):
            yield node.children[0], home
        self.inner[node] = [Scope(home) for _ in bodies(node)]
        yield from zip(bodies(node), self.inner[node], strict=True)
        for child in node.children:  # Bound variables that nothing uses.
            self.home.setdefault(child, home)

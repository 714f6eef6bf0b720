"""Where each shared node belongs: the innermost block that encloses all its uses."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from baton.ir.adt import Match
from baton.ir.expr import Expr
from baton.ir.functional import Function, If
from baton.ir.traversal import post_order


class Scope:
    """The body of a function, an arm of an `if`, or a clause of a `match`."""

    def __init__(self, parent: Scope | None = None, *, is_function: bool = False) -> None:
        self.parent = parent or self
        self.depth: int = parent.depth + 1 if parent else 0
        self.function: Scope = parent.function if parent and not is_function else self  # The innermost around it.
        # Skew-binary jumps reach any ancestor in a logarithmic number of steps, however deep the ifs nest.
        self._jump: Scope = self.parent
        if parent and parent.depth - parent._jump.depth == parent._jump.depth - parent._jump._jump.depth:
            self._jump = parent._jump._jump

    def common(self, other: Scope) -> Scope:
        a, b = (self, other) if self.depth >= other.depth else (other, self)
        while a.depth > b.depth:
            a = a._jump if a._jump.depth >= b.depth else a.parent
        while a is not b:
            a, b = (a.parent, b.parent) if a._jump is b._jump else (a._jump, b._jump)
        return a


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


def has_scopes(nodes: Iterable[Expr]) -> bool:
    return not {Function, If, Match}.isdisjoint(map(type, nodes))


class Scopes:
    def __init__(self, root: Expr) -> None:
        self.top = Scope()
        self.home: dict[Expr, Scope] = {root: self.top}
        self.inner: dict[Expr, list[Scope]] = {}  # One for each of `bodies(node)`.
        self.uses: dict[Expr, int] = {root: 1}
        self.crossing: set[Expr] = set()  # The nodes that are used in more than one scope.
        for node in reversed(post_order(root)):  # All of a node's users come before it.
            for child, scope in self._placed_children(node):
                if self.home.get(child, scope) is not scope:
                    self.crossing.add(child)
                self.home[child] = scope.common(self.home.get(child, scope))
                self.uses[child] = self.uses.get(child, 0) + 1

    def _placed_children(self, node: Expr) -> Iterator[tuple[Expr, Scope]]:
        home = self.home[node]
        if not isinstance(node, Function | If | Match):
            yield from ((child, home) for child in node.children)
            return
        if not isinstance(node, Function):
            yield node.children[0], home
        self.inner[node] = [Scope(home, is_function=isinstance(node, Function)) for _ in bodies(node)]
        yield from zip(bodies(node), self.inner[node], strict=True)
        for child in node.children:  # Bound variables that nothing uses.
            self.home.setdefault(child, home)

"""A-normal form: every value has a name, and every operand is a variable.

Users walk the chain of lets, so its order is fixed. Operands come before their user, from left to right, and a shared
value is bound once, in the innermost scope that holds all its uses. Constants are bound like any other value. Nested
lets join the chain and keep their variables.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field

from baton import ir
from baton.compiler.passes.bindings import Binding, chained, fresh, is_sealed
from baton.ir import Expr, Function, Let, Steps, Var
from baton.ir.scopes import Scope, Scopes, bodies

ATOMS = (Var, ir.GlobalVar, ir.Constructor, ir.Op)


def to_a_normal_form(root: Expr) -> Expr:
    """A function stays a function."""
    return name_values(root, Scopes(root), lambda _: True)


def name_values(root: Expr, scopes: Scopes, needs_name: Callable[[Expr], bool]) -> Expr:
    """Bind the nodes that need a name. Those with effects must be among them, or lets may overtake them."""
    return ir.drive(_Namer(scopes, needs_name).program(root))


@dataclass(eq=False)
class _Block:
    level: int
    bindings: list[Binding] = field(default_factory=list)
    is_open: bool = True
    last_read: int = -1  # When one of its values was last used.


class _Namer:
    def __init__(self, scopes: Scopes, needs_name: Callable[[Expr], bool]) -> None:
        self._scopes, self._needs_name = scopes, needs_name
        self._stack: list[_Block] = []
        self._blocks: dict[Scope, _Block] = {}
        self._known: dict[Expr, tuple[Expr, _Block]] = {}  # What stands for a node, while that block is open.
        self._bound: set[Var] = set()
        self._clock, self._numbers = itertools.count(), itertools.count()

    def program(self, root: Expr) -> Steps[Expr]:
        self._open(self._scopes.top)
        result = yield self._compound(root, None) if isinstance(root, Function) else self._operand(root)
        return self._close(result)

    def _open(self, scope: Scope) -> _Block:
        self._blocks[scope] = block = _Block(len(self._stack))
        self._stack.append(block)
        return block

    def _close(self, result: Expr) -> Expr:
        block = self._stack.pop()
        block.is_open = False
        return chained(block.bindings, result)

    def _claim(self, variable: Var) -> Var:
        """Two functions may share their parameters, and so their nodes. In the result they do not."""
        variable = fresh(variable) if variable in self._bound else variable
        self._bound.add(variable)
        return variable

    def _recall(self, node: Expr) -> Expr | None:
        if (entry := self._known.get(node)) and entry[1].is_open:
            entry[1].last_read = next(self._clock)
            return entry[0]
        return node if isinstance(node, ATOMS) else None

    def _place(self, node: Expr, started: int) -> _Block:
        """The home of `node`; the present block, if it has read a variable that is not yet bound there."""
        block = self._blocks[self._scopes.home[node]]
        if any(inner.last_read > started for inner in self._stack[block.level + 1 :]):
            block = self._stack[-1]
        block.last_read = next(self._clock)
        return block

    def _operand(self, node: Expr, let: Let | None = None) -> Steps[Expr]:
        """What stands for `node`. If it is the value of `let`, that is the let's variable."""
        started = next(self._clock)
        name = self._claim(let.var) if let else None
        earlier = self._recall(node)
        value: Expr = earlier or (yield self._compound(node, (let.var, name) if let and name else None))
        if earlier and not let:
            return value
        block = self._place(let if let and earlier else node, started)
        if name is None and not isinstance(value, ATOMS) and self._needs_name(node):
            name = Var(f"x_{next(self._numbers)}", node.known_type, node.span)
        if name:
            block.bindings.append(Binding(name, value, (let or node).span))
            value = name
        if let:
            self._known[let.var] = value, block
        if not earlier:
            self._known[node] = value, block
        return value

    def _compound(self, node: Expr, own_name: tuple[Var, Var] | None) -> Steps[Expr]:
        """`node` over what stands for its parts."""
        if isinstance(node, Let):
            yield self._operand(node.value, node)
            result: Expr = yield self._operand(node.body)
            return result
        if is_sealed(node):
            return node
        if isinstance(node, Function):
            [scope] = self._scopes.inner[node]
            return node.with_children((yield self._body(scope, node.params, node.body, own_name)))
        if isinstance(node, ir.If | ir.Match):
            children = [(yield self._operand(node.children[0]))]
            patterns = [c.lhs.variables for c in node.clauses] if isinstance(node, ir.Match) else [[], []]
            for scope, variables, body in zip(self._scopes.inner[node], patterns, bodies(node), strict=True):
                children += yield self._body(scope, tuple(variables), body, None)
            return node.with_children(children)
        if isinstance(node, ir.Call) and isinstance(node.op, Function):  # A kernel is bound next to its call.
            for arg in node.args:
                yield self._operand(arg)
        children = []
        for child in node.children:
            children.append(self._recall(child) or (yield self._operand(child)))
        return node.with_children(children)

    def _body(
        self, scope: Scope, variables: tuple[Var, ...], body: Expr, own_name: tuple[Var, Var] | None
    ) -> Steps[list[Expr]]:
        block = self._open(scope)
        claimed = list(map(self._claim, variables))
        for old, new in [*zip(variables, claimed, strict=True), *([own_name] if own_name else [])]:
            self._known[old] = new, block
        return [*claimed, self._close((yield self._operand(body)))]

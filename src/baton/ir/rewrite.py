"""The one traversal that passes share: apply rules from the leaves up, until none fires."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from baton.base.errors import BatonError
from baton.ir.expr import Call, Expr, Op
from baton.ir.span import located
from baton.ir.traversal import post_order, rebuilt, use_counts

_FIRINGS_PER_NODE = 1000  # No sound set of rules comes near this.


@dataclass(frozen=True)
class Rule:
    roots: tuple[type, ...]
    function: Callable[[Any], Expr | None]


def rule(*roots: type) -> Callable[[Callable[[Any], Expr | None]], Rule]:
    """Make a rule of a function that returns a better node, or None. `roots` are operators or kinds of node."""
    return lambda function: Rule(roots, function)


class Rules:
    def __init__(self, *rules: Rule) -> None:
        self._rules = rules
        self._by_root: dict[type, list[Rule]] = {}

    def apply(self, node: Expr) -> tuple[Expr, Rule] | None:
        """What the first rule that applies makes of `node`. The nodes that it builds take over the span."""
        root = type(node.attrs) if isinstance(node, Call) and isinstance(node.op, Op) else type(node)
        if root not in self._by_root:
            self._by_root[root] = [r for r in self._rules if issubclass(root, r.roots) or isinstance(node, r.roots)]
        for candidate in self._by_root[root]:
            with located(node.span):
                better = candidate.function(node)
            if better is not None and better is not node:
                return better, candidate
        return None


class Sharing:
    """Which nodes have several users. `rewrite` keeps it up to date as it replaces them."""

    def __init__(self, root: Expr) -> None:
        self._shared = {node for node, count in use_counts(post_order(root)).items() if count > 1}

    def __contains__(self, node: Expr) -> bool:
        return node in self._shared

    def follow(self, old: Expr, new: Expr) -> None:
        if old in self._shared:
            self._shared.add(new)


def rewrite(root: Expr, rules: Rules, sharing: Sharing | None = None) -> Expr:
    """Shared nodes stay shared, and untouched nodes keep their identity."""
    done: dict[Expr, Expr] = {}
    replaced: dict[Expr, Expr] = {}
    generation: dict[Expr, int] = {}  # How many firings in a row led to a node.
    stack = [root]
    while stack:
        node = stack[-1]
        if node in done:
            stack.pop()
            if sharing:
                sharing.follow(node, done[node])
        elif node in replaced and replaced[node] in done:
            done[node] = done[replaced[node]]
        elif waiting := [child for child in node.children if child not in done]:
            if node in generation:
                generation.update(dict.fromkeys(waiting, generation[node]))
            stack.extend(reversed(waiting))
        else:
            new = rebuilt(node, done)
            if (fired := rules.apply(new)) is None:
                done[node] = done[new] = new
                continue
            better, culprit = fired
            generation[better] = generation.get(node, 0) + 1
            if generation[better] > _FIRINGS_PER_NODE or node in replaced:
                raise BatonError(f"the rewrite rule {culprit.function.__name__} does not settle")
            replaced[node] = better
            stack.append(better)
    return done[root]


def substitute(root: Expr, replacements: Mapping[Any, Expr]) -> Expr:
    """`root` with some nodes replaced. The replacements themselves are not searched."""
    done: dict[Expr, Expr] = dict(replacements)
    for node in post_order(root, replacements):
        done[node] = rebuilt(node, done)
    return done[root]

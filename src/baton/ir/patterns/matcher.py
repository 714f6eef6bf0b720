"""Matching a pattern at a node, by a search that takes back any choice which fails later on."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from baton.base import dtypes
from baton.base.errors import BatonError
from baton.ir.expr import Call, Constant, Expr, Op, Tuple, TupleGetItem, Var
from baton.ir.functional import Function, If, Let
from baton.ir.patterns import nodes as p
from baton.ir.patterns.graph import Graph
from baton.ir.patterns.nodes import DFPattern
from baton.ir.structure import structural_equal
from baton.ir.types import TensorType

Bindings = dict[DFPattern, Expr]
Goals = Sequence[tuple[DFPattern, Expr]]
Answer = TypeVar("Answer")


def match(pattern: DFPattern, expr: Expr) -> bool:
    """Whether `expr` itself is an instance of `pattern`."""
    expr = expression(expr, "what is matched")
    return Matcher(Graph(expr)).match(pattern, expr) is not None


def expression(value: Any, role: str) -> Expr:
    node = value.astuple() if hasattr(value, "astuple") else value
    if not isinstance(node, Expr):
        raise BatonError(f"{role} must be an expression, not {type(value).__name__}")
    return node


class _Unanswered(Exception):
    """Puts a question aside until the one in `args` has its answer."""


class Matcher:
    """Recursion follows the pattern only. Whatever may run the length of the graph goes through `_ask`."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._answers: dict[tuple[Any, ...], Any] = {}
        self._questions: list[tuple[Any, ...]] = []
        self._repeats: dict[DFPattern, bool] = {}

    def match(self, pattern: DFPattern, node: Expr) -> Bindings | None:
        return next(self._solve(pattern, node, {}), None)

    def pairs(self, bindings: Bindings) -> Iterator[tuple[DFPattern, Expr]]:
        """Each pattern with each node that it took: those in `bindings`, then those along paths and in repetitions."""
        pending, seen = [bindings], set()
        for level in pending:
            for pair in level.items():
                if pair not in seen:
                    seen.add(pair)
                    yield pair
                    pending.extend(self._ask(self.match, *goal) or {} for goal in self._apart(*pair, level))

    def _apart(self, pattern: DFPattern, node: Expr, bindings: Bindings) -> Goals:
        """What `pattern` has matched with bindings of their own."""
        if isinstance(pattern, p.WildcardPattern) and pattern.pattern and self._is_repeated(pattern):
            return [(pattern.pattern, node)]
        if not isinstance(pattern, p.DominatorPattern):
            return []
        way, seen = [node], {bindings[pattern.parent]}
        for step in way:
            fresh = [operand for operand in _computed_operands(step) if operand not in seen]
            seen.update(fresh)
            way.extend(fresh)
        return [(pattern.path, step) for step in way[1:]]

    def _ask(self, function: Callable[..., Answer | None], *args: Any) -> Answer | None:
        """`function(*args)`, remembered. One that comes up inside another is answered first, on our own stack."""
        question = (function, *args)
        if question not in self._answers:
            if self._questions:
                raise _Unanswered(*question)
            self._questions.append(question)
            while self._questions:
                current = self._questions[-1]
                self._answers[current] = None  # For a pattern that comes back to itself without moving on.
                try:
                    self._answers[current] = current[0](*current[1:])
                    self._questions.pop()
                except _Unanswered as first:
                    self._questions.append(first.args)
        answer: Answer | None = self._answers[question]
        return answer

    def _is_repeated(self, wildcard: p.WildcardPattern) -> bool:
        if wildcard not in self._repeats:
            self._repeats[wildcard] = any(wildcard in part.children for part in p.parts_of(wildcard))
        return self._repeats[wildcard]

    def _solve(self, pattern: DFPattern, node: Expr, bindings: Bindings) -> Iterator[Bindings]:
        if pattern in bindings:
            if bindings[pattern] is node:
                yield bindings
            return
        for goals in self._ways(pattern, node):
            # One level for each goal that is met so far, with the other ways to meet it.
            levels: list[Iterator[Bindings]] = [iter([bindings])]
            while levels:
                if (found := next(levels[-1], None)) is None:
                    levels.pop()
                elif len(levels) > len(goals):
                    yield {**found, pattern: node}
                else:
                    levels.append(self._solve(*goals[len(levels) - 1], found))

    def _ways(self, pattern: DFPattern, node: Expr) -> Iterator[Goals]:
        """The alternative lists of smaller matches, any of which makes `pattern` match `node`."""
        match pattern, node:
            case p.CallPattern(), Call():
                yield from _call_ways(pattern, node)
            case p.WildcardPattern(pattern=DFPattern() as target), _:
                if not self._is_repeated(pattern):
                    yield [(target, node)]
                elif self._ask(self.match, target, node):
                    yield []
            case (p.WildcardPattern(), _) | (p.ConstantPattern(), Constant()):
                yield []
            case p.ExprPattern(), _ if _is_same(pattern.expr, node):
                yield []
            case p.VarPattern(), Var() if pattern.name in ("", node.name_hint):
                yield []
            case p.AltPattern(), _:
                yield from ([(side, node)] for side in (pattern.left, pattern.right))
            case p.Constraint(), _ if self._meets(pattern, node):
                yield [(pattern.pattern, node)]
            case p.TuplePattern(), Tuple():
                yield from _paired(pattern.fields, node.fields)
            case p.TupleGetItemPattern(), TupleGetItem() if pattern.index in (-1, node.index):
                yield [(pattern.tuple, node.tuple_value)]
            case p.FunctionPattern(), Function():
                yield from ([*goals, (pattern.body, node.body)] for goals in _paired(pattern.params, node.params))
            case (p.IfPattern(), If()) | (p.LetPattern(), Let()):
                yield from _paired(pattern.children, node.children)
            case p.DominatorPattern(), _ if self._ask(self.match, pattern.child, node) is not None:
                parent = self._ask(self._parent, pattern, node)
                if parent is not None and self._graph.dominates(node, parent):
                    yield [(pattern.child, node), (pattern.parent, parent)]

    def _meets(self, pattern: p.Constraint, node: Expr) -> bool:
        if isinstance(pattern, p.AttrPattern):
            return _has_attributes(node, pattern)
        match pattern, self._graph.type_of(node):
            case p.TypePattern(), found:
                return structural_equal(pattern.type, found)
            case p.DataTypePattern(), TensorType(dtype=dtype):
                return pattern.dtype == dtype
            case p.ShapePattern(), TensorType(shape=shape):
                return structural_equal(pattern.shape, shape)
        return False

    def _parent(self, pattern: p.DominatorPattern, node: Expr) -> Expr | None:
        """The nearest node that matches `pattern.parent` and in which all the ways back from `node` meet."""
        ends = set(_computed_operands(node))
        while ends:
            last = max(ends, key=self._graph.position.__getitem__)
            if len(ends) == 1 and self._ask(self.match, pattern.parent, last) is not None:
                return last
            on_path = self._ask(self.match, pattern.path, last)
            if on_path is None or (earlier := self._ask(self._parent, pattern, last)) is None:
                return None
            ends = ends - {last} | {earlier}
        return None


def _computed_operands(node: Expr) -> list[Expr]:
    operands = node.args if isinstance(node, Call) else node.children
    return [operand for operand in dict.fromkeys(operands) if operand.children]


def _is_same(wanted: Expr, node: Expr) -> bool:
    if type(wanted) is not type(node) or isinstance(node, Op):
        return wanted is node
    # Types first, to spare reading a large constant.
    return (not isinstance(node, Constant) or wanted.known_type == node.known_type) and structural_equal(wanted, node)


def _has_attributes(node: Expr, pattern: p.AttrPattern) -> bool:
    if isinstance(node, Op):
        found = {name: node.get_attr(name) for name in pattern.attrs if node.has_attr(name)}
    elif isinstance(node, Call | Function):
        found = dict(node.attrs or {})
    else:
        return False
    return all(name in found and structural_equal(found[name], value) for name, value in pattern.attrs.items())


def _paired(patterns: Sequence[DFPattern] | None, nodes: Sequence[Expr]) -> Iterator[Goals]:
    if patterns is None:
        yield []
    elif len(patterns) == len(nodes):
        yield list(zip(patterns, nodes, strict=True))


def _binary(pattern: DFPattern, name: str) -> Sequence[DFPattern]:
    """The two operands, if `pattern` is a call of the operator `name`."""
    match pattern:
        case p.CallPattern(op=p.ExprPattern(expr=Op() as op), args=[a, b]) if op.name == name:
            return a, b
    return ()


def _call_ways(pattern: p.CallPattern, call: Call) -> Iterator[Goals]:
    name = call.op.name if isinstance(call.op, Op) else ""
    commutes = name in ("add", "multiply") and _binary(pattern, name)
    for args in (call.args, call.args[::-1]) if commutes else (call.args,):
        yield from ([(pattern.op, call.op), *goals] for goals in _paired(pattern.args, args))
    if isinstance(call.known_type, TensorType) and call.known_type.dtype not in dtypes.FLOATS:
        return  # Integer division rounds, so it matters where the brackets are.
    if name == "multiply" and (quotient := _binary(pattern, "divide")) and (both := _binary(quotient[0], "multiply")):
        for a, b in (both, both[::-1]):  # (a * b) / c as a * (b / c).
            yield from _regrouped(a * (b / quotient[1]), call)
    if name == "divide" and (both := _binary(pattern, "multiply")):
        for a, b in (both, both[::-1]):  # (a / c) * b as (a * b) / c.
            if quotient := _binary(a, "divide"):
                yield from _regrouped(quotient[0] * b / quotient[1], call)


def _regrouped(pattern: p.CallPattern, call: Call) -> Iterator[Goals]:
    """The operands alone: they are smaller than `call`, so the search cannot regroup for ever."""
    for args in (call.args, call.args[::-1]) if _binary(pattern, "multiply") else (call.args,):
        yield from _paired(pattern.args, args)

"""A function's body as partitioning sees it: which node feeds which, and which nodes may be evaluated together."""

from collections.abc import Hashable, Sequence
from functools import cached_property

from baton import ir
from baton.compiler.passes.effects import Effects, is_stateful
from baton.ir import Call, Expr, Function, IRModule, Op, Tuple, TupleGetItem
from baton.ir.scopes import Scope, bodies

_WHOLE = ("Composite", "Primitive", "Compiler")


def is_whole(node: Expr) -> bool:
    """Whether `node` is a function that stands for one operator, so that partitioning never looks into it."""
    return isinstance(node, Function) and any(node.attrs.get(key) for key in _WHOLE) and not ir.free_vars(node)


def name_of(call: Call) -> str:
    """The operator or the composite that an operation calls."""
    if isinstance(call.op, Function):
        return str(call.op.attrs.get("Composite", "a fused function"))
    assert isinstance(call.op, Op)
    return call.op.name


class Dataflow:
    def __init__(self, root: Expr) -> None:
        self.root = root
        self.nodes: list[Expr] = []  # Operands first.
        self.edges: list[tuple[Expr, Expr]] = []  # A user and its operand, in the order in which users get them.
        self.operations: set[Call] = set()  # The calls of operators and of whole functions.
        self._whole: dict[Expr, bool] = {}
        seen, stack = {root}, [(root, iter(self.operands(root)))]
        while stack:
            node, operands = stack[-1]
            for operand in operands:
                if operand not in seen:
                    seen.add(operand)
                    stack.append((operand, iter(self.operands(operand))))
                    break
                self.edges.append((node, operand))
            else:
                stack.pop()
                self.nodes.append(node)
                if stack:
                    self.edges.append((stack[-1][0], node))
                if isinstance(node, Call) and (isinstance(node.op, Op) or self._is_whole(node.op)):
                    self.operations.add(node)

    def _is_whole(self, node: Expr) -> bool:
        if type(node) is Function and node not in self._whole:
            self._whole[node] = is_whole(node)
        return self._whole.get(node, False)

    def operands(self, node: Expr) -> Sequence[Expr]:
        if isinstance(node, Call) and (isinstance(node.op, Op) or self._is_whole(node.op)):
            return node.args
        return () if self._is_whole(node) else node.children

    def is_movable(self, node: Expr) -> bool:
        """Whether `node` is of a kind that a subgraph can hold. Control flow and references stay on the host."""
        return node in self.operations or isinstance(node, Tuple | TupleGetItem)

    def contexts(self, effects: Effects) -> dict[Expr, Hashable]:
        """Nodes with equal contexts always run together, see the same variables, and have no effect between them."""
        contexts: dict[Expr, Hashable] = {}
        epoch = 0
        for node in self.nodes:
            if isinstance(node, Call) and isinstance(node.op, Op):
                epoch += is_stateful(node.op)
            elif not self.is_movable(node):
                epoch += bool(effects[node])
            contexts[node] = self._scopes[node], epoch
        return contexts

    @cached_property
    def _scopes(self) -> dict[Expr, Scope]:
        """As `ir.scopes.Scopes` finds them, except that the body of a let is a scope too."""
        homes = {self.root: Scope()}
        if {Function, ir.If, ir.Let, ir.Match}.isdisjoint(map(type, self.nodes)):
            return dict.fromkeys(self.nodes, homes[self.root])
        for node in reversed(self.nodes):
            home, operands = homes[node], self.operands(node)
            inner = [node.body] if isinstance(node, ir.Let) else bodies(node) if operands else []
            places = [(operand, Scope(home)) for operand in inner]
            evaluated_first = operands[: len(operands) - len(inner)]
            if isinstance(node, ir.Match):  # Its clauses' variables stand between its bodies.
                evaluated_first = [node.data, *(operand for operand in operands if isinstance(operand, ir.Var))]
            for operand, scope in (*places, *((operand, home) for operand in evaluated_first)):
                homes[operand] = scope.common(homes[operand]) if operand in homes else scope
        return homes


def host_functions(module: IRModule) -> list[tuple[ir.GlobalVar, Function]]:
    """The global functions that partitioning may cut up."""
    sealed = (*_WHOLE, "Extern", "SkipOptimization")
    return [(name, f) for name, f in module.functions.items() if not any(f.attrs.get(key) for key in sealed)]

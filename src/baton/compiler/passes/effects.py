"""What evaluating a node may do besides giving a value. Failing and never finishing do not count."""

from collections import defaultdict
from enum import IntEnum

from baton import ir
from baton.compiler.passes.bindings import let_values
from baton.ir import Call, Expr, Function, IRModule, Op


class Effect(IntEnum):
    """Each allows a pass less than the one before."""

    NONE = 0
    ALLOCATES = 1  # It may be moved or dropped, but not repeated.
    READS = 2  # It may be dropped.
    WRITES = 3


_OF_REFERENCES = {ir.RefCreate: Effect.ALLOCATES, ir.RefRead: Effect.READS, ir.RefWrite: Effect.WRITES}


def is_stateful(op: Op) -> bool:
    return bool(op.get_attr("TOpIsStateful"))


class Effects:
    """The effect of each node of a program. A call of a function that cannot be told may do anything."""

    def __init__(self, program: Expr | IRModule) -> None:
        functions = program.functions if isinstance(program, IRModule) else {}
        nodes = ir.post_order(ir.Tuple(functions.values()) if isinstance(program, IRModule) else program)
        self._callees: dict[Expr, Expr] = dict(functions.items())
        for variable, value in reversed(let_values(nodes).items()):  # From the outermost let inwards.
            self._callees[variable] = self._callees.get(value, value)
        self._effects = {node: effect for node in nodes if (effect := self._own(node))}
        if self._effects:
            self._spread(nodes)

    def __getitem__(self, node: Expr) -> Effect:
        return self._effects.get(node, Effect.NONE)

    def _own(self, node: Expr) -> Effect:
        if not isinstance(node, Call):
            return _OF_REFERENCES.get(type(node), Effect.NONE)
        if isinstance(node.op, Op):
            return Effect.WRITES if is_stateful(node.op) else Effect.NONE
        known = isinstance(self._callees.get(node.op, node.op), Function | ir.Constructor)
        return Effect.NONE if known else Effect.WRITES

    def _spread(self, nodes: list[Expr]) -> None:
        uses = ir.use_counts(nodes)
        evaluators: defaultdict[Expr, list[Expr]] = defaultdict(list)
        for node in nodes:
            for child in () if isinstance(node, Function) else node.children:
                evaluators[child].append(node)
            if isinstance(node, Call) and isinstance(callee := self._callees.get(node.op, node.op), Function):
                evaluators[callee.body].append(node)
        waiting = list(self._effects)
        while waiting:
            node = waiting.pop()
            if uses[node] > 1:  # It happens at its first use, so dropping that one would move it.
                self._effects[node] = Effect.WRITES
            for evaluator in evaluators[node]:
                if self[evaluator] < self[node]:
                    self._effects[evaluator] = self[node]
                    waiting.append(evaluator)

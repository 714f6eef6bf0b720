"""Finding the regions whose layers decide a size or a condition, where a small error would change the whole result.

Dependence is traced backwards from each `baton.measure` and each condition, through regions, native branches and loops,
and calls. It errs on the safe side: a closure may be any closure, a reference any reference, and a tuple in a register
depends on all its fields.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from itertools import count

from baton import ir
from baton.base import dtypes
from baton.compiler.control import Branch, Exit, Loop, is_control
from baton.compiler.passes.resolve_shapes import depends_on_data
from baton.compiler.vm.statements import Body, Graph, Statement, walk
from baton.ir import Call, Expr, Fusion, TensorType
from baton.ops.base import Movement
from baton.ops.creation import NdarraySize, ShapeOf

# What depends on something without being a register. A `Body` stands for its result.
_DECISIONS, _REFERENCES, _CLOSURE_RESULTS = "decisions", "references", "results of closures"


def deciding_regions(bodies: Iterable[Body]) -> set[Graph]:
    """The `bodies` are tidied."""
    flow = _Dependence()
    for body in bodies:
        for statement in walk(body.block):
            flow.add(statement, body)
    deciding = flow.behind(_DECISIONS)
    return {graph for graph, layers in flow.layers.items() if not deciding.isdisjoint(layers)}


class _Dependence:
    def __init__(self) -> None:
        self._sources: defaultdict[Hashable, list[Hashable]] = defaultdict(list)
        self.layers: dict[Graph, list[Expr]] = {}

    def behind(self, value: Hashable) -> set[Hashable]:
        found, waiting = {value}, [value]
        while waiting:
            waiting += (new := set(self._sources[waiting.pop()]) - found)
            found |= new
        return found

    def _pair(self, values: Iterable[Hashable], sources: Iterable[Hashable]) -> None:
        for value, source in zip(values, sources, strict=False):
            self._sources[value].append(source)

    def add(self, statement: Statement, body: Body) -> None:
        results: list[Hashable] = [body] if statement.op.startswith(("return", "tail_")) else [*statement.results]
        sources: list[Hashable] = [*statement.operands]
        match statement.op, statement.value:
            case "region", Graph() as graph:
                self.layers[graph] = list(filter(_may_hold_products, self._add_graph(graph)))
                self._pair(results, graph.outputs)
                return
            case "measure" | "test", _:
                results = [_DECISIONS]
            case "call" | "tail_call", Body() as callee:
                self._pair(callee.params, sources)
                sources = [callee]
            case "closure", Body() as callee:  # What it captures is the same value inside it.
                self._pair(callee.params, count())
                results, sources = [_CLOSURE_RESULTS], [callee]
            case "apply" | "tail_apply", _:  # A number stands for the arguments of closures at that position.
                self._pair(count(), sources[1:])
                sources = [_CLOSURE_RESULTS]
            case "ref" | "write", _:
                results = [_REFERENCES]
            case "read", _:
                sources = [_REFERENCES]
        for result in results:
            self._sources[result] += sources

    def _add_graph(self, graph: Graph) -> Iterator[Expr]:
        """Gives its nodes, with those in the arms of its branches and loops."""
        waiting = ir.post_order(ir.Tuple(graph.outputs), set(graph.inputs))
        owners: dict[Expr, Call] = {}  # The loop that a branch ends or continues.
        while waiting:
            yield (node := waiting.pop())
            if isinstance(node, Call) and is_control(node):
                self._add_control(node, owners)
                waiting += (inner for arm in node.attrs.arms for inner in ir.post_order(arm.function.body))
            elif isinstance(node, ir.TupleGetItem) and is_control(node.tuple_value):
                self._sources[node].append((node.tuple_value, node.index))
            elif not (isinstance(node, Call) and isinstance(node.attrs, ShapeOf | NdarraySize)):
                self._sources[node] += node.children
                if depends_on_data(node):
                    self._sources[_DECISIONS] += node.children

    def _add_control(self, call: Call, owners: dict[Expr, Call]) -> None:
        operands, owner = call.args[0].children, owners.get(call, call)
        if isinstance(call.attrs, Branch):
            self._sources[_DECISIONS].append(operands[0])
        for arm in call.attrs.arms:
            self._pair(arm.function.params, operands)
            _, value = arm.function.body.children
            if arm.exit is Exit.BRANCH:
                owners[value] = owner
            elif arm.exit is Exit.AGAIN:
                assert isinstance(owner.attrs, Loop)
                self._pair(owner.attrs.arms[0].function.params, value.children)
            else:
                self._pair(((owner, index) for index in count()), value.children)


def _may_hold_products(node: Expr) -> bool:
    if not isinstance(node, Call) or is_control(node) or node.attrs.op.fusion <= Fusion.BROADCAST:
        return False
    if isinstance(node.attrs, Movement | ShapeOf | NdarraySize):
        return False
    types = (leaf.known_type for leaf in ir.leaves(*node.args))
    return any(not isinstance(type_, TensorType) or type_.dtype in dtypes.FLOATS for type_ in types)

"""Loops and conditions, over tensors that keep their shapes; and the operators of resource variables."""

from collections.abc import Callable, Iterable, Sequence
from operator import is_not

from baton import ir
from baton.base.errors import UnsupportedError
from baton.frontends.loops import while_loop
from baton.frontends.tflite.reader import Tensor
from baton.frontends.tflite.registry import EncodedTensor, Node, converts
from baton.frontends.tflite.variables import RESOURCE, Resource
from baton.ir import Expr
from baton.ops.base import fields_of
from baton.ops.shape import reshape


def _require_same_types(ones: ir.Tuple, others: ir.Tuple, what: str) -> None:
    if ones.checked_type != others.checked_type:
        raise UnsupportedError(f"{what} differ in type or shape: {ones.checked_type} and {others.checked_type}")


def repeat(
    initial: Sequence[Expr],
    goes_on: Callable[[Sequence[Expr]], Expr],
    step: Callable[[Sequence[Expr]], Sequence[Expr]],
) -> list[Expr]:
    """The last state. The two functions may read only the state and constants."""
    params = [ir.Var("state", value.checked_type) for value in initial]
    following = ir.Tuple(step(params))
    _require_same_types(ir.Tuple(params), following, "the values before and after an iteration")
    return fields_of(while_loop(params, reshape(goes_on(params), ()), following.fields, initial))


class _Carrier:
    """Packs what goes into and out of a node's subgraphs: its tensors but for handles, and then the variables."""

    def __init__(self, node: Node, tensors: Sequence[Tensor | None]) -> None:
        self._node, self._outside = node, dict(node.variables.values)
        self._variables = node.variables.changing() if node.reaches_variables else {}
        self._places = [place for place, tensor in enumerate(tensors) if tensor and tensor.dtype != RESOURCE]

    def packed(self, values: Sequence[Expr]) -> list[Expr]:
        current = self._node.variables.values
        return [*(values[place] for place in self._places), *(current[variable] for variable in self._variables)]

    def unpacked(self, packed: Sequence[Expr], values: Sequence[Expr]) -> list[Expr]:
        """`values` with the tensors of `packed`. The variables take theirs, and those that a subgraph made end."""
        self.set_variables(packed[len(self._places) :])
        carried = dict(zip(self._places, packed, strict=False))
        return [carried.get(place, value) for place, value in enumerate(values)]

    def set_variables(self, values: Iterable[Expr] = ()) -> None:
        """Without `values`, back to what they were before the node."""
        self._node.variables.values = self._outside | dict(zip(self._variables, values, strict=False))

    def require_same_handles(self, ones: Sequence[Expr], others: Sequence[Expr]) -> None:
        resource = self._node.variables.resource
        for place, (one, other) in enumerate(zip(ones, others, strict=True)):
            if place not in self._places and resource(one) != resource(other):
                raise UnsupportedError("which variable it gives depends on the values of the inputs")


@converts("WHILE")
def loop(node: Node, *operands: EncodedTensor) -> list[Expr]:
    initial, carrier = [operand.expr for operand in operands], _Carrier(node, node.operation.inputs)

    def goes_on(state: Sequence[Expr]) -> Expr:
        inputs = carrier.unpacked(state, initial)
        condition = node.subgraph(node.options["cond_subgraph_index"], inputs)[0]
        if any(map(is_not, carrier.packed(inputs), state)):
            raise UnsupportedError("its condition assigns a variable")
        return condition

    def step(state: Sequence[Expr]) -> list[Expr]:
        results = node.subgraph(node.options["body_subgraph_index"], carrier.unpacked(state, initial))
        carrier.require_same_handles(initial, results)
        return carrier.packed(results)

    return carrier.unpacked(repeat(carrier.packed(initial), goes_on, step), initial)


@converts("IF")
def branch(node: Node, condition: EncodedTensor, *operands: EncodedTensor) -> list[Expr]:
    inputs, carrier = [operand.expr for operand in operands], _Carrier(node, node.operation.outputs)
    if (decided := node.known(condition.expr)) is not None:  # The other branch need not fit these shapes.
        return node.subgraph(node.options["then_subgraph_index" if decided else "else_subgraph_index"], inputs)

    def arm(name: str) -> tuple[list[Expr], ir.Tuple]:
        carrier.set_variables()
        results = node.subgraph(node.options[f"{name}_subgraph_index"], inputs)
        return results, ir.Tuple(carrier.packed(results))

    (results, ones), (other_results, others) = arm("then"), arm("else")
    carrier.require_same_handles(results, other_results)
    _require_same_types(ones, others, "the results of its branches")
    return carrier.unpacked(fields_of(ir.If(reshape(condition.expr, ()), ones, others)), results)


@converts("CALL_ONCE")
def call_once(node: Node) -> list[Expr]:
    """Its graph was run ahead of the others, and gave the variables their initial values."""
    return []


@converts("VAR_HANDLE")
def variable_handle(node: Node) -> Expr:
    return node.variables.handle(Resource.of(node.operation))


@converts("READ_VARIABLE")
def read_variable(node: Node, handle: EncodedTensor) -> Expr:
    return node.variables.read(node.variables.resource(handle.expr))


@converts("ASSIGN_VARIABLE")
def assign_variable(node: Node, handle: EncodedTensor, value: EncodedTensor) -> list[Expr]:
    node.variables.values[node.variables.resource(handle.expr)] = value.expr
    return []

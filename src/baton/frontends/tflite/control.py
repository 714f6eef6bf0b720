"""Loops and conditions, over tensors that keep their shapes."""

from collections.abc import Callable, Sequence

from baton import ir
from baton.base.errors import UnsupportedError
from baton.frontends.tflite.registry import EncodedTensor, Node, converts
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
    state, following = ir.Tuple(params), ir.Tuple(step(params))
    _require_same_types(state, following, "the values before and after an iteration")
    name = ir.Var("loop", ir.FuncType([param.checked_type for param in params], state.checked_type))
    again = name(*following.fields)
    again.remember_type(state.checked_type)
    start = name(*initial)
    start.remember_type(state.checked_type)
    function = ir.Function(params, ir.If(reshape(goes_on(params), ()), again, state), state.checked_type)
    return fields_of(ir.Let(name, function, start))


@converts("WHILE")
def loop(node: Node, *initial: EncodedTensor) -> list[Expr]:
    return repeat(
        [operand.expr for operand in initial],
        lambda state: node.subgraph(node.options["cond_subgraph_index"], state)[0],
        lambda state: node.subgraph(node.options["body_subgraph_index"], state),
    )


@converts("IF")
def branch(node: Node, condition: EncodedTensor, *operands: EncodedTensor) -> list[Expr]:
    inputs = [operand.expr for operand in operands]
    if (decided := node.known(condition.expr)) is not None:  # The other branch need not fit these shapes.
        return node.subgraph(node.options["then_subgraph_index" if decided else "else_subgraph_index"], inputs)
    ones, others = (ir.Tuple(node.subgraph(node.options[f"{arm}_subgraph_index"], inputs)) for arm in ("then", "else"))
    _require_same_types(ones, others, "the results of its branches")
    return fields_of(ir.If(reshape(condition.expr, ()), ones, others))

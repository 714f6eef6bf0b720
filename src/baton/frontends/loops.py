"""A `while` loop as Relay has it: a local function that calls itself in tail position."""

from collections.abc import Collection, Iterable, Iterator, Sequence

from baton import ir
from baton.base import dims, dtypes
from baton.ir import Expr
from baton.ops.assumption import conditions_of


def while_loop(state: Sequence[Expr], goes_on: Expr, following: Iterable[Expr], start: Iterable[Expr]) -> ir.Let:
    """The last values of the variables `state`, which go from `start` to `following` while `goes_on` holds."""
    result = ir.TupleType(variable.checked_type for variable in state)
    loop = ir.Var("loop", ir.FuncType(result.fields, result))
    again, first = loop(*following), loop(*start)
    again.remember_type(result)  # A call cannot tell it where `Any` meets a size.
    first.remember_type(result)
    params = [variable for variable in state if isinstance(variable, ir.Var)]
    return ir.Let(loop, ir.Function(params, ir.If(goes_on, again, ir.Tuple(state)), result), first)


def hoisting(loop: ir.Let, invariants: Iterable[Expr]) -> Expr:
    """A shared node is computed where it is used, which for these would be in every iteration."""
    outer = dict.fromkeys(invariants)
    computed = (x for x in (*outer, *_steady_layers(loop.value, outer)) if not isinstance(x, ir.Var | ir.Constant))
    hoisted = {x: ir.Var("outer", x.checked_type) for x in computed}
    whole = loop.with_children([loop.var, ir.substitute(loop.value, hoisted), loop.body])
    for value, variable in hoisted.items():
        whole = ir.Let(variable, value, whole)
    return whole


def _steady_layers(function: Expr, invariants: Collection[Expr]) -> Iterator[Expr]:
    """The heavy operators that give the same in every iteration, such as the keys of a decoder's attention."""
    steady = set(invariants)
    for node in ir.post_order(function, invariants):
        if isinstance(node, ir.Constant):
            steady.add(node)
        elif ir.is_operator_call(node) and node.args and steady.issuperset(node.args) and _cannot_fail(node):
            steady.add(node)
            if node.attrs.op.fusion is ir.Fusion.OUT_ELEMWISE_FUSABLE:
                yield node


def _cannot_fail(call: ir.Call) -> bool:
    """So that it may run even if the loop does not: plain arithmetic on floats, whose sizes are known to agree."""
    types = [value.known_type for value in (call, *call.args)]
    tensors = [type_ for type_ in types if isinstance(type_, ir.TensorType) and type_.dtype in dtypes.FLOATS]
    if len(tensors) < len(types) or call.attrs.op.get_attr("TOpIsStateful"):
        return False
    given = {symbol for tensor in tensors[1:] for size in tensor.shape for symbol in dims.symbols(size)}
    is_named = not any(dims.ANY in tensor.shape for tensor in tensors)
    return is_named and call.attrs.symbols() <= given and not conditions_of([call])

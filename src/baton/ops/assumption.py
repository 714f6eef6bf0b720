"""What a model was built to rely on, for it to check when it is given its inputs."""

from collections.abc import Iterable, Mapping

from baton import ir
from baton.base import dims
from baton.base.dims import Condition, Shape
from baton.base.errors import OpError
from baton.ir import Call, Expr, Fusion, TensorType, operator
from baton.ops.base import Gradients, Operator, fields_of


@operator("baton.assume", Fusion.ELEMWISE)
class Assume(Operator):
    """`data`, provided that each of `sizes` is at least its entry in `least`."""

    sizes: Shape
    least: Shape

    def infer(self, data: TensorType) -> TensorType:
        for size, least in zip(self.sizes, self.least, strict=True):
            if not dims.at_least(size, least):
                raise OpError(f"the model holds only for sizes with {size} >= {least}")
        return data

    def expand(self, data: Expr) -> Expr:
        return data

    def decompose(self, data: Expr) -> None:
        """It stays, to be checked."""

    def gradient(self, data: Expr, *, out: Expr, grad: Expr) -> Gradients:
        return [grad]


def conditions_of(nodes: Iterable[Expr]) -> dict[Condition, Call]:
    """What the type rules of `nodes` take on trust, and that no size is negative; each with its first call."""
    found: dict[Condition, Call] = {}
    for node in nodes:
        if ir.is_operator_call(node) and node.known_type is not None:
            with dims.recording() as conditions:
                result = node.attrs.check(*(operands := [arg.checked_type for arg in node.args]))
                given = {size for operand in operands for size in _symbolic_sizes(operand)}
                for size in _symbolic_sizes(result):
                    if size not in given and size is not dims.ANY and not dims.nonnegative(size):
                        conditions.append(Condition(size, ">=", 0))
            for condition in conditions:
                found.setdefault(condition, node)
    return found


def _symbolic_sizes(type_: ir.Type) -> list[dims.Dim]:
    if isinstance(type_, TensorType):
        return [size for size in type_.shape if isinstance(size, dims.Dim)]
    return [size for field in type_.children for size in _symbolic_sizes(field)]


def keep_conditions(body: Expr, values: Iterable[Expr], used: Iterable[Expr] = ()) -> Expr:
    """`body`, which also checks the conditions of the `values` that neither it nor `used` computes.

    Sizes that were read off a tensor's type are right only if these hold, whether or not the tensor is needed.
    """
    alive = dict.fromkeys(ir.post_order(ir.Tuple([body, *used])))
    dead, waiting = dict[Expr, None](), list(values)[::-1]
    while waiting:  # Not into branches and functions, which may never run.
        node = waiting.pop()
        is_plain = ir.is_operator_call(node) or isinstance(node, ir.Tuple | ir.TupleGetItem)
        if is_plain and node not in alive and node not in dead:
            dead[node] = None
            waiting += node.children
    lost = conditions_of(dead)
    for condition in conditions_of(alive) if lost else ():
        lost.pop(condition, None)
    return _assuming(body, lost) if lost else body


def _assuming(value: Expr, conditions: Mapping[Condition, Call]) -> Expr:
    if not isinstance(value.checked_type, TensorType):
        fields = fields_of(value)
        return ir.Tuple([_assuming(fields[0], conditions), *fields[1:]]) if fields else value
    for condition, call in conditions.items():
        sides = (condition.left, condition.right)
        assume = Assume(sides, sides[::-1]) if condition.relation == "==" else Assume(sides[:1], sides[1:])
        value = Call(assume.op, [value], assume, span=call.span)
    return value

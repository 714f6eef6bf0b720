"""Counts that a graph does not state. Exporters compare sizes as floats, and write a `for` as `while i < n`."""

from collections.abc import Mapping
from functools import reduce

from baton.base import dims, dtypes
from baton.base.dims import Size
from baton.frontends.onnx.registry import Node
from baton.ir import Call, Expr
from baton.ops.binary import Add, Less, LogicalAnd
from baton.ops.shape import ExpandDims, Reshape, Squeeze
from baton.ops.unary import Cast

_WIDE = ("int64", "float32", "float64")  # They hold any count of elements or iterations that occurs.


def whole(node: Node, x: Expr) -> Size | None:
    """The whole number that is the one element of `x`, if it follows from constants and shapes."""
    if (value := node.static(_bare(x))) is None or value.size != 1:
        return None
    number = value.item()
    return number if isinstance(number, dims.Dim) else int(number) if float(number).is_integer() else None


def counts(node: Node, variable: Expr, following: Expr) -> bool:
    """Whether an iteration adds 1 to this integer."""
    counter, step = _offset(node, following)
    return variable.tensor_type.dtype in ("int32", "int64") and counter is variable and step == 1


def margin(node: Node, condition: Expr, counters: Mapping[Expr, Size]) -> Size | None:
    """For `a < b and c < d`, the lesser of `b - a` and `d - c`; None for any other condition.

    Each left side is one of the `counters`, whose values are given, plus a constant. With no counters it is a size.
    """
    waiting, margins = [condition], list[Size]()
    while waiting:
        match part := _bare(waiting.pop()):
            case Call(LogicalAnd(), sides):
                waiting += sides
            case Call(Less(), [left, right]):
                counter, offset = _offset(node, left)
                low, high = counters.get(counter) if counters else whole(node, counter), whole(node, right)
                if low is None or high is None:
                    return None
                margins.append(high - low - offset)
            case _ if whole(node, part) != 1:
                return None
    return reduce(dims.minimum, margins) if margins else None


def _offset(node: Node, x: Expr) -> tuple[Expr, int]:
    """`x` as something plus a constant."""
    match x := _bare(x):
        case Call(Add(), [first, second]) if isinstance(offset := whole(node, second), int):
            return _bare(first), offset
    return x, 0


def _bare(x: Expr) -> Expr:
    """Without the reshapes and casts that keep its value."""
    while True:
        match x:
            case Call(ExpandDims() | Reshape() | Squeeze(), [inner]):
                x = inner
            case Call(Cast(dtype=dtype), [inner]) if dtype in _WIDE and inner.tensor_type.dtype in dtypes.INTEGERS:
                x = inner
            case _:
                return x

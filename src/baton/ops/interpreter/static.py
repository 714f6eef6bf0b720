"""What can be known of a value before the model runs: a constant, or small integers that depend only on sizes."""

from typing import Any

import numpy as np

from baton import ir
from baton.base import dims, dtypes, limits
from baton.base.errors import InputError
from baton.ir import Expr, TensorType
from baton.ops.interpreter.evaluate import apply_operator

MOST_SIZES = 64  # A symbolic array describes a shape, so it is short.


class StaticValues:
    """Evaluates nodes on demand, and remembers. Symbolic values are object arrays of `dims.Size`."""

    def __init__(self) -> None:
        self._values: dict[Expr, Any] = {}

    def __call__(self, expr: Expr) -> Any:
        """The value of `expr`, or None if it depends on the inputs' contents."""
        return self._values[expr] if expr in self._values else ir.drive(self._find(expr))

    def _find(self, node: Expr) -> ir.Steps[Any]:
        if node not in self._values:
            self._values[node] = yield self._compute(node)
        return self._values[node]

    def _compute(self, node: Expr) -> ir.Steps[Any]:
        if isinstance(node, ir.Constant):
            return node.value
        if not ir.is_operator_call(node) and not isinstance(node, ir.Tuple | ir.TupleGetItem):
            return None
        if isinstance(node, ir.Call) and (expansion := node.attrs.expand(*node.args)) is not None:
            return (yield self._find(expansion))
        operands = []
        for child in node.children:
            operands.append((yield self._find(child)))
            if operands[-1] is None and not isinstance(node, ir.Tuple):
                return None
        if isinstance(node, ir.Call):
            return fold(node, operands)
        return operands[0][node.index] if isinstance(node, ir.TupleGetItem) else tuple(operands)


def known_value(expr: Expr, static: StaticValues) -> Any:
    """As `static` gives it. An operator that cannot do without the sizes that are still open makes it unknown."""
    try:
        return static(expr)
    except Exception:
        return None


def fold(call: ir.Call, operands: list[Any]) -> Any:
    """The value of a call of a primitive operator, given its operands' values; None if it cannot be told."""
    arrays = [array for operand in operands for array in (operand if isinstance(operand, tuple) else [operand])]
    result = call.checked_type
    if any(array is None for array in arrays) or not isinstance(result, TensorType):
        return None
    if call.attrs.op.get_attr("TOpIsStateful"):
        return None
    if isinstance(result.size, int) and result.size > max(limits.FOLDED_ELEMENTS, 8 * sum(a.size for a in arrays)):
        return None
    try:
        if not call.attrs.symbols() and all(array.dtype != object for array in arrays):
            return apply_operator(call.attrs, operands)
        small = isinstance(result.size, int) and result.size <= MOST_SIZES
        if not small or result.dtype in dtypes.FLOATS or any(a.dtype.name in dtypes.FLOATS for a in arrays):
            return None
        if call.attrs.symbols() and arrays:
            return None
        value = call.attrs.on_sizes(*map(_as_objects, operands))
    except InputError:  # It is for the running model to report, if it gets there.
        return None
    if value is None or any(isinstance(size, dims.Dim) for size in np.asarray(value).flat):
        return None if value is None or dims.ANY in list(np.asarray(value).flat) else np.asarray(value, object)
    return np.asarray(value).astype(dtypes.to_numpy(result.dtype))


def _as_objects(operand: Any) -> Any:
    return tuple(map(_as_objects, operand)) if isinstance(operand, tuple) else operand.astype(object)

"""Indices and conditions as numbers, for builders that turn loops into addresses."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from baton.base import dims
from baton.base.dims import Size, Symbol
from baton.base.errors import ScheduleError
from baton.ir import loops
from baton.ir.loops import Expr
from baton.ir.te import rewriting

_LOGIC: dict[str, Callable[..., Any]] = {
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "not": np.invert,
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
}


def evaluate(index: Size | Expr, values: Mapping[Symbol, Any]) -> Any:
    """An index, or a condition on indices, given a number or a NumPy array for each variable. Arrays broadcast."""
    match index:
        case int():
            return index
        case Symbol() if index in values:
            return values[index]
        case dims.FloorDiv():
            return evaluate(index.numerator, values) // evaluate(index.divisor, values)
        case dims.Extreme():
            pick = np.minimum if index.kind == "min" else np.maximum
            return pick(*(evaluate(operand, values) for operand in index.operands))
        case dims.Dim() if not isinstance(index, dims.Atom):
            total: Any = 0
            for atoms, term in index.terms.items():
                for atom in atoms:
                    term = term * evaluate(atom, values)
                total = total + term
            return total
        case loops.Const():
            return index.value
        case loops.Index():
            return evaluate(index.value, values)
        case loops.NonNegative():
            return np.greater_equal(evaluate(index.value, values), 0)
        case loops.Apply() if index.operation in _LOGIC:
            return _LOGIC[index.operation](*(evaluate(arg, values) for arg in index.args))
    raise ScheduleError(f"{index} does not follow from the loop variables")


def variables(index: Size | Expr) -> frozenset[Symbol]:
    """Those that an index or an expression depends on."""
    return frozenset(rewriting.symbols(index) if isinstance(index, Expr) else dims.symbols(index))

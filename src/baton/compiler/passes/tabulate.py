"""Looking up a costly function of one 8-bit value, such as a quantized activation, in a table of its results."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from baton import ir
from baton.base import dtypes
from baton.base.dtypes import BYTES, Array
from baton.ir import Call, Constant, Expr
from baton.ops.activation import Gelu, Softplus
from baton.ops.binary import Divide, Division, Power
from baton.ops.elementwise import Elementwise
from baton.ops.integer import LookUp, ScaleSteps, SnapSteps
from baton.ops.interpreter import apply_operator
from baton.ops.near_zero import Expm1
from baton.ops.qnn.parameters import converted
from baton.ops.qnn.rounding import RoundToInteger
from baton.ops.unary import Erf, Exp, Log, Sigmoid, Tanh

# In vector instructions, roughly.
_COSTS = {Divide: 6, SnapSteps: 4, RoundToInteger: 6}
_COSTS |= dict.fromkeys((Erf, Exp, Expm1, Gelu, Log, Power, Sigmoid, Softplus, Tanh), 30)
_GATHER_COST = 36


class _Table(NamedTuple):
    key: Expr  # Whole numbers from `low` up.
    low: int
    values: Array
    cost: int


def tabulate(body: Expr) -> Expr:
    nodes = ir.post_order(body, enter_functions=False)
    if not any(isinstance(node, Call) and isinstance(node.attrs, ScaleSteps | SnapSteps) for node in nodes):
        return body
    tables: dict[Expr, _Table] = {}
    users: defaultdict[Expr, list[Expr]] = defaultdict(list)
    for node in nodes:
        for child in node.children:
            users[child].append(node)
        if table := _extended(node, tables) or _started(node):
            tables[node] = table
    done: dict[Expr, Expr] = {}
    for node in nodes:
        table = tables.get(node)
        leaves = node is body or any(user not in tables or tables[user].key is user for user in users[node])
        if table and leaves and table.cost > _GATHER_COST:
            with ir.located(node.span):
                # Machines gather nothing narrower than 32 bits.
                dtype = table.values.dtype.name
                wide = table.values.astype(np.int32) if dtype in BYTES or dtype == "int16" else table.values
                done[node] = converted(LookUp(table.low)(done[table.key], Constant(wide)), dtype)
        else:
            done[node] = node.with_children([done.get(child, child) for child in node.children])
    return done[body]


def _started(node: Expr) -> _Table | None:
    if isinstance(node, Call) and isinstance(node.attrs, SnapSteps):
        return _Table(node, node.attrs.low, np.arange(node.attrs.low, node.attrs.high + 1, dtype=np.float32), 0)
    if (
        isinstance(type_ := node.checked_type, ir.TensorType)
        and type_.dtype in BYTES
        and not isinstance(node, Constant)
    ):
        low = int(dtypes.lowest(type_.dtype))
        return _Table(node, low, np.arange(low, low + 256).astype(type_.dtype), 0)
    return None


def _extended(node: Expr, tables: dict[Expr, _Table]) -> _Table | None:
    """The table of `node`, if it is computed from numbers and from tables of one key."""
    if not isinstance(node, Call) or not isinstance(node.attrs, Elementwise):
        return None
    known = [tables[arg] for arg in node.args if arg in tables]
    if len({table.key for table in known}) != 1 or node.tensor_type.shape != known[0].key.tensor_type.shape:
        return None
    values = [tables[arg].values if arg in tables else _number(arg) for arg in node.args]
    can_fail = isinstance(node.attrs, Division | Power) and node.tensor_type.dtype not in dtypes.FLOATS
    if can_fail or any(value is None for value in values):
        return None
    cost = max(table.cost for table in known) + _COSTS.get(type(node.attrs), 1)
    return known[0]._replace(values=apply_operator(node.attrs, values), cost=cost)


def _number(expr: Expr) -> Array | None:
    return expr.value.reshape(()) if isinstance(expr, Constant) and expr.value.size == 1 else None

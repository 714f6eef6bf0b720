"""Looking up a costly function of one 8-bit value, such as a quantized activation, in a table of its results."""

from collections.abc import Mapping

import numpy as np

from baton import ir
from baton.base import dtypes
from baton.base.dtypes import BYTES, Array
from baton.compiler.passes.matching import is_call, scalar
from baton.ir import Call, Constant, Expr
from baton.ops.activation import Gelu, Softplus
from baton.ops.binary import Divide, Division, Power
from baton.ops.dynamic import Require
from baton.ops.elementwise import Elementwise
from baton.ops.integer import LookUp, ScaleSteps, SnapSteps
from baton.ops.interpreter import evaluate
from baton.ops.near_zero import Expm1
from baton.ops.qnn.parameters import converted
from baton.ops.qnn.rounding import RoundToInteger
from baton.ops.unary import Erf, Exp, Log, Sigmoid, Tanh

# In vector instructions, roughly.
_COSTS = {Divide: 6, SnapSteps: 4, RoundToInteger: 6}
_COSTS |= dict.fromkeys((Erf, Exp, Expm1, Gelu, Log, Power, Sigmoid, Softplus, Tanh), 30)
_GATHER_COST = 36


def argument_of(node: Expr, arguments: Mapping[Expr, Expr]) -> Expr | None:
    """The one tensor that `node` is an elementwise function of, given the `arguments` of the nodes before it."""
    if not (isinstance(node, Call) and isinstance(node.attrs, Elementwise) and node.known_type):
        return None
    found = {arguments.get(arg, arg) for arg in node.args if scalar(arg) is None}
    return found.pop() if [each.tensor_type.shape for each in found] == [node.tensor_type.shape] else None


def every_byte(dtype: str) -> Array:
    """From the lowest up, as `LookUp` has its entries."""
    return (np.arange(256) + dtypes.lowest(dtype)).astype(dtype)


def _keys(node: Expr) -> Array | None:
    """All the values that its elements can take, if they are a short run of whole numbers."""
    if isinstance(node, Call) and isinstance(node.attrs, SnapSteps):
        return np.arange(node.attrs.low, node.attrs.high + 1, dtype=np.float32)
    return every_byte(node.tensor_type.dtype) if node.tensor_type.dtype in BYTES else None


def _may_fault(call: Call) -> bool:
    """Such a call may only see the values that do turn up."""
    return isinstance(call.attrs, Division | Power | Require) and call.tensor_type.dtype not in dtypes.FLOATS


def tabulate(body: Expr) -> Expr:
    nodes = ir.post_order(body, enter_functions=False)
    if not any(is_call(node, ScaleSteps | SnapSteps) for node in nodes):
        return body
    arguments: dict[Expr, Expr] = {}  # Of the nodes that a table can stand for.
    costs: dict[Expr, int] = {}
    for call in filter(ir.is_operator_call, nodes):
        argument = argument_of(call, arguments)
        if argument and not isinstance(argument, Constant) and _keys(argument) is not None and not _may_fault(call):
            arguments[call] = argument
            costs[call] = max(costs.get(arg, 0) for arg in call.args) + _COSTS.get(type(call.attrs), 1)
    users, done = ir.users_of(nodes), dict[Expr, Expr]()
    for node in nodes:
        is_last = node is body or any(user not in arguments for user in users[node])
        if is_last and costs.get(node, 0) > _GATHER_COST and (keys := _keys(arguments[node])) is not None:
            table = evaluate(ir.substitute(node, {arguments[node]: Constant(keys)})).ravel()
            dtype = table.dtype.name
            wide = table.astype(np.int32) if dtype in (*BYTES, "int16") else table  # Machines gather no fewer bits.
            with ir.located(node.span):
                done[node] = converted(LookUp(int(keys[0]))(done[arguments[node]], Constant(wide)), dtype)
        else:
            done[node] = ir.rebuilt(node, done)
    return done[body]

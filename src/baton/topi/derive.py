"""Tensor expressions from the operators' own definitions."""

from __future__ import annotations

import operator as python
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import baton.ops  # noqa: F401  Registers the operators.
from baton import ir, te
from baton.base import dtypes
from baton.base.dims import Size
from baton.base.errors import ArgumentError, UnsupportedError
from baton.ir import loops
from baton.ir.loops import Expr
from baton.ir.te import rewriting
from baton.ir.te.formulas import ComputeOp
from baton.ir.te.tensor import Extern, Read, Reduce, Tensor
from baton.ir.te.variables import as_value
from baton.ops.base import Operator, type_of
from baton.te.computing import scoped_tag, untagged
from baton.te.schedule import in_order
from baton.topi import tag
from baton.topi.utils import const_matrix

_TAGS = {ir.Fusion.ELEMWISE: tag.ELEMWISE, ir.Fusion.BROADCAST: tag.BROADCAST, ir.Fusion.INJECTIVE: tag.INJECTIVE}
_FOLDED: dict[str, Callable[[Any, Any], Any]] = {"lt": python.lt, "le": python.le, "eq": python.eq, "ne": python.ne}


class _Lent:
    """A number, standing in for a tensor with no axes."""

    def __init__(self, value: Any) -> None:
        self.tensor = ComputeOp("scalar", (), [as_value(value)]).output(0)


def scalar(value: Any, dtype: str | None = None) -> Any:
    """`value` as an input of `derive`, which leaves no stage for it."""
    return _Lent(loops.const(value, dtype) if dtype and isinstance(value, int | float) else value)


@ir.rule(Operator)
def _expand(call: ir.Call) -> ir.Expr | None:
    """op(x) -> the operators that define it"""
    expansion: ir.Expr | None = call.attrs.expand(*call.args)
    return expansion


def derive(operator: str, *inputs: Any, name: str = "", kind: str = "", **attrs: Any) -> Any:
    """The result of a Relay operator on tensors. It has a stage for each reduction, and one for the rest."""
    tensors: dict[ir.Expr, Any] = {}
    given: set[Tensor] = set()

    def variable(each: Any) -> Any:
        if isinstance(each, tuple | list):
            return list(map(variable, each))
        if not isinstance(each, Tensor | _Lent):
            raise ArgumentError(f"{operator} takes tensors, not {each!r}")
        tensor = each.tensor if isinstance(each, _Lent) else each
        given.update([each] if isinstance(each, Tensor) else [])
        tensors[node := ir.Var(tensor.name, type_of(tensor))] = tensor
        return node

    op = ir.Op.get(operator)
    call = op.build(**dict(zip(op.definition.inputs, map(variable, inputs), strict=True)), **attrs)
    call = ir.infer_types(ir.IRModule.from_expr(call))["main"].body if call.known_type is None else call
    with untagged():
        for node in ir.post_order(root := ir.rewrite(call, ir.Rules(_expand))):
            if node not in tensors:
                tensors[node] = _tensor(node, [tensors[child] for child in node.children], operator)
    label = name or f"T_{operator.rpartition('.')[2]}", scoped_tag("") or kind or _TAGS.get(op.fusion, "")
    if isinstance(results := tensors[root], list):
        return [_tidied(result, given, *label) for result in results]
    return _tidied(results, given, *label)


def _tensor(node: ir.Expr, operands: list[Any], operator: str) -> Any:
    if isinstance(node, ir.Tuple):
        return operands
    if isinstance(node, ir.TupleGetItem):
        return operands[0][node.index]
    if isinstance(node, ir.Constant):
        return const_matrix(node.value)
    if not isinstance(node, ir.Call) or type(node.attrs).compute is Operator.compute:
        raise UnsupportedError(f"{operator} has no tensor expression for these arguments")
    return node.attrs.compute(*operands)


def _folded(node: Expr) -> Expr:
    """What an operator does about unusual operands falls away where one is a constant, as in a shift by 8."""
    if not isinstance(node, loops.Apply):
        return node
    if node.operation == "select":
        return loops.select(*node.args)
    values: list[Any] = [
        arg.value for arg in node.args if isinstance(arg, loops.Const) and arg.dtype in dtypes.INTEGERS
    ]
    if len(values) == len(node.args) and node.operation in _FOLDED:
        return loops.const(_FOLDED[node.operation](*values), "bool")
    return loops.const(values[0] & values[1], node.dtype) if len(values) == 2 and node.operation == "and" else node


def _tidied(result: Tensor, given: set[Tensor], name: str, kind: str) -> Tensor:
    """`result`, with the formulas between it and the `given` tensors written into their readers."""
    if result in given:
        result = te.compute(result.shape, lambda *i, source=result: source[i])
    inner: list[Tensor] = in_order(
        [result], lambda tensor: [t for t in tensor.op.input_tensors if t not in given and t.body is not None]
    )
    if any(isinstance(tensor.body, Extern) for tensor in inner):  # Its loops read the tensors that they were given.
        return result
    made: dict[Tensor, Tensor] = {}

    def read(tensor: Tensor, indices: Sequence[Size | Expr]) -> Expr:
        new = made.get(tensor, tensor)
        if tensor in given or new.body is None or isinstance(new.body, Reduce):
            return new(*indices)
        return rewriting.element(new, indices, new.body, lambda source, at: source(*at))

    def stage(tensor: Tensor, body: Expr, name: str, kind: str) -> Tensor:
        if not isinstance(body, Reduce):
            return ComputeOp(name, tensor.op.axis, [body], kind).output(0)
        totals = [replace(body, dtype=source.dtype, result=number) for number, source in enumerate(body.sources)]
        return ComputeOp(name, tensor.op.axis, totals, kind).output(body.result)

    for tensor in inner:
        assert tensor.body is not None
        body = rewriting.substitute(tensor.body, {}, read, _folded)
        if tensor is not result:
            made[tensor] = stage(tensor, body, f"{name}_red", tag.COMM_REDUCE)
    made_totals = set(made.values())
    own = tuple(0 if axis.extent == 1 else axis for axis in result.axes)
    if (
        isinstance(body, Read)
        and body.tensor in made_totals
        and (body.indices, body.tensor.shape) == (own, result.shape)
    ):
        total: Any = body.tensor
        if total.op.num_outputs == 1:
            return stage(total, total.body, name, kind or tag.COMM_REDUCE)
    return stage(result, body, name, kind or tag.INJECTIVE)

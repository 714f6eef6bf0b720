"""Computing at compile time what depends only on constants and on the inputs' shapes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from baton import ir
from baton.base import dims, dtypes
from baton.base.errors import BatonError
from baton.compiler.passes.bindings import evaluation_order, is_annotation, let_values
from baton.compiler.passes.effects import Effects, is_stateful
from baton.ir import Call, Constant, Expr, Op, TensorType, Tuple, TupleGetItem, Type, rebuilt, rule
from baton.ops.base import Operator
from baton.ops.creation import Sizes, from_sizes
from baton.ops.interpreter import apply_operator
from baton.ops.interpreter.static import fold
from baton.ops.packed import PackPanels
from baton.ops.quantized_blocks import DequantizeBlocks

_SMALL = 1 << 20  # Elements. A larger result is folded only if it is not much larger than what it is made from.
_GROWTH = 8
_READ_ONLY_SHAPES = ("shape_of", "ndarray_size")


def _value(expr: Expr) -> Any:
    match expr:
        case Constant():
            return expr.value
        case Call(attrs=Sizes() as sizes):
            return sizes.on_sizes() if sizes.symbols() else sizes.reference().astype(dtypes.to_numpy(sizes.dtype))
        case Tuple():
            return tuple(map(_value, expr.fields))
    return None


def _is_too_large(size: int, operands: Sequence[Any]) -> bool:
    given = sum(np.size(x) for operand in operands for x in (operand if isinstance(operand, tuple) else [operand]))
    return size > max(_SMALL, _GROWTH * given)


@rule(Operator)
def fold_call(call: Call) -> Expr | None:
    """op(constants...) -> constant"""
    operands, result = list(map(_value, call.args)), call.checked_type
    if any(operand is None for operand in operands) or not isinstance(result, TensorType):
        return None
    if not isinstance(result.size, int) or (isinstance(call.attrs, Sizes) and call.attrs.symbols()):
        return None
    if _is_too_large(result.size, operands) and not isinstance(call.attrs, PackPanels):
        return None
    if isinstance(call.attrs, DequantizeBlocks) or (value := fold(call, operands)) is None:
        return None
    return from_sizes(value, result.dtype) if value.dtype == object else Constant(value)


def folded(call: Call, *, fold_qnn: bool = False) -> Expr | None:
    """A constant, or a tuple of them, for a call of any operator that a user can write; None if it has to stay."""
    assert isinstance(call.op, Op)
    operands = [_constant_value(arg) for arg in call.args]
    if call.op.name in _READ_ONLY_SHAPES and _is_static(type_ := call.args[0].known_type):
        assert isinstance(type_, TensorType)
        operands = [np.broadcast_to(np.zeros((), dtypes.to_numpy(type_.dtype)), type_.concrete_shape)]
    # A tensor that is made from nothing, such as zeros, is cheaper to make than to store.
    if not operands or any(operand is None for operand in operands) or call.attrs.symbols():
        return None
    if not _may_fold(call.op, fold_qnn) or isinstance(call.attrs, DequantizeBlocks):
        return None
    if _is_static(call.known_type) and _is_too_large(int(np.prod(call.tensor_type.concrete_shape)), operands):
        return None
    try:
        value = apply_operator(call.attrs, operands)
    except BatonError:  # It is for the running program to report, if it gets there.
        return None
    with ir.located(call.span):
        return _literal(value)


def _may_fold(op: Op, fold_qnn: bool) -> bool:
    if op.name.startswith("qnn."):
        return fold_qnn
    # Dropout is the identity here, but a program may yet be trained with it.
    return not (is_annotation(op) or is_stateful(op) or op.get_attr("TNonComputational") or op.name == "nn.dropout")


def _is_static(type_: Type | None) -> bool:
    return isinstance(type_, TensorType) and dims.is_fixed(type_.shape)


def _constant_value(expr: Expr) -> Any:
    if isinstance(expr, Tuple):
        return tuple(map(_value, expr.fields)) if all(isinstance(field, Constant) for field in expr.fields) else None
    return expr.value if isinstance(expr, Constant) else None


def _literal(value: Any) -> Expr:
    return Tuple(map(_literal, value)) if isinstance(value, tuple) else Constant(value)


def fold_program(root: Expr, *, fold_qnn: bool = False) -> Expr:
    """Fold anywhere in a program: through lets, tuples and ifs, and leaving all other operators as they are written."""
    nodes, effects = evaluation_order(root), Effects(root)
    values = let_values(nodes)
    done: dict[Expr, Expr] = {}
    constants: set[Expr] = set()  # Among the new nodes, with the tuples of them.

    def field(item: TupleGetItem, whole: Expr) -> Expr | None:
        if isinstance(whole, Tuple):
            return None if effects[item] else whole.fields[item.index]
        bound = done.get(values.get(whole, whole))
        return bound[item.index] if isinstance(bound, Tuple) and bound[item.index] in constants else None

    def better(node: Expr, new: Expr) -> Expr | None:
        match node, new:
            case ir.Var(), _ if node in values and done.get(values[node]) in constants:
                return done[values[node]]
            case TupleGetItem(), TupleGetItem():
                return field(node, new.tuple_value)
            case _, ir.If(Constant(condition)):
                return new.true_branch if condition else new.false_branch
            case _, Call(op=Op()) if not effects[node]:
                return folded(new, fold_qnn=fold_qnn)
        return None

    for node in nodes:
        if isinstance(node, ir.Let) and done[node.var] is not node.var:
            done[node] = done[node.body]
            continue
        new = rebuilt(node, done)
        done[node] = new = better(node, new) or new
        if isinstance(new, Constant) or (
            isinstance(new, Tuple) and all(isinstance(part, Constant) or part in constants for part in new.fields)
        ):
            constants.add(new)
    return done[root]

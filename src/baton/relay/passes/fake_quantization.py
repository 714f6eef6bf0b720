"""Finding what is computed from dequantized tensors alone, and converting it operator by operator."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from baton import ir
from baton.base import dtypes
from baton.base.errors import BatonError, UnsupportedError
from baton.compiler.passes.bindings import evaluation_order
from baton.compiler.passes.fold_constants import fold_program
from baton.compiler.passes.integers.affine import (
    AffineType,
    QTensor,
    TensorAffineType,
    TupleAffineType,
    is_per_tensor,
    qtensor_of,
    type_of,
)
from baton.compiler.passes.integers.rules import PASSING_GOAL, RULES, Goal, Operand
from baton.compiler.passes.matching import is_call
from baton.ir import Call, Constant, Expr, Op, TensorType, Tuple, TupleGetItem, is_operator_call, rebuilt
from baton.ops.base import fields_of
from baton.ops.qnn.conversion import UNSET, Dequantize, Quantize

_RULE, _OPTIONAL_RULE = "FTVMFakeQuantizationToInteger", "FTVMOptionalFakeQuantizationToInteger"
_OPTIONAL = ("nn.softmax",)

# The operators that are converted even where no `qnn.quantize` follows to say what the result's scale should be.
_SELF_SUFFICIENT = """broadcast_to clip expand_dims max maximum min minimum nn.avg_pool2d nn.batch_flatten
    nn.batch_matmul nn.bias_add nn.conv2d nn.conv2d_transpose nn.dense nn.depth_to_space nn.global_avg_pool2d
    nn.max_pool2d nn.pad nn.relu reshape split squeeze strided_slice transpose"""


def to_integer(root: Expr, *, hard_fail: bool, use_qat: bool, optional: Collection[str]) -> Expr:
    """A region with an operator that cannot be converted stays as it is, or with `hard_fail`, is an error."""
    converter = _Converter(hard_fail, optional)
    root = converter.regions(root)
    return converter.single_operators(root) if use_qat else root


def _holds_floats(node: Expr) -> bool:
    type_ = node.known_type
    return not isinstance(type_, TensorType) or type_.dtype in dtypes.FLOATS


class _Converter:
    def __init__(self, hard_fail: bool, optional: Collection[str]) -> None:
        self._hard_fail, self._optional = hard_fail, optional
        self._constant: set[Expr] = set()
        self._faked: set[Expr] = set()  # Floats that come from dequantized tensors, and besides from constants alone.

    def regions(self, root: Expr) -> Expr:
        done: dict[Expr, Expr] = {}
        for node in evaluation_order(root):
            done[node] = new = rebuilt(node, done)
            if isinstance(new, Call) and isinstance(new.attrs, Quantize) and new.args[0] in self._faked:
                try:
                    done[node] = self._region(new)
                except UnsupportedError:
                    if self._hard_fail:
                        raise
            self._classify(done[node])
        return done[root]

    def single_operators(self, root: Expr) -> Expr:
        """Move each dequantize past its users, as far as their results have scales that follow from their operands'."""
        done: dict[Expr, Expr] = {}
        names, moved = _SELF_SUFFICIENT.split(), set[Expr]()
        for node in evaluation_order(root):
            done[node] = new = rebuilt(node, done)
            if isinstance(new, TupleGetItem) and new.tuple_value in moved:
                done[node] = fields_of(new.tuple_value)[new.index]
            elif isinstance(new, Call) and isinstance(new.op, Op) and new.op.name in names:
                done[node] = self._single(new)
                moved.update([done[node]] if done[node] is not new else [])
        return done[root]

    def _single(self, call: Call) -> Expr:
        faked = [arg for arg in call.args if is_call(arg, Dequantize)]
        if not faked or not all(arg in faked or isinstance(arg, Constant) for arg in call.args):
            return call
        try:
            result = self._convert(call, [qtensor_of(arg) if arg in faked else arg for arg in call.args], None, None)
        except UnsupportedError:
            if self._hard_fail:
                raise
            return call
        dtype = getattr(call.checked_type, "dtype", faked[0].tensor_type.dtype)
        with ir.located(call.span):
            return (
                result.dequantized(dtype)
                if isinstance(result, QTensor)
                else Tuple(x.dequantized(dtype) for x in result)
            )

    def _classify(self, node: Expr) -> None:
        if is_call(node, Dequantize):
            self._faked.add(node)
        elif isinstance(node, Constant | Tuple | TupleGetItem) or is_operator_call(node):
            varying = [child for child in node.children if child not in self._constant]
            floats = list(filter(_holds_floats, varying))
            if not varying:
                self._constant.add(node)
            elif floats and _holds_floats(node) and self._faked.issuperset(floats):
                self._faked.add(node)

    def _members(self, last: Expr) -> list[Expr]:
        """The region that ends in `last`, operands first."""
        order: dict[Expr, None] = {}
        stack = [last]
        while stack:
            parts = () if is_call(stack[-1], Dequantize) else stack[-1].children
            if waiting := [part for part in parts if part in self._faked and part not in order]:
                stack += waiting
            else:
                order[stack.pop()] = None
        return list(order)

    def _region(self, quantize: Call) -> Expr:
        members, target = self._members(quantize.args[0]), type_of(quantize, quantize.attrs.out_dtype)
        goal = replace(target, axis=-1) if is_per_tensor(target) else None
        early: set[Expr] = set()  # Those whose users would mind their being saturated to the target's range.
        for node in reversed(members):
            if node in early or (isinstance(node, Call) and not self._passes_goal(node.attrs.op)):
                early.update(node.children)
        done: dict[Expr, Any] = {}
        for node in members:
            if is_call(node, Dequantize):
                done[node] = qtensor_of(node)
                continue
            operands: Any = [
                done[x] if x in done else fold_program(x) if x in self._constant else x for x in node.children
            ]
            if isinstance(node, Call):
                done[node] = self._convert(node, operands, None if node in early else goal, target)
            else:
                done[node] = operands[0][node.index] if isinstance(node, TupleGetItem) else operands
        if not isinstance(result := done[members[-1]], QTensor):
            return quantize
        rounding = UNSET if quantize.attrs.rounding == "TONEAREST" else quantize.attrs.rounding
        with ir.located(quantize.span):
            return result.to(target, rounding).data

    def _users_rule(self, op: Op) -> Any:
        return op.get_attr(_RULE) or (op.get_attr(_OPTIONAL_RULE) if op.name in self._optional else None)

    def _passes_goal(self, op: Op) -> bool:
        return op.name in PASSING_GOAL and not self._users_rule(op)

    def _convert(self, call: Call, operands: Sequence[Operand], goal: Goal, target: Goal) -> QTensor | list[QTensor]:
        name = call.attrs.op.name
        where = f"{name}{f' at {call.span}' if call.span else ''} cannot be computed in integers"
        with ir.located(call.span):
            if rule := self._users_rule(call.attrs.op):
                try:
                    return _ask(rule, call, operands, target)
                except Exception as error:  # A user's rule declines by raising anything.
                    raise UnsupportedError(f"{where}: its rule raised {error!r}") from error
            if name in _OPTIONAL and name not in self._optional:
                raise UnsupportedError(f"{where} unless it is among optional_qnn_ops")
            if not any(isinstance(x, QTensor | list) for x in operands):
                raise UnsupportedError(f"{where}: it has no quantized operand")
            if name not in RULES:
                raise UnsupportedError(f"{where}; register_fake_quantization_to_integer can give it a rule")
            try:
                return RULES[name](call, operands, goal)
            except UnsupportedError as error:
                raise UnsupportedError(f"{where}: {error}") from None


def _ask(rule: Any, call: Call, operands: Sequence[Operand], target: Goal) -> QTensor | list[QTensor]:
    """A user's rule gets the call on integers, and the affine types of its operands and of the region's result."""
    types: dict[Expr, AffineType] = {}
    args = []
    for operand in operands:
        if isinstance(operand, QTensor):
            args.append(operand.data)
            types[args[-1]] = operand.type
        elif isinstance(operand, list):
            args.append(Tuple(x.data for x in operand))
            types[args[-1]] = TupleAffineType([x.type for x in operand])
        else:
            args.append(operand)
    new = call.with_children(args)
    types[new] = target or next(iter(types.values()))
    result, type_ = rule(new, types)
    result = result.astuple() if hasattr(result, "astuple") else result
    if isinstance(type_, TupleAffineType):
        return list(map(QTensor, fields_of(result), type_.types))
    if not isinstance(type_, TensorAffineType) or result.tensor_type.dtype != type_.dtype:
        raise BatonError("a rule must return an expression and the affine type of its integers")
    return QTensor(result, type_)

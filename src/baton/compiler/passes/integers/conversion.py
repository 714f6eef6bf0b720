"""From a graph of quantize and dequantize pairs to the QNN dialect, in one walk.

Each float that comes from dequantized tensors gets an integer twin, by the rule of its operator. A `qnn.quantize` takes
the twin, and so the floats fall away.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from baton import ir
from baton.base import dtypes
from baton.base.errors import UnsupportedError
from baton.compiler.passes.fold_constants import fold_program
from baton.compiler.passes.integers.affine import QTensor, TensorAffineType, is_per_tensor, qtensor_of, type_of
from baton.compiler.passes.integers.functions import decision
from baton.compiler.passes.integers.rules import PASSING_GOAL, ROUNDING, RULES, Goal
from baton.compiler.passes.matching import is_call
from baton.compiler.passes.tabulate import argument_of, every_byte
from baton.ir import Call, Constant, Expr, IRModule, TensorType, Tuple, TupleGetItem, is_operator_call
from baton.ops.binary import Comparison
from baton.ops.integer import LookUp
from baton.ops.interpreter import evaluate
from baton.ops.ordering import TopK
from baton.ops.qnn.conversion import Dequantize, Quantize
from baton.ops.reduction import ArgMax, ArgMin
from baton.ops.shape import BroadcastTo
from baton.ops.unary import IsNan

Wanted = Callable[[Call], bool]


def to_integers(module: IRModule, wanted: Wanted | None = None) -> IRModule:
    """`in_integers` of each function."""
    module = ir.infer_types(module)
    return ir.infer_types(module.map_functions(lambda function: function.with_body(in_integers(function.body, wanted))))


def in_integers(root: Expr, wanted: Wanted | None = None) -> Expr:
    """The `wanted` float calls of a typed expression become integer ones, as far as they can.

    Without `wanted`, all of them must: a float that is left is an error that names its layer.
    """
    conversion = Conversion(root, wanted or (lambda call: True))
    if wanted is None:
        conversion.require_integers()
    return conversion.result


def is_float(node: Expr) -> bool:
    return isinstance(node.known_type, TensorType) and node.known_type.dtype in dtypes.FLOATS


def no_integer_form(call: Call, reason: str) -> UnsupportedError:
    layer = f"the layer {str(call.span)!r} ({call.attrs.op.name})" if call.span else call.attrs.op.name
    return UnsupportedError(f"{layer} cannot be computed in integers: {reason}")


class Conversion:
    """`in_integers`, with an account of it in terms of the old nodes.

    `converted` are the wanted calls whose float operator is gone, and `reasons` explains some of the others. `made`
    gives the integer calls that stand for a float one, or for a `qnn.quantize`.
    """

    def __init__(self, root: Expr, wanted: Wanted) -> None:
        self._nodes, self._wanted = ir.post_order(root), wanted
        self._goals = self._find_goals()
        self._done: dict[Expr, Expr] = {}
        self._twins: dict[Expr, Any] = {}  # `QTensor`, or a list of operands for a tuple.
        self._arguments: dict[Expr, Expr] = {}  # Of the nodes that a table can stand for.
        self.reasons: dict[Expr, str] = {}
        origins, unchanged = dict[Expr, Expr](), dict[Expr, Expr]()
        for node in self._nodes:
            self._done[node] = unchanged[node] = new = ir.rebuilt(node, self._done)
            with ir.located(node.span):
                try:
                    self._done[node] = self._converted(node, new)
                except UnsupportedError as error:
                    self.reasons[node] = str(error)
            origins.update(dict.fromkeys(ir.post_order(self._done[node], origins), node))
        self.result = self._done[root]
        self._calls = {call: origins[call] for call in ir.post_order(self.result) if is_operator_call(call)}
        self.converted = {node for node in filter(self._is_wanted, self._nodes) if unchanged[node] not in self._calls}
        self.made = defaultdict[Expr, list[Call]](list)
        for call, origin in self._calls.items():
            if isinstance(call, Call) and call is not unchanged[origin] and not is_call(call, Dequantize):
                self.made[origin].append(call)

    def require_integers(self) -> None:
        culprits = [call for call, origin in self._calls.items() if origin in self.reasons]
        for call in culprits or filter(is_float, self._calls):
            assert isinstance(call, Call)
            raise no_integer_form(call, self.reasons.get(self._calls[call], "its result is a float"))

    def _find_goals(self) -> dict[Expr, Goal]:
        """The type that each node is quantized to, if all of its users lead to the same."""
        asked, goals = defaultdict[Expr, list[Goal]](list), dict[Expr, Goal]()
        for node in reversed(self._nodes):
            first, *others = asked[node] or [None]
            goal = goals[node] = first if all(other == first for other in others) else None
            if isinstance(node, Call) and isinstance(node.attrs, Quantize):
                goal = _goal_of(node)
            elif not (isinstance(node, Tuple) or (self._is_wanted(node) and _name(node) in PASSING_GOAL)):
                goal = None
            for child in node.children:
                asked[child].append(goal)
        return goals

    def _is_wanted(self, node: Expr) -> bool:
        return is_operator_call(node) and bool(node.known_type) and self._wanted(node)

    def _converted(self, node: Expr, new: Expr) -> Expr:
        """Records the twin of `node`, and gives what its float users read."""
        twins = self._twins
        if (folded := _folded(new)) is not new:
            return folded
        if is_call(new, Dequantize):
            twins[node] = qtensor_of(new)
        elif not any(child in twins or child in self._arguments for child in node.children):
            pass
        elif isinstance(node, Tuple):
            twins[node] = [twins.get(field) or self._done[field] for field in node.fields]
        elif isinstance(node, TupleGetItem) and isinstance(field := twins[node.tuple_value][node.index], QTensor):
            twins[node] = field
        elif isinstance(node, TupleGetItem):
            return new.children[0].children[node.index]
        elif isinstance(new, Call) and isinstance(new.attrs, Quantize) and node.children[0] in twins:
            return _requantized(twins[node.children[0]], type_of(new, new.attrs.out_dtype)).data
        elif isinstance(node, Call) and self._is_wanted(node):
            return self._call(node) or new
        return new

    def _call(self, call: Call) -> Expr | None:
        if table := self._table(call, self._goals[call]):
            self._twins[call] = table
            return table.dequantized(call.tensor_type.dtype)
        if not any(arg in self._twins for arg in call.args):
            raise UnsupportedError("it has no quantized operand" if _name(call) in RULES else "it has no integer form")
        if isinstance(call.attrs, ArgMax | ArgMin | Comparison):
            return decision(call, self._operands(call))
        if isinstance(call.attrs, IsNan):
            return BroadcastTo(call.tensor_type.shape)(ir.const(False))
        if isinstance(call.attrs, TopK) and call.attrs.ret_type != "values":
            return self._ranked(call)
        twin = self._twins[call] = self._twin(call, self._goals[call])
        if isinstance(twin, QTensor):
            return twin.dequantized(call.tensor_type.dtype)
        return Tuple(x.dequantized(call.args[0].tensor_type.dtype) for x in twin)

    def _ranked(self, call: Call) -> Expr:
        """A `topk` that gives indices, which are no quantized tensor."""
        x = self._twins[call.args[0]].per_tensor()
        result = call.with_children([x.data])
        if call.attrs.ret_type == "indices":
            return result
        values, indices = QTensor(TupleGetItem(result, 0), x.type), TupleGetItem(result, 1)
        self._twins[call] = [values, indices]
        return Tuple([values.dequantized(call.args[0].tensor_type.dtype), indices])

    def _table(self, call: Call, goal: Goal) -> QTensor | None:
        """If it ends an elementwise function of one 8-bit tensor, which no single rule covers."""
        if (argument := argument_of(call, self._arguments)) and _is_key(self._twins.get(argument)):
            self._arguments[call] = argument
            if goal and is_float(call) and (_name(call) not in RULES or any(x in self._arguments for x in call.args)):
                return _tabulated(call, argument, self._twins[argument], goal)
        return None

    def _twin(self, call: Call, goal: Goal) -> QTensor | list[QTensor]:
        if (name := _name(call)) not in RULES:
            raise UnsupportedError("it has no integer form")
        if name in ROUNDING and not goal:
            raise UnsupportedError("the range of its result is not known")
        result = RULES[name](call.attrs(*(self._done[arg] for arg in call.args)), self._operands(call), goal)
        if not isinstance(result, QTensor):
            return result
        result = result._replace(data=result.data.with_children(list(map(_folded, result.data.children))))
        return _requantized(result, goal) if goal else result

    def _operands(self, call: Call) -> Sequence[Any]:
        operands = [self._twins.get(arg) or self._done[arg] for arg in call.args]
        for operand in (part for each in operands for part in (each if isinstance(each, list) else [each])):
            if isinstance(operand, Expr) and is_float(operand) and not isinstance(operand, Constant):
                raise UnsupportedError("an operand is not quantized")
        return operands


def _tabulated(result: Expr, argument: Expr, x: QTensor, type_: TensorAffineType) -> QTensor:
    """`result` in `type_`, where `x` holds its `argument`."""
    keys = every_byte(x.type.dtype)
    values = ir.substitute(result, {argument: QTensor(Constant(keys), x.type).dequantized(argument.tensor_type.dtype)})
    table = evaluate(Quantize(type_.dtype, rounding="TOEVEN")(values, type_.scale, type_.zero_point))
    return QTensor(LookUp(int(keys[0]))(x.data, Constant(table.ravel())), type_)


def _folded(node: Expr) -> Expr:
    """quantize(constant) -> constant"""
    is_constant = is_call(node, Quantize) and all(isinstance(arg, Constant) for arg in node.children)
    return fold_program(node, fold_qnn=True) if is_constant else node


def _requantized(x: QTensor, type_: TensorAffineType) -> QTensor:
    """Sums round as in TFLite, so that the same kernels serve both. Its two roundings would bias a ratio near 1."""
    return x.to(type_, "TFLITE" if x.type.dtype == "int32" else "UPWARD")


def _name(call: Any) -> str:
    return str(call.attrs.op.name)


def _goal_of(quantize: Call) -> Goal:
    if not all(isinstance(each, Constant) for each in quantize.args[1:]):
        return None
    try:
        type_ = type_of(quantize, quantize.attrs.out_dtype)
    except UnsupportedError:
        return None
    return replace(type_, axis=-1) if is_per_tensor(type_) else None


def _is_key(x: Any) -> bool:
    """Whether all of its values can be listed."""
    is_bytes = isinstance(x, QTensor) and x.type.dtype in dtypes.BYTES and x.channel_axis is None
    return is_bytes and all(isinstance(each, Constant) for each in x.parameters)

"""Computing in a narrower floating-point type wherever an operator's rule allows it."""

from collections import Counter
from enum import IntEnum

import numpy as np

from baton import ir
from baton.base import dtypes
from baton.base.errors import BatonError, warn
from baton.compiler.passes.bindings import evaluation_order, is_ours, let_values
from baton.ir import Call, Constant, Expr, Function, IRModule, Let, Op, Steps, TensorType, Tuple, TupleType, Type, Var
from baton.ops.base import fields_of, leaves_of

RULE = "FTVMMixedPrecisionConversionType"


class Category(IntEnum):
    ALWAYS = 0  # It gains enough to pay for the casts.
    FOLLOW = 1  # It is safe in the narrow type, and takes it if its inputs have it.
    NEVER = 2  # It needs the range or the digits.


class Missing(IntEnum):
    """What to do about operators that have no rule, which keep their types."""

    RAISE = 0
    WARN = 1
    IGNORE = 2


def fits(values: object, dtype: str) -> bool:
    """Whether no finite number among `values` is beyond the range of `dtype`."""
    sizes = np.abs(dtypes.widen(np.asarray(values)))
    return float(sizes.max(initial=0, where=np.isfinite(sizes))) <= -dtypes.lowest_finite(dtype)


def to_mixed_precision(module: IRModule, dtype: str, missing: Missing, *, keep_result_types: bool) -> IRModule:
    """Parameters keep their types, and so does the result of any function that the program itself refers to."""
    used = {node for function in module.functions.values() for node in ir.post_order(function)}
    unknown: Counter[str] = Counter()
    result = module.clone()
    for name, function in module.functions.items():
        if is_ours(function):
            result[name] = _Converter(function, dtype, unknown).run(keep_result_types or name in used)
    if unknown and missing is not Missing.IGNORE:
        problem = f"there is no mixed-precision rule for {', '.join(sorted(unknown))}"
        if missing is Missing.RAISE:
            raise BatonError(f"{problem}; register_mixed_precision_conversion adds one")
        warn(f"{problem}, so {unknown.total()} calls keep their types")
    return result


def _is_float(type_: Type) -> bool:
    return isinstance(type_, TensorType) and type_.dtype in dtypes.FLOATS


class _Converter:
    def __init__(self, function: Function, dtype: str, unknown: Counter[str]) -> None:
        self._function, self._dtype, self._unknown = function, dtype, unknown
        self._done: dict[Expr, Expr] = {}
        self._casts: dict[tuple[Expr, str], Expr] = {}
        self._computed: set[Expr] = set()  # The variables of lets whose values are neither inputs nor constants.

    def run(self, keep_result_type: bool) -> Function:
        function, done = self._function, self._done
        nodes = evaluation_order(function.body)
        values = let_values(nodes)
        for node in nodes:
            with ir.located(node.span):
                if isinstance(node, Var) and values.get(node) in done:
                    done[node] = self._variable(node, values[node])
                else:
                    done[node] = self._visit(node)
        body = self._as_before(function.body) if keep_result_type else done[function.body]
        if body.known_type == function.body.known_type:
            return function.with_body(body)
        return Function(function.params, body, None, function.type_params, function.attrs, function.span)

    def _variable(self, variable: Var, old_value: Expr) -> Var:
        if (value := self._done[old_value]).known_type != old_value.known_type:
            variable = Var(variable.name_hint, value.checked_type, variable.span)
        if not self._is_free_to_cast(value):
            self._computed.add(variable)
        return variable

    def _visit(self, node: Expr) -> Expr:
        done = self._done
        match node:
            case Call(op=Op()):
                return self._call(node)
            case Tuple() | ir.TupleGetItem():
                return ir.rebuilt(node, done)
            case Let():
                value = self._as_before(node.value) if done[node.var] is node.var else done[node.value]
                return node.with_children([done[node.var], value, done[node.body]])
            case ir.If() if done[node.true_branch].known_type == done[node.false_branch].known_type:
                return ir.rebuilt(node, done)
        return node.with_children([self._as_before(child) for child in node.children])

    def _call(self, call: Call) -> Expr:
        args = [self._done[arg] for arg in call.args]
        floats = [tensor for arg in args for tensor in leaves_of(arg) if _is_float(tensor.checked_type)]
        if floats or (not args and _is_float(call.checked_type)):
            category, accumulator, result = self._rule(call)
            if category == Category.ALWAYS or (category == Category.FOLLOW and all(map(self._is_ready, floats))):
                attrs, name = call.attrs, "out_dtype" if args else "dtype"
                if name in vars(attrs) and _is_float(call.checked_type):
                    attrs = attrs.replace(**{name: accumulator})
                narrow = attrs(*(ir.drive(self._cast(arg, self._dtype)) for arg in args))
                if narrow.known_type is not None:
                    return narrow if accumulator == result else ir.drive(self._cast(narrow, result))
        return call.with_children([self._as_before(arg) for arg in call.args])

    def _rule(self, call: Call) -> tuple[int, str, str]:
        op = call.attrs.op
        if (rule := op.get_attr(RULE)) is None:
            self._unknown[op.name] += 1
            return Category.NEVER, "", ""
        match answer := rule(call, self._dtype):
            case [category, accumulator, result] if category in list(Category):
                return category, dtypes.name_of(accumulator), dtypes.name_of(result)
        raise BatonError(
            f"the {RULE} rule of {op.name} returned {answer!r}, and must return a category and two element types"
        )

    def _is_free_to_cast(self, value: Expr) -> bool:
        """An input is cast once, and a constant while compiling. One that would overflow keeps its type."""
        if isinstance(value, Constant):
            return _is_float(value.checked_type) and fits(value.value, self._dtype)
        return isinstance(value, Var) and value not in self._computed

    def _is_ready(self, tensor: Expr) -> bool:
        return tensor.tensor_type.dtype == self._dtype or self._is_free_to_cast(tensor)

    def _as_before(self, node: Expr) -> Expr:
        """What became of `node`, in the type that it had."""
        new = self._done.get(node, node)
        return new if new.known_type == node.known_type else ir.drive(self._cast(new, node.checked_type))

    def _cast(self, value: Expr, wanted: Type | str) -> Steps[Expr]:
        """`value` with the element types of `wanted`; a name stands for all the floating-point ones."""
        if isinstance(type_ := value.checked_type, TupleType):
            old, new = fields_of(value), []
            for i, field in enumerate(old):
                new.append((yield self._cast(field, wanted if isinstance(wanted, str) else wanted.children[i])))
            return value if new == old else Tuple(new)
        dtype = wanted.dtype if isinstance(wanted, TensorType) else wanted
        if not (isinstance(type_, TensorType) and _is_float(type_) and isinstance(dtype, str)) or dtype == type_.dtype:
            return value
        if (value, dtype) not in self._casts:
            cast = self._casts[value, dtype] = value.astype(dtype)
            self._casts[cast, type_.dtype] = value  # So that no value goes there and back.
        return self._casts[value, dtype]

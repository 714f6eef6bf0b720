"""The meaning of a program. Tensors are NumPy arrays, and tuples are Python tuples."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from baton import ir
from baton.base import dims, dtypes, limits
from baton.base.dims import Size, Symbol
from baton.base.dtypes import Array
from baton.base.errors import BatonError, OpError
from baton.ir import Expr, IRModule, Steps, TensorType, TupleType, Type
from baton.ir.diagnostics import type_error
from baton.ir.signature import defaulted_inputs, input_specs, output_names
from baton.ops.annotation import Annotation
from baton.ops.base import Operator
from baton.runtime.inputs import gather, solve
from baton.runtime.values import Cell, Constructed, leaves


@dataclass(eq=False)
class Frame:
    """One activation of a function: the value of every node that it has evaluated."""

    module: IRModule
    parent: Frame | None = None
    sizes: Mapping[Symbol, Size] = field(default_factory=dict)
    values: dict[Expr, Any] = field(default_factory=dict)

    def owner(self, node: Expr) -> Frame | None:
        frame: Frame | None = self
        while frame and node not in frame.values:
            frame = frame.parent
        return frame


@dataclass(frozen=True, eq=False)
class Closure:
    function: ir.Function
    frame: Frame


def type_of_value(value: Any) -> Type:
    return TupleType(map(type_of_value, value)) if isinstance(value, tuple) else TensorType(value.shape, value.dtype)


def apply_operator(operator: Operator, args: Sequence[Any]) -> Any:
    types = list(map(type_of_value, args))
    result = operator.check(*types)
    params = [ir.Var("input", type_) for type_ in types]
    if (expansion := operator.expand(*params)) is not None:
        return evaluate(expansion, dict(zip(params, args, strict=True)))
    assert isinstance(result, TensorType)
    limits.check_size(result.shape, dtypes.itemsize(result.dtype), f"the result of {operator.op.name}")
    with np.errstate(all="ignore"):
        value = np.asarray(operator.reference(*args)).astype(dtypes.to_numpy(result.dtype), copy=False)
    fits = value.ndim == result.rank and all(map(dims.same, value.shape, result.shape))
    assert fits, f"{operator.op.name} gave {value.shape} for {result}"
    return value


def evaluate(expr: Expr, values: Mapping[ir.Var, Any] | None = None, module: IRModule | None = None) -> Any:
    """The value of `expr`, given the values of its free variables and the module of its globals."""
    return ir.drive(_Evaluator().value(expr, Frame(module or IRModule(), values=dict((values or {}).items()))))


def call(closure: Closure, args: Sequence[Any]) -> Any:
    return ir.drive(_Evaluator().call(closure, args))


def run(module: IRModule, inputs: Mapping[str, ArrayLike]) -> dict[str, Array]:
    """Run `main`, with the inputs and outputs of a compiled model."""
    module = ir.infer_types(module)
    main = module["main"]
    specs = input_specs(main)
    arrays = gather(specs, inputs, defaulted_inputs(main))
    solve(specs, [array.shape for array in arrays])
    result = call(Closure(main, Frame(module)), arrays)
    return {name: np.array(value) for name, value in zip(output_names(main), leaves(result), strict=True)}


class _Evaluator:
    def value(self, node: Expr, frame: Frame) -> Steps[Any]:
        if owner := frame.owner(node):
            return owner.values[node]
        match node:
            case ir.Var():
                raise BatonError(f"the variable %{node.name_hint} has no value")
            case ir.Let():
                frame.values[node.var] = yield self.value(node.value, frame)
                result = yield self.value(node.body, frame)
            case ir.If():
                condition = yield self.value(node.cond, frame)
                result = yield self.value(node.true_branch if condition else node.false_branch, frame)
            case ir.Match():
                data = yield self.value(node.data, frame)
                clause = next((clause for clause in node.clauses if _matches(clause.lhs, data, frame)), None)
                if clause is None:
                    raise BatonError(f"no clause of a match fits its value{f', at {node.span}' if node.span else ''}")
                result = yield self.value(clause.rhs, frame)
            case ir.Function():
                result = Closure(node, frame)
            case _:
                operands = []
                for child in node.children:
                    operands.append((yield self.value(child, frame)))
                if isinstance(node, ir.Call) and not isinstance(node.op, ir.Op):
                    result = yield self.call(operands[0], operands[1:])
                else:
                    result = self._combine(node, operands, frame)
        frame.values[node] = result
        return result

    def call(self, callee: Closure | ir.Constructor, args: Sequence[Any]) -> Steps[Any]:
        if isinstance(callee, ir.Constructor):
            return Constructed(callee.tag, tuple(args))
        params, sizes = callee.function.params, dict(callee.frame.sizes)
        for param, arg in zip(params, args, strict=True):
            _bind_sizes(param.known_type, arg, sizes)
        return (
            yield self.value(
                callee.function.body,
                Frame(callee.frame.module, callee.frame, sizes, dict(zip(params, args, strict=True))),
            )
        )

    def _combine(self, node: Expr, operands: list[Any], frame: Frame) -> Any:
        match node:
            case ir.Constant():
                return node.value
            case ir.GlobalVar():
                return Closure(frame.module[node], Frame(frame.module))
            case ir.Tuple():
                return tuple(operands)
            case ir.TupleGetItem():
                return operands[0][node.index]
            case ir.RefCreate():
                return Cell(operands[0])
            case ir.RefRead():
                return operands[0].value
            case ir.RefWrite():
                operands[0].value = operands[1]
                return ()
            case ir.Call(attrs=Annotation() as annotation):
                annotation.observe(operands[0])
                return operands[0]
            case ir.Call():
                try:
                    return apply_operator(node.attrs.substitute(frame.sizes), operands)
                except OpError as error:
                    raise type_error(node, error, list(map(type_of_value, operands))) from None
        return node


def _bind_sizes(declared: Type | None, value: Any, sizes: dict[Symbol, Size]) -> None:
    if isinstance(declared, TupleType):
        for field_type, item in zip(declared.fields, value, strict=True):
            _bind_sizes(field_type, item, sizes)
    elif isinstance(declared, TensorType):
        pairs = zip(declared.shape, value.shape, strict=False)
        sizes.update((size, actual) for size, actual in pairs if isinstance(size, Symbol))


def _matches(pattern: ir.Pattern, value: Any, frame: Frame) -> bool:
    match pattern:
        case ir.PatternVar():
            frame.values[pattern.var] = value
        case ir.PatternTuple():
            return all(_matches(part, item, frame) for part, item in zip(pattern.patterns, value, strict=True))
        case ir.PatternConstructor():
            fits = value.tag == pattern.constructor.tag
            return fits and _matches(ir.PatternTuple(pattern.patterns), value.fields, frame)
    return True

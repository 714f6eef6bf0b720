"""Turning the graphs of a TFLite model into a module."""

import inspect
import warnings
from collections.abc import Sequence
from functools import cache

import numpy as np

from baton import ir
from baton.base import dtypes, limits
from baton.base.dims import Symbol
from baton.base.errors import BatonError, FormatError, InputError, LimitError, TypeCheckError, UnsupportedError
from baton.frontends import refusal
from baton.frontends.inputs import Shapes
from baton.frontends.tflite.reader import Graph, Model, Operation, Tensor
from baton.frontends.tflite.registry import CONVERTERS, Converter, EncodedTensor, Node
from baton.ir import Expr
from baton.ir.signature import OUTPUT_NAMES
from baton.ops.creation import Full
from baton.ops.interpreter import StaticValues
from baton.runtime.artifact import TensorSpec
from baton.runtime.inputs import check_names, missing_inputs, solve


def from_tflite(
    model: Model, shapes: Shapes, examples: Shapes | None, source: str, signature: str | None = None
) -> ir.IRModule:
    """An input has the shape in `shapes`, or else that in `examples` if the model allows it, or else the file's own."""
    graphs, entry = model.graphs, model.entry(signature, source)
    _refuse_unknown_operators(_reached(graphs, entry), source)
    if not (main := graphs[entry]).outputs:
        raise FormatError(f"{source} is damaged: the graph that it is to run has no outputs")
    inputs = dict(zip(distinct_names(main.inputs), main.inputs, strict=True))
    check_names(shapes, inputs)
    specs = [_declared(name, tensor, shapes.get(name), source) for name, tensor in inputs.items()]
    if examples is not None:
        if missing := [spec for spec in specs if spec.name not in examples]:
            raise missing_inputs(missing, examples)
        solve(specs, [tuple(examples[spec.name]) for spec in specs])
    resolved = {name: tensor.shape for name, tensor in inputs.items()} | dict(examples or shapes)
    params = [ir.var(spec.name, shape=resolved[spec.name], dtype=spec.dtype) for spec in specs]
    results = _Importer(graphs, source).convert(entry, params)
    body = results[0] if len(results) == 1 else ir.Tuple(results)
    function = ir.Function(params, body, body.checked_type, attrs={OUTPUT_NAMES: distinct_names(main.outputs)})
    return ir.IRModule({"main": function})


def distinct_names(tensors: Sequence[Tensor]) -> tuple[str, ...]:
    """TFLite finds tensors by number, and lets them share a name."""
    names: dict[str, None] = {}
    for number, tensor in enumerate(tensors):
        name = tensor.name
        while name in names:
            name += f"_{number}"
        names[name] = None
    return tuple(names)


def _declared(name: str, tensor: Tensor, given: Sequence[int] | None, source: str) -> TensorSpec:
    if tensor.dtype not in dtypes.ALL:
        raise UnsupportedError(f"input {name!r} of {source} holds {tensor.dtype} values, which are not supported")
    sizes = [Symbol(f"{name}[{axis}]") if axis in tensor.open_axes else n for axis, n in enumerate(tensor.shape)]
    if given is None:
        return TensorSpec(name, tuple(sizes), tensor.dtype)
    change = f"input {name!r} is given the shape {list(given)}, and the model declares {list(tensor.shape)}"
    if len(given) != len(sizes):
        raise InputError(change)
    if any(isinstance(old, int) and old != new for old, new in zip(sizes, given, strict=True)):
        warnings.warn(change, stacklevel=7)
    return TensorSpec(name, tuple(given), tensor.dtype)


def _reached(graphs: Sequence[Graph], entry: int) -> list[Graph]:
    """What other signatures alone use, such as the operators of training, is no obstacle."""
    reached, waiting = dict[int, Graph](), [entry]
    while waiting:
        if (number := waiting.pop()) not in reached and 0 <= number < len(graphs):
            reached[number] = graphs[number]
            for operation in graphs[number].operations:
                waiting += [value for name, value in operation.options.items() if name.endswith("subgraph_index")]
    return list(reached.values())


def _has_variables(graphs: Sequence[Graph], entry: int) -> bool:
    operations = (operation for graph in _reached(graphs, entry) for operation in graph.operations)
    return any(tensor and tensor.is_variable for operation in operations for tensor in operation.inputs)


def _refuse_unknown_operators(graphs: Sequence[Graph], source: str) -> None:
    unknown: dict[str, list[str]] = {}
    for operation in (operation for graph in graphs for operation in graph.operations):
        if operation.operator not in CONVERTERS:
            unknown.setdefault(operation.operator, []).append(operation.label)
    if unknown:
        raise refusal.unknown_operators(source, unknown)


class _Importer:
    def __init__(self, graphs: Sequence[Graph], source: str) -> None:
        self._graphs, self._source = graphs, source
        self._known = StaticValues()
        self._entered: list[int] = []
        self._allowance = limits.ONNX_NODES

    def convert(self, number: int, inputs: Sequence[Expr]) -> list[Expr]:
        if number in self._entered or not 0 <= number < len(self._graphs):
            raise FormatError(f"it refers to graph {number}, which is missing or contains it")
        graph = self._graphs[number]
        self._allowance -= len(graph.operations) + 1
        if len(self._entered) > limits.ONNX_NESTING or self._allowance < 0:
            raise LimitError("its subgraphs are nested too deeply, or have too many nodes when written out")
        self._entered.append(number)
        values = dict(zip(graph.inputs, inputs, strict=True))
        for operation in graph.operations:
            self._apply(operation, values)
        self._entered.pop()
        try:
            return [_operand(tensor, values).expr for tensor in graph.outputs]
        except FormatError as error:
            raise FormatError(f"{self._source} is damaged: {error}") from None

    def _apply(self, operation: Operation, values: dict[Tensor, Expr]) -> None:
        place = f"node {operation.label!r} ({operation.operator}) of {self._source}"
        try:
            with ir.located(ir.Span(ir.SourceName(operation.label))), np.errstate(all="ignore"):
                values.update(zip(operation.outputs, self._results(operation, values), strict=True))
        except TypeCheckError as error:
            raise TypeCheckError(f"{place} is not valid\n{error}") from None
        except UnsupportedError as error:
            raise type(error)(f"{place} is not supported: {error}") from None
        except (BatonError, ArithmeticError, LookupError, TypeError, ValueError) as error:
            raise FormatError(f"{place} is not valid: {error}") from error

    def _results(self, operation: Operation, values: dict[Tensor, Expr]) -> list[Expr]:
        if operation.unknown_options:
            raise UnsupportedError(f"it sets its option number {operation.unknown_options[0]}, which is unknown")
        if operation.operator == "WHILE" and _has_variables(self._graphs, operation.options["body_subgraph_index"]):
            raise UnsupportedError("a recurrent layer in its body would keep its state from one iteration to the next")
        converter, node = CONVERTERS[operation.operator], Node(operation, self._known, self.convert, values)
        operands = [_operand(tensor, values) if tensor else None for tensor in operation.inputs]
        for number, operand in enumerate(operands, 1):
            if operand is None and _needs_input(converter, number):
                raise FormatError(f"its input {number} is omitted")
        converted = converter(node, *operands)
        results = [converted] if isinstance(converted, Expr) else list(converted)
        if len(results) != len(operation.outputs):
            raise FormatError(f"it gives {len(results)} results, and lists {len(operation.outputs)}")
        for result, tensor in zip(results, operation.outputs, strict=True):
            if result.tensor_type.dtype != tensor.dtype:
                raise UnsupportedError(f"its result is declared as {tensor.dtype}, and is {result.tensor_type.dtype}")
        is_fixed = all(operand is None or isinstance(operand.expr, ir.Constant) for operand in operands)
        return list(map(node.folded, results)) if is_fixed else results


def _operand(tensor: Tensor, values: dict[Tensor, Expr]) -> EncodedTensor:
    if tensor not in values:
        if tensor.dtype not in dtypes.ALL:
            raise UnsupportedError(f"tensor {tensor.name!r} holds {tensor.dtype} values")
        if tensor.data is not None:
            values[tensor] = ir.Constant(tensor.data)
        elif tensor.is_variable:
            zero = tensor.quantization.zero_points[0] if tensor.quantization else 0
            values[tensor] = Full(tensor.shape)(ir.const(zero, tensor.dtype))
        else:
            raise FormatError(f"nothing produces the tensor {tensor.name!r}")
    return EncodedTensor(tensor.dtype, tensor.quantization, values[tensor])


@cache
def _needs_input(converter: Converter, number: int) -> bool:
    spec = inspect.getfullargspec(converter)
    return spec.annotations.get(spec.args[number] if number < len(spec.args) else spec.varargs or "") is EncodedTensor

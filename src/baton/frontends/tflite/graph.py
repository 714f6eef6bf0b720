"""Turning the graphs of a TFLite model into a module."""

import inspect
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, partial
from itertools import takewhile
from operator import is_not

import numpy as np

from baton import ir
from baton.base import dtypes, limits
from baton.base.dims import Symbol
from baton.base.dtypes import Array
from baton.base.errors import BatonError, FormatError, LimitError, TypeCheckError, UnsupportedError
from baton.frontends import refusal
from baton.frontends.inputs import Shapes, check_examples, check_new_shape
from baton.frontends.tflite.reader import Graph, Model, Operation, Tensor
from baton.frontends.tflite.registry import CONVERTERS, Converter, EncodedTensor, Node
from baton.frontends.tflite.variables import RESOURCE, Kept, Variable, Variables, uses_variables
from baton.ir import Expr
from baton.ir.scales import Scales, TensorScale, with_scales
from baton.ir.signature import OUTPUT_NAMES
from baton.ir.state import State, with_state
from baton.ops.interpreter import StaticValues
from baton.runtime.artifact import TensorSpec
from baton.runtime.inputs import check_names


def from_tflite(
    model: Model, shapes: Shapes, examples: Shapes | None, source: str, signature: str | None = None
) -> ir.IRModule:
    """An input has the shape in `shapes`, or else that in `examples` if the model allows it, or else the file's own."""
    graphs, entry = model.graphs, model.entry(signature, source)
    _refuse_unknown_operators(_reached(graphs, [entry]), source)
    if not (main := graphs[entry]).outputs:
        raise FormatError(f"{source} is damaged: the graph that it is to run has no outputs")
    inputs = dict(zip(_distinct(tensor.name for tensor in main.inputs), main.inputs, strict=True))
    check_names(shapes, inputs)
    specs = [_declared(name, tensor, shapes.get(name), source) for name, tensor in inputs.items()]
    if examples is not None:
        check_examples(specs, examples)
    resolved = {name: tensor.shape for name, tensor in inputs.items()} | dict(examples or shapes)
    params = [ir.var(spec.name, shape=resolved[spec.name], dtype=spec.dtype) for spec in specs]
    module = _module(params, main.outputs, *_Importer(graphs, entry, source).run(params))
    outputs = dict(zip(module["main"].attrs[OUTPUT_NAMES], main.outputs, strict=False))
    module["main"] = with_scales(module["main"], Scales(_scales(inputs), _scales(outputs)))
    return module


def _scales(tensors: Mapping[str, Tensor]) -> dict[str, TensorScale]:
    given = {name: x.quantization for name, x in tensors.items() if x.quantization and x.quantization.scales.size == 1}
    return {
        name: TensorScale(x.scales.item(), x.zero_points.item()) for name, x in given.items() if 0 < x.scales < np.inf
    }


def _module(params: list[ir.Var], outputs: Sequence[Tensor], results: list[Expr], kept: list[Kept]) -> ir.IRModule:
    """The state follows the model's own inputs and outputs."""
    before = _distinct([*(param.name_hint for param in params), *(each.name for each in kept)])[len(params) :]
    names = _distinct([*(tensor.name for tensor in outputs), *(f"{name}.next" for name in before)])
    renamed = {each.param: ir.Var(name, each.param.checked_type) for each, name in zip(kept, before, strict=True)}
    fields = [*results, *(each.last for each in kept)]
    body = fields[0] if len(fields) == 1 else ir.Tuple(fields)
    body = ir.substitute(body, renamed) if kept else body
    function = ir.Function([*params, *renamed.values()], body, body.checked_type, attrs={OUTPUT_NAMES: names})
    state = map(State, before, names[len(outputs) :], (each.initial for each in kept))
    return with_state(ir.IRModule({"main": function}), state)


def _distinct(wanted: Iterable[str]) -> tuple[str, ...]:
    """TFLite finds tensors by number, and lets them share a name."""
    names: dict[str, None] = {}
    for number, name in enumerate(wanted):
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
    check_new_shape(name, sizes, given)
    return TensorSpec(name, tuple(given), tensor.dtype)


def _subgraphs(operation: Operation) -> list[int]:
    return [value for name, value in operation.options.items() if name.endswith("subgraph_index")]


def _reached(graphs: Sequence[Graph], entries: Iterable[int], *, initializers: bool = True) -> list[Graph]:
    """What other signatures alone use, such as the operators of training, is no obstacle."""
    reached, waiting = dict[int, Graph](), list(entries)
    while waiting:
        if (number := waiting.pop()) not in reached and 0 <= number < len(graphs):
            reached[number] = graphs[number]
            for operation in graphs[number].operations:
                waiting += _subgraphs(operation) if initializers or operation.operator != "CALL_ONCE" else []
    return list(reached.values())


def _refuse_unknown_operators(graphs: Sequence[Graph], source: str) -> None:
    unknown: dict[str, list[str]] = {}
    for operation in (operation for graph in graphs for operation in graph.operations):
        if operation.operator not in CONVERTERS:
            unknown.setdefault(operation.operator, []).append(operation.label)
    if unknown:
        raise refusal.unknown_operators(source, unknown)


class _Importer:
    def __init__(self, graphs: Sequence[Graph], entry: int, source: str) -> None:
        self._graphs, self._entry, self._source = graphs, entry, source
        self._each_run = _reached(graphs, [entry], initializers=False)
        self._variables = Variables(self._each_run)
        self._known = StaticValues()
        self._entered: list[int] = []
        self._allowance = limits.ONNX_NODES

    def run(self, params: Sequence[Expr]) -> tuple[list[Expr], list[Kept]]:
        """The results of one run, and the variables that it needs from the run before."""
        self._variables.begin(self._initial_values())
        results = self.convert(self._entry, params)
        try:
            return results, self._variables.kept(results)
        except UnsupportedError as error:
            raise UnsupportedError(f"{self._source} is not supported: {error}") from None

    def _initial_values(self) -> dict[Variable, Array]:
        operations = [operation for graph in self._each_run for operation in graph.operations]
        calls = {op.options["init_subgraph_index"]: op for op in reversed(operations) if op.operator == "CALL_ONCE"}
        for number, call in reversed(calls.items()):
            with self._blaming(call):
                if any(op.operator == "ASSIGN_VARIABLE" for op in takewhile(partial(is_not, call), operations)):
                    raise UnsupportedError("a variable is assigned before it")
                self.convert(number, [])
        values = {variable: self._known(value) for variable, value in self._variables.values.items()}
        if unknown := [variable.name for variable, value in values.items() if value is None]:
            raise UnsupportedError(f"{self._source} starts its variable {unknown[0]!r} from what is not a constant")
        return {variable: np.asarray(value) for variable, value in values.items()}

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
            with self._blaming(operation):
                values.update(zip(operation.outputs, self._results(operation, values), strict=True))
        self._entered.pop()
        try:
            return [self._operand(tensor, values).expr for tensor in graph.outputs]
        except FormatError as error:
            raise FormatError(f"{self._source} is damaged: {error}") from None

    @contextmanager
    def _blaming(self, operation: Operation) -> Iterator[None]:
        place = f"node {operation.label!r} ({operation.operator}) of {self._source}"
        try:
            with ir.located(ir.Span(ir.SourceName(operation.label))), np.errstate(all="ignore"):
                yield
        except TypeCheckError as error:
            raise TypeCheckError(f"{place} is not valid\n{error}") from None
        except UnsupportedError as error:
            raise type(error)(f"{place} is not supported: {error}") from None
        except (BatonError, ArithmeticError, LookupError, TypeError, ValueError) as error:
            raise FormatError(f"{place} is not valid: {error}") from error

    def _results(self, operation: Operation, values: dict[Tensor, Expr]) -> list[Expr]:
        if operation.unknown_options:
            raise UnsupportedError(f"it sets its option number {operation.unknown_options[0]}, which is unknown")
        converter, inner = CONVERTERS[operation.operator], _reached(self._graphs, _subgraphs(operation))
        node = Node(operation, self._known, self.convert, values, self._variables, uses_variables(inner))
        operands = [self._operand(tensor, values) if tensor else None for tensor in operation.inputs]
        for number, operand in enumerate(operands, 1):
            if operand is None and _needs_input(converter, number):
                raise FormatError(f"its input {number} is omitted")
        converted = converter(node, *operands)
        results = [converted] if isinstance(converted, Expr) else list(converted)
        if len(results) != len(operation.outputs):
            raise FormatError(f"it gives {len(results)} results, and lists {len(operation.outputs)}")
        for result, tensor in zip(results, operation.outputs, strict=True):
            if tensor.dtype not in (result.tensor_type.dtype, RESOURCE):
                raise UnsupportedError(f"its result is declared as {tensor.dtype}, and is {result.tensor_type.dtype}")
        is_fixed = all(operand is None or isinstance(operand.expr, ir.Constant) for operand in operands)
        return list(map(node.folded, results)) if is_fixed else results

    def _operand(self, tensor: Tensor, values: dict[Tensor, Expr]) -> EncodedTensor:
        if tensor in self._variables.values:
            return EncodedTensor(tensor.dtype, tensor.quantization, self._variables.values[tensor])
        if tensor not in values:
            if tensor.dtype not in dtypes.ALL:
                raise UnsupportedError(f"tensor {tensor.name!r} holds {tensor.dtype} values")
            if tensor.data is None:
                raise FormatError(f"nothing produces the tensor {tensor.name!r}")
            values[tensor] = ir.Constant(tensor.data)
        return EncodedTensor(tensor.dtype, tensor.quantization, values[tensor])


@cache
def _needs_input(converter: Converter, number: int) -> bool:
    spec = inspect.getfullargspec(converter)
    return spec.annotations.get(spec.args[number] if number < len(spec.args) else spec.varargs or "") is EncodedTensor

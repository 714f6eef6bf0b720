"""Turning an ONNX graph into a module."""

import copy
import inspect
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any

import onnx
import onnx.inliner

from baton import dims, ir
from baton.dims import Size, Symbol
from baton.errors import BatonError, FormatError, InputError, TypeCheckError, UnsupportedError
from baton.formats.onnx.operands import Lookup, OperandValues
from baton.formats.onnx.reader import Stored, element_type, to_array
from baton.formats.onnx.registry import DEFAULT_DOMAINS, OLDEST_OPSET, Converter, Node, converter_for, full_name
from baton.interpreter import StaticValues
from baton.ir.signature import OUTPUT_NAMES
from baton.runtime.artifact import TensorSpec
from baton.runtime.inputs import missing_inputs, solve

Shapes = Mapping[str, Sequence[int]]
_UNNAMED = ("", "?", "None", "-1")  # What exporters write for a size that has no name.


def from_onnx(
    model: onnx.ModelProto,
    shapes: Mapping[str, Sequence[Any]],
    examples: Shapes | None,
    source: str,
    constants: dict[str, ir.Constant] | None = None,
    lookup: Lookup = lambda name: None,
) -> ir.IRModule:
    """`constants` is given the node that each weight became, if anything read it."""
    if not model.graph.output:
        raise FormatError(f"{source} has no graph with outputs: it is truncated, damaged or not an ONNX model")
    opsets = {entry.domain: entry.version for entry in model.opset_import}
    opsets.update(dict.fromkeys(DEFAULT_DOMAINS, _opset(model, source)))
    if model.functions:
        try:
            model = onnx.inliner.inline_local_functions(model)
        except (RuntimeError, onnx.checker.ValidationError) as error:
            raise FormatError(f"the functions in {source} cannot be inlined: {error}") from error
    graph = model.graph
    weights: dict[str, Stored] = {tensor.name: tensor for tensor in graph.initializer}
    weights.update((sparse.values.name, sparse) for sparse in graph.sparse_initializer)
    inputs = [value for value in graph.input if value.name not in weights]
    outputs = list(dict.fromkeys(value.name for value in graph.output))
    if not all(isinstance(name, str) for name in (*outputs, *(value.name for value in inputs))):
        raise FormatError(f"{source} is damaged: the name of an input or output is not valid text")
    if twice := [name for name, count in Counter(value.name for value in inputs).items() if count > 1]:
        raise FormatError(f"{source} is damaged: the input {twice[0]!r} is defined twice")
    nodes = _needed_nodes(graph, outputs, {*weights, *(value.name for value in inputs)}, source)
    _refuse_unknown_operators(nodes, opsets, source)

    params = [ir.var(spec.name, shape=spec.shape, dtype=spec.dtype) for spec in _input_specs(inputs, shapes, examples)]
    importer = _Importer(weights, params, opsets, source, lookup)
    for node in nodes:
        importer.convert(node)
    results = list(map(importer.value, outputs))
    if constants is not None:
        constants.update(importer.constants())
    body = results[0] if len(results) == 1 else ir.Tuple(results)
    return ir.IRModule({"main": ir.Function(params, body, body.checked_type, attrs={OUTPUT_NAMES: tuple(outputs)})})


def _opset(model: onnx.ModelProto, source: str) -> int:
    if not model.opset_import:
        raise FormatError(f"{source} does not say which opset it uses: it is truncated or damaged")
    newest = onnx.defs.onnx_opset_version()
    version = next((entry.version for entry in model.opset_import if entry.domain in DEFAULT_DOMAINS), newest)
    if version < OLDEST_OPSET:
        raise UnsupportedError(
            f"{source} uses opset {version}; convert it to {OLDEST_OPSET} or later with onnx.version_converter"
        )
    if version > newest:
        raise UnsupportedError(f"{source} uses opset {version}, and the installed onnx package knows up to {newest}")
    return int(version)


def _label(node: onnx.NodeProto) -> str:
    return str(node.name or next(filter(None, node.output), node.op_type))


def _nested_nodes(node: onnx.NodeProto) -> Iterator[onnx.NodeProto]:
    """The nodes in the subgraphs of `node`, at any depth. Protobuf limits that depth."""
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield inner
            yield from _nested_nodes(inner)


def _needed_nodes(graph: onnx.GraphProto, outputs: list[str], given: set[str], source: str) -> list[onnx.NodeProto]:
    """The nodes that the outputs depend on, each after those that it reads. Files do not always keep that order."""
    nodes = list(graph.node)
    producers: dict[str, int] = {}
    for number, node in enumerate(nodes):
        for name in filter(None, node.output):
            if producers.setdefault(name, number) != number or name in given:
                raise FormatError(f"{source} is damaged: the value {name!r} is defined twice")
    order: dict[int, None] = {}
    path: set[int] = set()

    def visit(name: str) -> ir.Steps[None]:
        if name in given or producers.get(name) in order:
            return
        if name not in producers:
            raise FormatError(f"{source} is damaged: nothing produces the value {name!r}")
        if (number := producers[name]) in path:
            raise FormatError(f"{source} has a cycle: node {_label(nodes[number])!r} depends on its own result")
        path.add(number)
        captured = [name for inner in _nested_nodes(nodes[number]) for name in inner.input if name in producers]
        for operand in filter(None, (*nodes[number].input, *captured)):
            yield visit(operand)
        path.remove(number)
        order[number] = None

    for name in outputs:
        ir.drive(visit(name))
    return [nodes[number] for number in order]


def _refuse_unknown_operators(nodes: list[onnx.NodeProto], opsets: Mapping[str, int], source: str) -> None:
    unknown: dict[str, list[str]] = {}
    for node in (each for outer in nodes for each in (outer, *_nested_nodes(outer))):
        if not converter_for(node.op_type, opsets.get(node.domain, 1), node.domain):
            name = full_name(node.op_type, node.domain)
            unknown.setdefault(str(name), []).append(_label(node))
    if unknown:
        lines = [
            f"  {name}, in node {first!r}" + f" and {len(more)} more" * bool(more)
            for name, (first, *more) in sorted(unknown.items())
        ]
        raise UnsupportedError("\n".join([f"{source} uses operators that are not supported:", *lines]))


def _declared(value: onnx.ValueInfoProto, given: Sequence[int] | None) -> TensorSpec:
    if not value.type.HasField("tensor_type"):
        raise UnsupportedError(f"input {value.name!r} is not a tensor")
    tensor = value.type.tensor_type
    if not tensor.HasField("shape") and given is None:
        raise InputError(f"the model does not say how many axes input {value.name!r} has; give its shape")

    def size(axis: int, dim: Any) -> Size:
        if dim.HasField("dim_value") and dim.dim_value >= 0:
            return int(dim.dim_value)
        return Symbol(f"{value.name}[{axis}]" if dim.dim_param in _UNNAMED else str(dim.dim_param))

    shape = [size(*pair) for pair in enumerate(tensor.shape.dim)] if tensor.HasField("shape") else given or ()
    return TensorSpec(value.name, tuple(shape), element_type(tensor.elem_type))


def _input_specs(values: list[onnx.ValueInfoProto], shapes: Shapes, examples: Shapes | None) -> list[TensorSpec]:
    specs = {value.name: _declared(value, {**(examples or {}), **shapes}.get(value.name)) for value in values}
    sizes: dict[Symbol, Size] = {}
    for name, shape in shapes.items():
        if name not in specs:
            raise InputError(f"a shape is given for {name!r}, and the inputs are {', '.join(map(repr, specs))}")
        old = specs[name]
        change = (
            f"input {name!r} is given the shape {list(shape)}, and the model declares {dims.format_shape(old.shape)}"
        )
        if len(shape) != len(old.shape):
            raise InputError(change)
        if any(isinstance(a, int) and a != b for a, b in zip(old.shape, shape, strict=True)):
            warnings.warn(change, stacklevel=5)
        sizes.update((a, b) for a, b in zip(old.shape, shape, strict=True) if isinstance(a, Symbol))
        specs[name] = TensorSpec(name, tuple(shape), old.dtype)
    declared = [TensorSpec(s.name, tuple(dims.substitute(x, sizes) for x in s.shape), s.dtype) for s in specs.values()]
    if examples is None:
        return declared
    if missing := [spec for spec in declared if spec.name not in examples]:
        raise missing_inputs(missing, examples)
    solve(declared, [tuple(examples[spec.name]) for spec in declared])
    return [TensorSpec(spec.name, tuple(examples[spec.name]), spec.dtype) for spec in declared]


@cache
def _attribute_names(converter: Converter) -> set[str]:
    return {p.name for p in inspect.signature(converter).parameters.values() if p.kind is p.KEYWORD_ONLY}


def _is_variadic(converter: Converter) -> bool:
    return inspect.getfullargspec(converter).varargs is not None


def _attribute(attribute: onnx.AttributeProto) -> Any:
    value = onnx.helper.get_attribute_value(attribute)
    if isinstance(value, Stored):
        return to_array(value)
    return (
        value.decode(errors="replace")
        if isinstance(value, bytes)
        else tuple(value)
        if isinstance(value, list)
        else value
    )


class _Importer:
    def __init__(
        self, weights: Mapping[str, Stored], params: list[ir.Var], opsets: dict[str, int], source: str, lookup: Lookup
    ) -> None:
        self._weights, self._opsets, self._source = weights, opsets, source
        self._values: dict[str, ir.Expr] = {param.name_hint: param for param in params}
        self._known, self._operands = StaticValues(), OperandValues(params, lookup)
        self._schemas = onnx.checker.C.CheckerContext()
        self._schemas.ir_version, self._schemas.opset_imports = onnx.IR_VERSION, opsets

    def value(self, name: str) -> ir.Expr:
        if name not in self._values:
            self._values[name] = ir.Constant(to_array(self._weights[name]))
        return self._values[name]

    def constants(self) -> dict[str, ir.Constant]:
        return {name: node for name in self._weights if isinstance(node := self._values.get(name), ir.Constant)}

    def convert(self, node: onnx.NodeProto) -> None:
        inputs = [self.value(name) if name else None for name in node.input]
        place = f"node {_label(node)!r} ({node.op_type}) of {self._source}"
        try:
            with ir.located(ir.Span(ir.SourceName(_label(node)))):
                results = self._results(node, inputs)
            for name, result in zip(node.output, results, strict=False):
                self._values[name] = result
                _ = result.tensor_type  # Raises if the node is ill-typed.
        except TypeCheckError as error:
            raise TypeCheckError(f"{place} is not valid\n{error}") from None
        except UnsupportedError as error:
            raise UnsupportedError(f"{place} is not supported: {error}") from None
        except (BatonError, onnx.checker.ValidationError, ArithmeticError, LookupError, TypeError, ValueError) as error:
            raise FormatError(f"{place} is not valid: {error}") from error

    def _results(self, node: onnx.NodeProto, inputs: list[ir.Expr | None]) -> Sequence[ir.Expr]:
        opset = self._opsets.get(node.domain, 1)
        if node.domain == "ai.onnx":  # The checker knows the default domain only by its short name.
            node = copy.copy(node)
            node.domain = ""
        if onnx.defs.has(node.op_type, node.domain):  # onnxruntime adds operators to the default domain too.
            onnx.checker.check_node(node, self._schemas)
        converter, attributes = (
            converter_for(node.op_type, opset, node.domain),
            {a.name: _attribute(a) for a in node.attribute},
        )
        assert converter
        if unknown := attributes.keys() - _attribute_names(converter):
            raise UnsupportedError(f"it has the attribute {min(unknown)}")
        if None in inputs and _is_variadic(converter):  # The checker passes these.
            raise FormatError(f"its input {inputs.index(None) + 1} is omitted")
        results = converter(Node(node.op_type, node.output, self._known, self._operands, opset), *inputs, **attributes)
        results = [results] if isinstance(results, ir.Expr) else results
        if any(node.output[len(results) :]):
            raise UnsupportedError(f"its output number {len(results) + 1} is used")
        return results

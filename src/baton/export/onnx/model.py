"""From a function to a whole ONNX model, and telling beforehand whether a call can be part of one."""

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import onnx
from onnx import helper, numpy_helper

from baton import ir
from baton.base import dims, files
from baton.base.dims import ANY, Size, Symbol
from baton.base.dtypes import Array
from baton.base.errors import ArgumentError, BatonError, UnsupportedError, warn
from baton.base.version import __version__
from baton.compiler.passes.inline import inline_functions
from baton.compiler.passes.resolve_shapes import resolve_shapes
from baton.compiler.shapes import specialize
from baton.export.onnx.qdq import as_qdq
from baton.export.onnx.writer import Inexpressible, Writer, element_code
from baton.ir import Call, Constant, Expr, Function, IRModule, TensorType, TupleType, Type, Var
from baton.ir.scales import INTEGER_ONLY, SCALES
from baton.ir.signature import input_specs, metadata_of, output_specs, refuse_coding
from baton.ir.state import state_of
from baton.runtime.values import leaves

OPSET, _IR_VERSION = 20, 9
_SMALL = 256  # Elements of a constant whose value may decide a shape or a converter's choice.
_MOST_BYTES = 2**31 - 1  # Of a protobuf message.


@dataclass(frozen=True)
class Outline:
    """A model whose large weights are inputs, which makes it quick to check."""

    model: onnx.ModelProto
    weights: dict[str, Array]
    caveats: Sequence[str]


def outline_of(program: IRModule | Function) -> Outline:
    """Of a function, or of a module's `main`. Raises UnsupportedError if ONNX lacks one of its operators."""
    refuse_coding(program["main"] if isinstance(program, IRModule) else program, "write as ONNX")
    try:
        return _outline(ir.infer_types(program if isinstance(program, IRModule) else IRModule({"main": program})))
    except Inexpressible as error:
        place = getattr(error, "__notes__", ["the model"])[-1]
        raise UnsupportedError(f"{place}: it cannot be written as ONNX, because {error}") from None


def to_onnx(program: IRModule | Function) -> onnx.ModelProto:
    """With its weights as initializers."""
    outline = outline_of(program)
    if (size := sum(array.nbytes for array in outline.weights.values())) > _MOST_BYTES:
        raise UnsupportedError(f"the weights take {size:,} bytes, and one ONNX model holds at most 2 GB")
    graph = outline.model.graph
    del graph.input[len(graph.input) - len(outline.weights) :]
    graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in outline.weights.items())
    return outline.model


def save_onnx(module: IRModule, path: files.PathLike) -> None:
    """Write a module as an ONNX file, with the names and symbolic sizes of its inputs and outputs.

    A quantized one is written as QDQ, or with ONNX Runtime's MatMulNBits if only its weights are quantized. State
    becomes inputs and outputs.
    """
    if not isinstance(module, IRModule):
        raise ArgumentError(f"save_onnx takes an IRModule, not {type(module).__name__}")
    if lost := [each.input for each in state_of(module) if each.initial is not None and each.initial.any()]:
        warn(f"ONNX has no place for the initial value of the state {lost[0]!r}, which is not 0")
    content = to_onnx(module).SerializeToString()
    with files.writing(path) as file:
        file.write(content)


def objection(call: Call) -> str | None:
    """Why this typed call of an operator or of a composite function cannot be exported; None if it can."""
    outline = outline_call(call, small_constants(call))
    return outline if isinstance(outline, str) else None


def outline_call(call: Call, constants: Collection[Expr]) -> Outline | str:
    """The call as a model of its own, or why it cannot be one. Arguments other than `constants` become inputs."""
    params: list[Var] = []

    def stand_in(type_: Type) -> Expr:
        if isinstance(type_, TupleType):
            return ir.Tuple(map(stand_in, type_.fields))
        params.append(Var(f"input{len(params)}", type_))
        return params[-1]

    try:
        body = call.with_children(
            [
                child if child is call.op or child in constants else stand_in(child.checked_type)
                for child in call.children
            ]
        )
        symbols = {symbol for node in ir.post_order(body) for symbol in _symbols(node)}
        params.append(Var("sizes", TensorType([0, *sorted(symbols, key=str)], "bool")))  # A whole model has them all.
        module = IRModule({"main": Function(params, body)})
        return _outline(module if module["main"].known_type else ir.infer_types(module))
    except BatonError as error:
        return str(error).splitlines()[0]


def small_constants(call: Call) -> list[Constant]:
    return [arg for arg in call.args if isinstance(arg, Constant) and arg.value.size <= _SMALL]


def _symbols(node: Expr) -> set[Symbol]:
    shape = node.known_type.shape if isinstance(node.known_type, TensorType) else ()
    in_attributes = node.attrs.symbols() if ir.is_operator_call(node) else set()
    return in_attributes.union(*map(dims.symbols, shape))


def _outline(module: IRModule) -> Outline:
    main = specialize(inline_functions(module)["main"], {})  # With a name for each `Any`, so that sizes can follow it.
    main = Function(main.params, resolve_shapes(main.body), attrs=main.attrs)
    inputs, outputs = input_specs(main), output_specs(main)
    is_whole = bool(main.attrs.get(INTEGER_ONLY))
    writer = Writer(main.params, [spec.name for spec in outputs], is_signed=is_whole)
    results = leaves(writer.value(as_qdq(main) if is_whole else main.body))
    nodes, names = list(writer.nodes), {spec.name for spec in inputs}
    for spec, result in zip(outputs, results, strict=True):
        if result != spec.name:
            if spec.name in names:
                raise Inexpressible(f"an input and an output are both named {spec.name!r}")
            nodes.append(helper.make_node("Identity", [result], [spec.name], spec.name))
    nodes, used = _live(nodes, {spec.name for spec in outputs})

    arrays = {name: array for name, array in writer.arrays.items() if name in used}
    weights = {name: array for name, array in arrays.items() if array.size > _SMALL}
    graph = helper.make_graph(
        nodes,
        "main",
        [_declare(spec.name, spec.shape, spec.dtype) for spec in inputs]
        + [_declare(name, array.shape, array.dtype.name) for name, array in weights.items()],
        [_declare(spec.name, spec.shape, spec.dtype) for spec in outputs],
        [numpy_helper.from_array(array, name) for name, array in arrays.items() if name not in weights],
    )
    versions = {"": OPSET + writer.has_int16} | {node.domain: 1 for node in nodes if node.domain}
    opsets = [helper.make_opsetid(*each) for each in versions.items()]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION + writer.has_int16)
    model.producer_name, model.producer_version = "baton", __version__
    scales = {INTEGER_ONLY: json.dumps({key: main.attrs.get(key, ()) for key in SCALES})} if is_whole else {}
    helper.set_model_props(model, metadata_of(module["main"]) | scales)
    try:
        onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
        raise Inexpressible(f"ONNX rejects it: {str(error).splitlines()[0]}") from None
    return Outline(model, weights, writer.caveats)


def _live(nodes: list[onnx.NodeProto], used: set[str]) -> tuple[list[onnx.NodeProto], set[str]]:
    kept = []
    for node in reversed(nodes):
        if not used.isdisjoint(node.output):
            kept.append(node)
            used.update(node.input)
    return kept[::-1], used


def _declare(name: str, shape: Sequence[Size], dtype: str) -> onnx.ValueInfoProto:
    sizes = [int(size) if isinstance(size, int) else None if size is ANY else str(size) for size in shape]
    return helper.make_tensor_value_info(name, element_code(dtype), sizes)

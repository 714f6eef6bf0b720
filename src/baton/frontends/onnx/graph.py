"""Turning an ONNX graph into a module."""

from collections import Counter
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import onnx

from baton import ir
from baton.base import dims
from baton.base.dims import Size, Symbol
from baton.base.dtypes import Array
from baton.base.errors import FormatError, InputError, UnsupportedError
from baton.frontends.inputs import Shapes, check_examples, check_new_shape, warn_of_unused, weight
from baton.frontends.onnx.functions import key_of
from baton.frontends.onnx.importer import Importer
from baton.frontends.onnx.integer_only import in_integers_again
from baton.frontends.onnx.interface import properties
from baton.frontends.onnx.naming import Naming
from baton.frontends.onnx.operands import Lookup, OperandValues
from baton.frontends.onnx.plans import plan_graph
from baton.frontends.onnx.presuming import Presumed, origin_of
from baton.frontends.onnx.reader import element_type
from baton.frontends.onnx.registry import DEFAULT_DOMAINS, OLDEST_OPSET
from baton.frontends.onnx.survey import survey
from baton.frontends.onnx.values import Maps, Text, Value, kind_of, leaves, tensor
from baton.ir.scales import INTEGER_ONLY
from baton.ir.signature import CODING, DEFAULTS, METADATA, OUTPUT_NAMES
from baton.ir.weights import named_weight
from baton.runtime.artifact import TensorSpec
from baton.runtime.inputs import check_names, solve

_UNNAMED = ("", "?", "None", "-1")  # What exporters write for a size that has no name.
_ONE_TENSOR = (ir.Expr, Text, Maps)
_ONLY_TENSORS = "a compiled model takes and gives only tensors, and baton.onnx_backend also sequences and optionals"


def from_onnx(
    model: onnx.ModelProto,
    shapes: Mapping[str, Sequence[Any]],
    examples: Shapes | None,
    source: str,
    constants: dict[str, ir.Constant] | None = None,
    params: Mapping[str, Array] | None = None,
    apart: Mapping[str, Array] | None = None,
) -> ir.IRModule:
    """`constants` is given the node that each weight became, if anything read it.

    `params` are constants from the start, so they can decide a branch, an axis or a shape. An input that has an
    initializer is a constant too, unless it is given a shape or an example. `apart` is from `read_apart`.
    """
    params, apart = params or {}, apart or {}
    whole = ModelImport(model, source, {*params, *shapes, *(examples or ())})
    whole.plan.constants.update((name, named_weight(array, name)) for name, array in apart.items())
    inputs = {value.name: value for value in whole.plan.inputs}
    warn_of_unused(params, inputs)
    bound = {name: _parameter(inputs[name], array) for name, array in params.items() if name in inputs}
    imported = whole.convert(shapes, examples, bound=bound)
    for name, value in imported.outputs.items():
        if not isinstance(value, _ONE_TENSOR):
            raise UnsupportedError(f"output {name!r} is {kind_of(value)}; {_ONLY_TENSORS}")
    if constants is not None:
        constants.update(imported.constants)
    if whole.defaults:
        imported.module["main"] = imported.module["main"].with_attr(DEFAULTS, whole.defaults)
    metadata = properties(model)
    if INTEGER_ONLY in metadata:
        imported.module["main"] = in_integers_again(imported.module["main"], metadata.pop(INTEGER_ONLY), source)
    if metadata:
        imported.module["main"] = imported.module["main"].with_attr(METADATA, sum(metadata.items(), ()))
    values = {name: constant.value for name, constant in bound.items()}
    imported.module.origin = origin_of(model, apart, values, imported.presumed, bool(whole.defaults))
    return imported.module


def _parameter(value: onnx.ValueInfoProto, array: Array) -> ir.Constant:
    spec = _declared(value, array.shape)
    return weight(ir.var(spec.name, shape=spec.shape, dtype=spec.dtype), array)


@dataclass(frozen=True)
class Imported:
    module: ir.IRModule  # Gives the `leaves` of the outputs.
    outputs: dict[str, Value]
    constants: dict[str, ir.Constant]
    presumed: set[Presumed]


class ModelImport:
    """A model that has passed every check that needs no shapes."""

    def __init__(self, model: onnx.ModelProto, source: str, replaced: Container[str] = ()) -> None:
        """An input that has an initializer is one of the `defaults`, which are constants, unless it is `replaced`."""
        if not model.graph.output:
            raise FormatError(f"{source} has no graph with outputs: it is truncated, damaged or not an ONNX model")
        self._source = source
        self._opsets = {entry.domain: entry.version for entry in model.opset_import}
        self._opsets.update(dict.fromkeys(DEFAULT_DOMAINS, _opset(model, source)))
        self._functions = {key_of(function): function for function in model.functions}
        self.plan = plan = plan_graph(model.graph, source, replaced)
        self.defaults = tuple(value.name for value in model.graph.input if value.name in plan.weights)
        inputs = [value.name for value in plan.inputs]
        if not all(isinstance(name, str) for name in (*plan.outputs, *inputs)):
            raise FormatError(f"{source} is damaged: the name of an input or output is not valid text")
        if twice := [name for name, count in Counter(inputs).items() if count > 1]:
            raise FormatError(f"{source} is damaged: the input {twice[0]!r} is defined twice")
        if plan.captured:
            raise FormatError(f"{source} is damaged: nothing produces the value {plan.captured[0]!r}")
        self._nodes = survey(plan, self._functions, self._opsets, source)

    def convert(
        self,
        shapes: Mapping[str, Sequence[Any]],
        examples: Shapes | None,
        given: Mapping[str, Value] | None = None,
        lookup: Lookup = lambda name: None,
        bound: Mapping[str, ir.Constant] | None = None,
    ) -> Imported:
        """`given` holds the inputs that are not declared as tensors, made of variables; `bound`, the constant ones."""
        inputs, bound = dict(given or {}), bound or {}
        tensor_inputs = [value for value in self.plan.inputs if value.name not in inputs]
        for spec in input_specs(tensor_inputs, shapes, examples, {name: c.value.shape for name, c in bound.items()}):
            inputs[spec.name] = ir.var(spec.name, shape=spec.shape, dtype=spec.dtype)
        inputs.update(bound)
        inputs.update((x.name, Text(tensor(inputs[x.name], "input"))) for x in tensor_inputs if _holds_strings(x))
        params = [leaf for leaf in leaves(inputs.values()) if isinstance(leaf, ir.Var)]
        naming = Naming(str(symbol) for p in params for size in p.tensor_type.shape for symbol in dims.symbols(size))
        importer = Importer(self._functions, naming, OperandValues(params, lookup))
        with naming.block() as block:
            results = importer.run(self.plan, inputs, self._opsets, self._source, self._nodes)
        outputs = dict(zip(self.plan.outputs, results, strict=True))
        tensors = list(map(block.guarded, leaves(outputs.values())))
        only_tensors = all(isinstance(value, _ONE_TENSOR) for value in results)
        names = tuple(outputs) if only_tensors else tuple(f"part {number}" for number in range(len(tensors)))
        body = block.enclose(tensors[0] if len(tensors) == 1 else ir.Tuple(tensors))
        main = ir.Function(params, body, body.checked_type, attrs={OUTPUT_NAMES: names})
        parts = (
            value if isinstance(value, _ONE_TENSOR) else leaf for value in outputs.values() for leaf in leaves([value])
        )
        if coding := importer.vocabulary.coding(inputs, dict(zip(names, parts, strict=True))):
            main = main.with_attr(CODING, coding.to_json())
        weights = {name: self.plan.constants[name] for name in self.plan.weights if name in self.plan.constants}
        return Imported(ir.IRModule({"main": main}), outputs, weights, naming.presumed)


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


def _holds_strings(value: onnx.ValueInfoProto) -> bool:
    return bool(value.type.tensor_type.elem_type == onnx.TensorProto.STRING)


def _declared(value: onnx.ValueInfoProto, given: Sequence[int] | None) -> TensorSpec:
    if not value.type.HasField("tensor_type"):
        raise UnsupportedError(f"input {value.name!r} is not a tensor; {_ONLY_TENSORS}")
    type_ = value.type.tensor_type
    if not type_.HasField("shape") and given is None:
        raise InputError(f"the model does not say how many axes input {value.name!r} has; give its shape")

    def size(axis: int, dim: Any) -> Size:
        if dim.HasField("dim_value") and dim.dim_value >= 0:
            return int(dim.dim_value)
        return Symbol(f"{value.name}[{axis}]" if dim.dim_param in _UNNAMED else str(dim.dim_param))

    shape = [size(*pair) for pair in enumerate(type_.shape.dim)] if type_.HasField("shape") else given or ()
    return TensorSpec(value.name, tuple(shape), "int64" if _holds_strings(value) else element_type(type_.elem_type))


def _substituted(spec: TensorSpec, sizes: Mapping[Symbol, Size]) -> TensorSpec:
    return TensorSpec(spec.name, tuple(dims.substitute(size, sizes) for size in spec.shape), spec.dtype)


def input_specs(
    values: Sequence[onnx.ValueInfoProto], shapes: Shapes, examples: Shapes | None, bound: Shapes
) -> list[TensorSpec]:
    """Those of the inputs that are not `bound` to parameters, whose shapes settle symbols too."""
    known = {**(examples or {}), **shapes, **bound}
    specs = {value.name: _declared(value, known.get(value.name)) for value in values}
    sizes: dict[Symbol, Size] = {}
    check_names(shapes, specs)
    for name, shape in shapes.items():
        old = specs[name]
        check_new_shape(name, old.shape, shape)
        sizes.update((a, b) for a, b in zip(old.shape, shape, strict=True) if isinstance(a, Symbol))
        specs[name] = TensorSpec(name, tuple(shape), old.dtype)
    parameters = [_substituted(specs.pop(name), sizes) for name in bound]
    sizes.update(solve(parameters, list(map(tuple, bound.values()))))
    declared = [_substituted(spec, sizes) for spec in specs.values()]
    if examples is None:
        return declared
    check_examples(declared, examples)
    return [TensorSpec(spec.name, tuple(examples[spec.name]), spec.dtype) for spec in declared]

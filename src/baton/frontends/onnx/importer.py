"""Converting nodes, and the subgraphs and functions in them."""

from __future__ import annotations

import inspect
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import onnx

from baton import ir
from baton.base.dims import ANY
from baton.base.errors import (
    BatonError,
    FormatError,
    LimitError,
    OpenSizeError,
    OpError,
    TypeCheckError,
    UnsupportedError,
)
from baton.frontends.onnx.control import branch, truth
from baton.frontends.onnx.copies import original
from baton.frontends.onnx.functions import Key, defining_schema, key_of, opsets_of, plan_call, standard_body
from baton.frontends.onnx.naming import Naming
from baton.frontends.onnx.plans import Plan, PlannedNode, label
from baton.frontends.onnx.reader import Stored, element_type, to_array, to_strings
from baton.frontends.onnx.registry import (
    DEFAULT_DOMAINS,
    TAKE_CONTAINERS,
    Converter,
    Node,
    VaryingAxes,
    attributes_of,
    converter_for,
    full_name,
)
from baton.frontends.onnx.survey import check_depth
from baton.frontends.onnx.text import TAKERS, Vocabulary, is_text, on_codes
from baton.frontends.onnx.values import MisfitError, RanksDifferError, Text, Value, kind_of, mapped, tensor
from baton.ops.interpreter import StaticValues, known_value
from baton.ops.shape import reshape

# A loop's body is converted again if shapes change in it or it is unrolled, which nesting multiplies.
_REPEATS, _SLACK = 16, 20_000
_OVERHEAD = 8  # What entering a subgraph or a function costs, in nodes.
# These make ordinary numbers of their inputs, so they can read weights of types that Baton does not compute in.
_WIDENING = ("Cast", "DequantizeLinear", "com.microsoft.GatherBlockQuantized")


class _TooMuchWorkError(Exception):
    """Not a BatonError, so that nothing on the way out tries another way."""


@dataclass
class _Frame:
    """One conversion of a graph or of a function's body."""

    plan: Plan
    values: dict[str, Value]
    parent: _Frame | None  # Where its captured names are.
    opsets: Mapping[str, int]
    where: str  # For messages.
    depth: int = 0
    span: str = ""  # The name that its nodes go by, or a prefix for their own if it ends with a slash.

    def __post_init__(self) -> None:
        self.schemas = onnx.checker.C.CheckerContext()
        self.schemas.ir_version, self.schemas.opset_imports = onnx.IR_VERSION, dict(self.opsets)

    def value(self, name: str, widen: bool = False) -> Value:
        frame: _Frame | None = self
        while frame:
            if name in frame.values:
                return frame.values[name]
            if name in frame.plan.weights:
                return frame.plan.weight(name, widen)
            frame = frame.parent
        raise FormatError(f"{self.where} is damaged: nothing produces the value {name!r}")

    def name_of(self, node: onnx.NodeProto) -> str:
        return self.span + label(node) if self.span[-1:] in ("", "/") else self.span


@dataclass(frozen=True)
class _Subgraph:
    importer: Importer
    plan: Plan
    parent: _Frame
    name: str
    graph: onnx.GraphProto

    @property
    def captured(self) -> list[Value]:
        return list(map(self.parent.value, self.plan.captured))

    @property
    def nodes(self) -> int:
        return len(self.plan.steps)

    @property
    def varying(self) -> VaryingAxes:
        return self.plan.varying

    def declared(self, position: int) -> ir.TensorType | None:
        if position >= len(self.graph.output) or not (type_ := self.graph.output[position].type.tensor_type).elem_type:
            return None
        return ir.TensorType([max(dim.dim_value, 0) for dim in type_.shape.dim], element_type(type_.elem_type))

    def passes_on(self, given: int, returned: int) -> bool:
        inputs, outputs = self.plan.inputs, self.plan.outputs
        exist = given < len(inputs) and returned < len(outputs)
        return exist and original(self.plan, outputs[returned]) == inputs[given].name

    def shaped_as(self, position: int, scalar: ir.Expr) -> ir.Expr:
        rank = len(self.plan.inputs[position].type.tensor_type.shape.dim) if position < len(self.plan.inputs) else 0
        return reshape(scalar, (1,) * rank) if rank else scalar

    def __call__(self, *inputs: Value) -> list[Value]:
        if len(inputs) != len(self.plan.inputs):
            raise OpError(f"its {self.name} takes {len(self.plan.inputs)} inputs, and is given {len(inputs)}")
        values, parent = {formal.name: x for formal, x in zip(self.plan.inputs, inputs, strict=True)}, self.parent
        frame = _Frame(self.plan, values, parent, parent.opsets, f"its {self.name}", parent.depth + 1, parent.span)
        return self.importer.outputs(frame)


class Importer:
    def __init__(self, functions: Mapping[Key, onnx.FunctionProto], naming: Naming, operands: StaticValues) -> None:
        self.vocabulary = Vocabulary()
        self._functions, self._naming, self._operands = functions, naming, operands
        self._known = StaticValues()
        self._allowance = _SLACK

    def run(
        self, plan: Plan, inputs: dict[str, Value], opsets: Mapping[str, int], source: str, nodes: int
    ) -> list[Value]:
        """The outputs of the main graph, which has so many `nodes` in all."""
        self._allowance += _REPEATS * nodes
        texts = {name: self.vocabulary.constant(to_strings(x)) for name, x in plan.weights.items() if is_text(x)}
        try:
            return self.outputs(_Frame(plan, inputs | texts, None, opsets, source))
        except _TooMuchWorkError:
            raise LimitError(f"{source} nests too many loops whose shapes or sequences change") from None

    def outputs(self, frame: _Frame) -> list[Value]:
        check_depth(frame.depth, "the model")
        return self._values(frame, frame.plan.steps, frame.plan.outputs)

    def _values(self, frame: _Frame, steps: Sequence[PlannedNode], names: Sequence[str]) -> list[Value]:
        """Convert `steps`, for the sake of the values with these `names`."""
        self._allowance -= len(steps) + _OVERHEAD
        if self._allowance < 0:
            raise _TooMuchWorkError
        waiting = deque(steps)
        while waiting:
            try:
                self._convert(step := waiting.popleft(), frame)
            except RanksDifferError:
                if not self._is_open_choice(step, frame) or (left := self._fork(frame, step, waiting, names)) is None:
                    raise
                waiting = deque(left)
        return list(map(frame.value, names))

    def _is_open_choice(self, step: PlannedNode, frame: _Frame) -> bool:
        if step.node.op_type != "If" or step.node.domain not in DEFAULT_DOMAINS:
            return False
        return truth(self._node(step, frame), tensor(frame.value(step.node.input[0]), "condition")) is None

    def _fork(
        self, frame: _Frame, choice: PlannedNode, later: Sequence[PlannedNode], wanted: Sequence[str]
    ) -> list[PlannedNode] | None:
        """Convert an If whose arms differ in rank, and give the steps that are left; None if it cannot be done.

        The steps that depend on it are copied into both arms, until the ranks agree or one arm turns out not to fit.
        PyTorch exports `squeeze(dim)` as such an If.
        """
        tied, steps = set(choice.node.output), [choice]
        for step in later:
            if tied.isdisjoint(step.reads):
                with suppress(RanksDifferError):
                    self._convert(step, frame)
                    continue
            tied.update(step.node.output)
            steps.append(step)
        flag = choice.node.input[0]
        condition = tensor(frame.value(flag), "condition")

        def arm(holds: bool, copied: Sequence[PlannedNode], names: Sequence[str]) -> list[Value]:
            decided = reshape(ir.const(holds), (1,) * condition.tensor_type.rank)
            return self._values(replace(frame, values=frame.values | {flag: decided}), copied, names)

        node, count = self._node(choice, frame), 1
        while count < len(steps):
            count *= 2
            copied, left = steps[:count], steps[count:]
            read = {*wanted, *(name for step in left for name in step.reads)}
            names = [name for step in copied for name in step.node.output if name in read]
            with suppress(RanksDifferError):
                arms = (partial(arm, holds, copied, names) for holds in (True, False))
                frame.values.update(zip(names, branch(node, reshape(condition, ()), *arms), strict=True))
                return left
        return None

    def _node(self, step: PlannedNode, frame: _Frame) -> Node:
        node, opset = step.node, frame.opsets.get(step.node.domain, 1)
        return Node(node.op_type, node.output, self._known, self._operands, opset, self._naming, self.vocabulary)

    def _convert(self, step: PlannedNode, frame: _Frame) -> None:
        node = step.node
        widen = full_name(node.op_type, node.domain) in _WIDENING
        inputs = [frame.value(name, widen) if name else None for name in node.input]
        place = f"node {label(node)!r} ({node.op_type}) of {frame.where}"
        try:
            with ir.located(ir.Span(ir.SourceName(frame.name_of(node)))):
                for name, result in zip(node.output, self._results(step, inputs, frame), strict=False):
                    if name and result is not None:
                        frame.values[name] = self._named(result, str(name))
        except OpenSizeError as error:
            advice = "" if frame.depth else "; give the inputs' shapes"
            raise type(error)(f"{place} is not supported: {error}{advice}") from None
        except TypeCheckError as error:
            raise TypeCheckError(f"{place} is not valid\n{error}") from None
        except UnsupportedError as error:
            raise type(error)(f"{place} is not supported: {error}") from None
        except (BatonError, onnx.checker.ValidationError, ArithmeticError, LookupError, TypeError, ValueError) as error:
            is_damaged = type(error) in (FormatError, onnx.checker.ValidationError)
            raise (FormatError if is_damaged else MisfitError)(f"{place} is not valid: {error}") from error

    def _named(self, value: Value, name: str) -> Value:
        def named(leaf: ir.Expr) -> ir.Expr:
            is_open = any(size is ANY for size in leaf.tensor_type.shape)  # Raises if the node is ill-typed.
            if is_open and (array := known_value(leaf, self._known)) is not None and array.dtype != object:
                return ir.Constant(array)
            return self._naming.named(leaf, name)

        return mapped(value, named)

    def _results(self, step: PlannedNode, inputs: list[Value | None], frame: _Frame) -> Sequence[Value | None]:
        node, opset = step.node, frame.opsets.get(step.node.domain, 1)
        if self._functions and (function := self._functions.get(key_of(node))):
            return self._call(function, node, inputs, frame, is_standard=False)
        checkable = _checkable(step)
        if onnx.defs.has(checkable.op_type, checkable.domain):  # onnxruntime adds operators to the default domain too.
            onnx.checker.check_node(checkable, frame.schemas)
        try:
            return self._converted(step, inputs, frame, opset)
        except UnsupportedError as refusal:
            if not (schema := defining_schema(node, opset)):
                raise
            try:
                return self._call(standard_body(schema, node, opset, inputs), node, inputs, frame, is_standard=True)
            except (BatonError, RuntimeError) as error:  # The onnx package raises RuntimeError.
                if converter_for(node.op_type, opset, node.domain):
                    raise refusal from None
                raise error if isinstance(error, BatonError) else FormatError(str(error)) from None

    def _converted(self, step: PlannedNode, inputs: list[Value | None], frame: _Frame, opset: int) -> Sequence[Value]:
        node = step.node
        if not (converter := converter_for(node.op_type, opset, node.domain)):
            raise UnsupportedError("its operator has no converter")
        attributes = {a.name: _attribute(a) for a in node.attribute}
        for name, plan in step.subgraphs.items():
            attributes[name] = _Subgraph(self, plan, frame, name, attributes[name])
        if unknown := attributes.keys() - attributes_of(converter):
            raise UnsupportedError(f"it has the attribute {min(unknown)}")
        convert = partial(converter, self._node(step, frame))
        if any(isinstance(value, Text) for value in inputs) and node.op_type not in TAKERS:
            return on_codes(node.op_type, convert, inputs, attributes)
        if converter not in TAKE_CONTAINERS:
            for number, value in enumerate(inputs, 1):
                if value is not None and not isinstance(value, ir.Expr):
                    raise FormatError(f"its input {number} is {kind_of(value)}, and must be a tensor")
                if value is None and _needs_input(converter, number):
                    raise FormatError(f"its input {number} is omitted")
        results = convert(*inputs, **attributes)
        results = results if isinstance(results, Sequence) else [results]
        if any(node.output[len(results) :]):
            raise UnsupportedError(f"its output number {len(results) + 1} is used")
        return results

    def _call(
        self,
        function: onnx.FunctionProto,
        node: onnx.NodeProto,
        inputs: list[Value | None],
        caller: _Frame,
        *,
        is_standard: bool,
    ) -> list[Value | None]:
        plan, span = (
            plan_call(function, node, "its function"),
            caller.name_of(node).rstrip("/") + ("" if is_standard else "/"),
        )
        values = {name: value for name, value in zip(function.input, inputs, strict=False) if value is not None}
        opsets = opsets_of(function, caller.opsets)
        self._allowance += _OVERHEAD + (len(plan.steps) if is_standard else 0)  # The survey has not counted these.
        # A subgraph among the attributes may read what is around the call.
        parent = caller if any(attribute.HasField("g") for attribute in node.attribute) else None
        results = iter(self.outputs(_Frame(plan, values, parent, opsets, "its function", caller.depth + 1, span)))
        return [next(results) if name else None for name in node.output]


def _checkable(step: PlannedNode) -> onnx.NodeProto:
    """The checker knows the default domain only by its short name, and not what a subgraph may capture."""
    node = step.node
    if node.domain != "ai.onnx" and not step.subgraphs:
        return node
    attributes = [
        onnx.AttributeProto(name=a.name, type=a.type, g=onnx.GraphProto(name="g")) if a.HasField("g") else a
        for a in node.attribute
    ]
    domain, name, _ = key_of(node)
    return onnx.NodeProto(op_type=name, domain=domain, input=node.input, output=node.output, attribute=attributes)


@cache
def _needs_input(converter: Converter, number: int) -> bool:
    """The checker lets one of several inputs be omitted, and does not know the operators of other domains."""
    spec = inspect.getfullargspec(converter)
    return bool(spec.varargs) or any(spec.annotations.get(name) is ir.Expr for name in spec.args[number : number + 1])


def _attribute(attribute: onnx.AttributeProto) -> Any:
    value = onnx.helper.get_attribute_value(attribute)
    if isinstance(value, Stored):
        return to_strings(value) if is_text(value) else to_array(value)
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return tuple(value) if isinstance(value, list) else value

"""Functions that have a `Compiler` attribute: fitting one to a call, and handing it to its back end."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from baton import ir
from baton.base import dims
from baton.base.dims import Size, Symbol
from baton.base.errors import BatonError, UnsupportedError
from baton.base.target import Target
from baton.compiler import shapes
from baton.compiler.passes.bindings import is_subgraph
from baton.compiler.passes.inline import Inliner, inline_functions
from baton.ir import Call, Expr, Function, IRModule, Steps, TensorType, TupleType, Type, Var, is_operator_call
from baton.ir.signature import OUTPUT_NAMES, input_specs, output_specs
from baton.ops.base import fields_of, flops_of, leaves_of
from baton.runtime.backends import Subgraph
from baton.runtime.bytecode import Program
from baton.runtime.offloaded import Offloaded


@dataclass(frozen=True, eq=False)
class Planned(Offloaded):
    """A subgraph that its back end has yet to see."""

    function: Function
    places: Mapping[Expr, int]  # Of each tensor in `function`, among the inputs and then the `inner_tensors`.


def has_subgraphs(module: IRModule) -> bool:
    return any(is_subgraph(node) for function in module.functions.values() for node in ir.post_order(function))


def inner_tensors(function: Function) -> list[tuple[Expr, tuple[int, ...]]]:
    """What the operators of a subgraph give, in the order in which a calibration lists it: a call, and its field."""
    calls = filter(is_operator_call, ir.post_order(function))
    return [(call, path) for call in calls for path in _paths(call.known_type)]


def _paths(type_: Type | None) -> list[tuple[int, ...]]:
    if isinstance(type_, TupleType):
        return [(index, *path) for index, field in enumerate(type_.fields) for path in _paths(field)]
    return [()] if isinstance(type_, TensorType) else []


def _places(flat: Function, original: Function, origins: Mapping[Expr, Expr]) -> dict[Expr, int]:
    """A composite's parameters and result are the tensors that they stand for."""
    numbers = {tensor: number for number, tensor in enumerate(inner_tensors(original), len(flat.params))}
    found: dict[Expr, dict[tuple[int, ...], int]] = {param: {(): number} for number, param in enumerate(flat.params)}

    def visit(body: Expr) -> None:
        for node in ir.post_order(body, found, enter_functions=False):
            match node:
                case Call(op=Function() as composite):
                    found.update(zip(composite.params, (found.get(arg, {}) for arg in node.args), strict=True))
                    visit(composite.body)
                    found[node] = found.get(composite.body, {})
                case Call():
                    keys = ((origins[node], path) for path in _paths(node.checked_type))
                    found[node] = {key[1]: numbers[key] for key in keys if key in numbers}
                case ir.Tuple():
                    fields = enumerate(found.get(field, {}) for field in node.fields)
                    found[node] = {(index, *path): n for index, field in fields for path, n in field.items()}
                case ir.TupleGetItem():
                    found[node] = {path[1:]: n for path, n in found[node.tuple_value].items() if path[0] == node.index}

    visit(flat.body)
    return {node: paths[()] for node, paths in found.items() if () in paths}


def plan(module: IRModule, name: str, function: Function, given: Sequence[Any]) -> tuple[Planned, dict[Symbol, Size]]:
    """`function` for arguments whose tensors have the `given` types, and what its symbols are in the caller's terms."""
    try:
        declared = [leaf for param in function.params for leaf in _named_leaves(param.name_hint, param.checked_type)]
        params, fixed, outer = _parameters(declared, given)
        leaves = iter(params)
        scope: dict[Expr, Any] = {param: _gathered(param.checked_type, leaves) for param in function.params}
        flattener = _Flattener(module, fixed)
        if not isinstance(body := ir.drive(flattener.value(function.body, scope)), Expr):
            raise UnsupportedError("it gives a function, and only tensors and tuples of them can cross")
        results = leaves_of(body)
        attrs = {key: value for key, value in function.attrs.items() if key != OUTPUT_NAMES}
        flat = Function(params, results[0] if len(results) == 1 else ir.Tuple(results), attrs=attrs)
        outputs, operators = output_specs(flat), inline_functions(IRModule({"main": flat}))["main"]
        calls = [node for node in ir.post_order(operators) if isinstance(node, Call)]
        if missing := {symbol for call in calls for symbol in call.attrs.symbols()} - outer.keys():
            raise UnsupportedError(f"the size {min(map(str, missing))} does not follow from the shapes of its inputs")
    except UnsupportedError as error:
        raise UnsupportedError(f"subgraph {name!r} cannot go to a back end: {error}") from error
    flops = sum(map(flops_of, calls))
    backend, known_flops = str(function.attrs["Compiler"]), 0 if flops is dims.ANY else flops
    requirements, places = shapes.requirements(operators), _places(flat, function, flattener.origins)
    return Planned(name, backend, input_specs(flat), outputs, requirements, known_flops, b"", flat, places), outer


def _named_leaves(name: str, type_: Type) -> list[tuple[str, TensorType]]:
    if isinstance(type_, TupleType):
        return [leaf for i, field in enumerate(type_.fields) for leaf in _named_leaves(f"{name}.{i}", field)]
    if not isinstance(type_, TensorType):
        raise UnsupportedError(f"%{name} has type {type_}, and only tensors and tuples of them can cross")
    return [(name, type_)]


def _parameters(
    declared: Sequence[tuple[str, TensorType]], given: Sequence[TensorType]
) -> tuple[list[Var], dict[Symbol, Size], dict[Symbol, Size]]:
    """Their sizes are numbers where the call fixes them, and otherwise follow from the parameters' own shapes.

    Also gives the symbols that are fixed, and those that are left.
    """
    axes = [
        list(zip(type_.shape, actual.shape, strict=True)) for (_, type_), actual in zip(declared, given, strict=True)
    ]
    told = [(size, actual) for pairs in axes for size, actual in pairs if isinstance(size, Symbol)]
    fixed: dict[Symbol, Size] = {size: actual for size, actual in told if isinstance(actual, int)}
    outer: dict[Symbol, Size] = {size: actual for size, actual in told if size not in fixed}
    local = {actual: size for size, actual in outer.items()}
    params: dict[str, Var] = {}
    for (name, type_), pairs in zip(declared, axes, strict=True):
        while name in params or name.removeprefix("out").isdecimal():  # The outputs are out0, out1, ...
            name += "_"
        shape: list[Size] = []
        for axis, (size, actual) in enumerate(pairs):
            size = actual if isinstance(actual, int) else dims.substitute(size, fixed)
            if size is dims.ANY or not dims.symbols(size) <= outer.keys():
                size = local.setdefault(actual, Symbol(f"{name}[{axis}]"))
                outer[size] = actual
            shape.append(size)
        params[name] = Var(name, TensorType(shape, type_.dtype))
    return list(params.values()), fixed, outer


def _gathered(type_: Type, leaves: Iterator[Expr]) -> Expr:
    return ir.Tuple([_gathered(f, leaves) for f in type_.fields]) if isinstance(type_, TupleType) else next(leaves)


class _Flattener(Inliner):
    """Keeps composite functions, and types everything afresh for the sizes at hand."""

    def __init__(self, module: IRModule, sizes: Mapping[Symbol, Size]) -> None:
        super().__init__(module)
        self._sizes = sizes
        self.origins: dict[Expr, Expr] = {}  # Of each call of an operator.

    def bound(self, variable: Var, value: Any) -> Any:
        return value

    def rebuilt(self, node: Expr, children: list[Expr]) -> Expr:
        match node:
            case Var():
                raise UnsupportedError(f"it uses %{node.name_hint}, which is not among its parameters")
            case Call():
                call = Call(node.op, children, node.attrs.substitute(self._sizes), span=node.span)
                self.origins[call] = node
                return call
            case ir.TupleGetItem():
                return fields_of(children[0])[node.index]
        return node.with_children(children)

    def called(self, call: Expr, function: Function, captured: dict[Expr, Any], args: list[Any]) -> Steps[Any]:
        if "Composite" not in function.attrs:
            return (yield super().called(call, function, captured, args))
        params = [Var(param.name_hint, arg.checked_type) for param, arg in zip(function.params, args, strict=True)]
        body = yield super().called(call, function, {}, params)
        return Call(Function(params, body, attrs=function.attrs), args, span=call.span)


def compile_subgraphs(program: Program, calibration: Any) -> Program:
    """`calibration` is None, or what `baton.calibrate` gave."""
    regions = (
        _compile(region, program, calibration) if isinstance(region, Planned) else region for region in program.regions
    )
    return replace(program, regions=tuple(regions))


def for_backend(planned: Planned, target: Target, calibration: Any) -> Subgraph:
    return Subgraph(
        name=planned.name,
        function=planned.function,
        inputs=planned.inputs,
        outputs=planned.outputs,
        calibration=None if calibration is None else _entry(planned, calibration),
        target=target,
    )


def _compile(planned: Planned, program: Program, calibration: Any) -> Offloaded:
    backend, subgraph = planned.find(), for_backend(planned, program.target, calibration)
    with planned.blamed("compile"):
        if not isinstance(compiled := backend.compile(subgraph), bytes | bytearray | memoryview):
            raise BatonError(f"compile() must give bytes, and gave {type(compiled).__name__}")
    fields = {name: value for name, value in vars(planned).items() if name not in ("function", "places")}
    return replace(Offloaded(**fields), compiled=bytes(compiled))


def _entry(planned: Planned, calibration: Any) -> Any:
    entry = calibration.subgraphs.get(planned.name)
    if entry is None or (len(entry.inputs), len(entry.outputs)) != (len(planned.inputs), len(planned.outputs)):
        raise BatonError(
            f"the calibration {'has nothing for' if entry is None else 'does not fit'} subgraph {planned.name!r}; "
            "calibrate the partitioned module that is compiled"
        )
    return entry.at(planned.places)

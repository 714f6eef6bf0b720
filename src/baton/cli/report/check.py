"""Comparing a compiled model with the unoptimized interpreter, and finding the first layer on which they differ."""

from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from baton import ir
from baton.base import dtypes
from baton.base.dtypes import Array
from baton.base.errors import UnsupportedError
from baton.base.precision import FAST_TOLERANCE, Precision
from baton.cli.report.terminal import count
from baton.compiler.passes.bindings import chained, unchained
from baton.compiler.passes.inline import inline_functions
from baton.compiler.passes.widen_halves import widen_program
from baton.compiler.vm.subgraphs import has_subgraphs
from baton.ir import Call, Expr, Function, IRModule, TensorType
from baton.ops import interpreter
from baton.ops.quantized_blocks import DequantizeBlocks
from baton.ops.sampling import Entropy

Arrays = Mapping[str, Array]
Runner = Callable[[IRModule], Arrays]  # Compiles a module as the model was compiled, and runs it on the same inputs.

# Relative to the largest finite value of a tensor. Integers must be equal.
TOLERANCES = {"bfloat16": 5e-2, "float16": 1e-2, "float32": 1e-3, "float64": 1e-9}
_INT8_DATA_TOLERANCE = 1e-1  # The interpreter does not round the data of a product, even where the weights allow it.
_OUTLIER = 32  # A value more than this many times another, and the median, is no excuse for an error in that other.


@dataclass(frozen=True)
class Verdict:
    agrees: bool
    lines: Sequence[str]


def check(module: IRModule, inputs: Arrays, outputs: Arrays, run: Runner, precision: Precision = "float32") -> Verdict:
    """`outputs` are what the compiled `module` gave for `inputs`."""
    module, lines = ir.infer_types(module), []
    nodes = _nodes(module)
    if (repeatable := seeded(module)) is not module:
        lines.append("The model draws random numbers, so the check runs it again with a fixed seed.")
        module = repeatable
        outputs = run(module)
    # A result is no more precise than the narrowest type that it has been through.
    types = [node.checked_type for node in nodes if isinstance(node, Call)]
    floor = max((TOLERANCES.get(type_.dtype, 0) for type_ in types if isinstance(type_, TensorType)), default=0)
    floor = max(floor, FAST_TOLERANCE) if precision == "fast" else floor
    if precision != "exact" and any(map(_rounds_data, nodes)):
        floor = max(floor, _INT8_DATA_TOLERANCE)
    expected = _interpreted(module, inputs)
    found = {name: problem for name in expected if (problem := difference(outputs[name], expected[name], floor))}
    if not found:
        return Verdict(True, [*lines, _agreement(outputs, expected)])
    lines += [f"Output {name!r} differs from the interpreter's: {problem}." for name, problem in found.items()]
    lines += _Search(module, inputs, run, floor).culprit()
    return Verdict(False, lines)


def _rounds_data(node: Expr) -> bool:
    return isinstance(node, Call) and isinstance(node.attrs, DequantizeBlocks) and node.attrs.rounds_data


def seeded(module: IRModule) -> IRModule:
    """With fixed seeds for its random numbers; itself if it draws none."""
    if not (keys := [node for node in _nodes(module) if isinstance(node, Call) and isinstance(node.attrs, Entropy)]):
        return module
    seeds = {key: ir.const(np.uint64(number)) for number, key in enumerate(keys)}
    module = module.clone()
    for name, function in list(module.functions.items()):
        module[name] = ir.substitute(function, seeds)
    return module


def _nodes(module: IRModule) -> list[Expr]:
    return [node for function in module.functions.values() for node in ir.post_order(function)]


def _interpreted(module: IRModule, inputs: Arrays) -> Arrays:
    """With float32 between the layers, as in compiled code."""
    module = ir.infer_types(module)
    return interpreter.run(widen_program(module, {"main": module["main"]})[0], inputs)


def _errors(actual: Array, expected: Array) -> tuple[Array, float]:
    """How far off each float is, and the scale to judge that by. A NaN or an infinity must be matched exactly."""
    actual, expected = dtypes.widen(actual), dtypes.widen(expected)
    with np.errstate(all="ignore"):
        same = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
        errors = np.where(same, 0, np.nan_to_num(np.abs(actual - expected), nan=np.inf, posinf=np.inf))
    return errors, float(np.abs(expected[np.isfinite(expected)]).max(initial=0))


def difference(actual: Array, expected: Array, least_tolerance: float = 0) -> str | None:
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return f"it is {actual.dtype}{list(actual.shape)}, and should be {expected.dtype}{list(expected.shape)}"
    if expected.dtype.name in TOLERANCES:
        errors, scale = _errors(actual, expected)
        sizes = np.nan_to_num(np.abs(dtypes.widen(expected)), posinf=0)
        typical = np.quantile(sizes[sizes > 0], 0.5, method="lower") if scale else 0
        scales = np.minimum(scale / _OUTLIER, np.maximum(sizes, typical)) * _OUTLIER
        allowed = np.asarray(max(TOLERANCES[expected.dtype.name], least_tolerance) * scales)
        wrong = errors > allowed
        errors, extent = np.where(wrong, errors, 0), f" by more than {allowed[wrong].min(initial=np.inf):.2g}"
    else:
        errors = wrong = np.asarray(actual != expected)
        extent = ""
    if not wrong.any():
        return None
    worst = tuple(map(int, np.unravel_index(np.argmax(errors), errors.shape)))
    example = f"at {list(worst)} it is {actual[worst]!s}, and should be {expected[worst]!s}"
    return f"{int(wrong.sum()):,} of {count(wrong.size, 'value')} off{extent}; {example}"


def _agreement(actual: Arrays, expected: Arrays) -> str:
    floats = (_errors(actual[name], array) for name, array in expected.items() if array.dtype.name in TOLERANCES)
    worst = max((errors.max(initial=0) / scale for errors, scale in floats if scale), default=0)
    extent = f"to within {worst:.1e} of the largest value" if worst else "exactly"
    return f"The compiled model agrees with the interpreter {extent}."


def differences(outputs: Arrays, usual: Arrays, other: str) -> list[str]:
    """A line for each output. The error is the largest difference over the largest value."""

    def error(actual: Array, expected: Array) -> str:
        if actual.shape != expected.shape:
            return f"its shape is {list(actual.shape)}, and in {other} {list(expected.shape)}"
        if expected.dtype.name not in TOLERANCES:
            return f"{int(np.sum(actual != expected)):,} of {count(expected.size, 'value')} changed"
        errors, scale = _errors(actual, expected)
        worst = float(errors.max(initial=0))
        return f"{worst / scale:.1e} of the largest value" if scale else f"{worst:.1e}, where all values are 0"

    return [f"Error of {name!r} against {other}: {error(outputs[name], array)}." for name, array in usual.items()]


class _Search:
    """Over the tensors that `main` always computes, in order. A loop, a branch or a subgraph counts as one layer."""

    def __init__(self, module: IRModule, inputs: Arrays, run: Runner, floor: float) -> None:
        with suppress(UnsupportedError):
            module = module if has_subgraphs(module) else inline_functions(module)
        self._module, self._run, self._floor = module, run, floor
        self._lets, body = unchained(module["main"].body)
        self._whole = ir.Tuple([*(let.value for let in self._lets), body])
        self._layers = [node for node in _always_computed(self._whole) if _is_layer(node)]
        values = _interpreted(self._giving(self._layers), inputs).values()
        self._expected = dict(zip(self._layers, values, strict=True))

    def culprit(self) -> list[str]:
        """Exposing every layer finds a wrong kernel at once, but it stops fusion and so may hide the fault."""
        if found := self._first_difference(self._layers):
            return [found]
        # So cut the graph short instead, which leaves what comes before the cut to be optimized as it was.
        cuts = range(len(self._layers))
        cut = bisect_left(cuts, True, key=lambda last: bool(self._first_difference(self._live_after(last))))
        if cut in cuts and (found := self._first_difference(self._live_after(cut))):
            return [found, "It agrees when the layers are kept apart, and differs when optimized with those before it."]
        return ["No layer differs on its own: the difference arises only in the whole model."]

    def _live_after(self, last: int) -> list[Expr]:
        done = set(self._layers[: last + 1])
        live = {child for node in ir.post_order(self._whole, done) for child in node.children}
        return [layer for layer in self._layers[: last + 1] if layer in live]

    def _first_difference(self, layers: list[Expr]) -> str | None:
        for layer, actual in zip(layers, self._run(self._giving(layers)).values(), strict=True):
            if problem := difference(actual, self._expected[layer], self._floor):
                return f"The first layer that differs is {_name(layer)}: {problem}."
        return None

    def _giving(self, layers: list[Expr]) -> IRModule:
        module = self._module.clone()
        module["main"] = Function(module["main"].params, chained(self._lets, ir.Tuple(layers)))
        return module


def _always_computed(root: Expr) -> list[Expr]:
    order: dict[Expr, None] = {}

    def visit(node: Expr) -> ir.Steps[None]:
        for child in node.children if isinstance(node, Call | ir.Tuple | ir.TupleGetItem) else ():
            if child not in order:
                yield visit(child)
        order[node] = None

    ir.drive(visit(root))
    return list(order)


def _is_layer(node: Expr) -> bool:
    return bool(node.children) and isinstance(node.checked_type, TensorType)


def _name(layer: Expr) -> str:
    while isinstance(layer, ir.TupleGetItem) and layer.tuple_value.children:
        whole = layer.tuple_value
        layer = whole[layer.index] if isinstance(whole, ir.Tuple) else whole
    kind = layer.attrs.op.name if ir.is_operator_call(layer) else type(layer).__name__.lower()
    if not layer.span:
        return kind
    return f"{kind} at {layer.span}" if layer.span.line else f"{str(layer.span)!r} ({kind})"

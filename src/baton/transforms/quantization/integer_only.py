"""Quantizing a whole model, so that it needs no floats. No layer can be given up, so a goal is only checked."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from baton.base import target
from baton.base.dtypes import Array
from baton.base.errors import BatonError, warn
from baton.base.progress import Progress
from baton.compiler.options import Options
from baton.compiler.passes.integers.conversion import is_float
from baton.compiler.passes.matching import is_call, scalar
from baton.export.compiling import build_model
from baton.ir import Call, Expr, IRModule, Var, leaves
from baton.ir.scales import Scales, scales_of
from baton.ir.state import with_state
from baton.ops.activation import Softmax
from baton.ops.qnn.conversion import Dequantize
from baton.ops.unary import Sigmoid, Tanh
from baton.runtime import CompiledModel
from baton.runtime.backends import Arithmetic, Backend
from baton.transforms.offload.calibration.samples import Samples
from baton.transforms.offload.partitioning.support import Candidate
from baton.transforms.quantization.activations import Grid, fixed_grid
from baton.transforms.quantization.building import Stored, with_setting
from baton.transforms.quantization.goal import Goal, allowed_fall, as_score
from baton.transforms.quantization.integer_ends import without_floats
from baton.transforms.quantization.integer_terms import in_integer_terms
from baton.transforms.quantization.layers import Product, find_layers, prepared, users_of
from baton.transforms.quantization.observing import Reservoir, Sample
from baton.transforms.quantization.outcome import LayerOutcome, Outcome
from baton.transforms.quantization.placement import grid_sources
from baton.transforms.quantization.recipes import product_recipes
from baton.transforms.quantization.sampling import Observations, counted, observed
from baton.transforms.quantization.search import Search
from baton.transforms.quantization.selection import Selection
from baton.transforms.quantization.sensitivity import Bench

# An output that is one of these has its whole range, in TFLite's steps.
_BOUNDED = {Softmax: (1 / 256, -128), Sigmoid: (1 / 256, -128), Tanh: (1 / 128, 0)}
_BELOW_LOGITS = 8.0
_FEWEST_LEVELS = 16  # Of an input, before its even spacing is taken to be no accident.


class InFloats:
    """An integer-only model that takes and gives floats, so that one metric serves both."""

    def __init__(self, module: IRModule, original: IRModule, threads: int, progress: Progress) -> None:
        self._model = CompiledModel(build_model(module, Options(target.host(), progress=progress)), threads)
        tables = zip(scales_of(module["main"]), scales_of(original["main"]), strict=True)
        self._scales = Scales(*({name: x for name, x in new.items() if name not in old} for new, old in tables))
        self.input_names, self.output_names = self._model.input_names, self._model.output_names

    def run(self, inputs: Mapping[str, ArrayLike]) -> dict[str, Array]:
        return self._scales.dequantize(self._model.run(self._scales.quantize(inputs)))


def wholly_quantized(
    original: IRModule, samples: Samples, backend: str | Backend | None, goal: Goal, threads: int, progress: Progress
) -> Outcome:
    arithmetic = replace(Candidate(backend).arithmetic if backend else Arithmetic(), row_scales=False, signed=True)
    if arithmetic.shifts:
        raise BatonError("integer_only multiplies to requantize, and this back end can only shift")
    module = in_integer_terms(prepared(original))
    layers, users, reservoir = find_layers(module), users_of(module), Reservoir()
    selection = Selection(module, layers, None, (), True)
    selection.arithmetics = dict.fromkeys(selection.arithmetics, arithmetic)
    products = [Product(layer, users) for layer in selection.arithmetics]
    sources = grid_sources(module["main"].body, products)
    sources |= {x: x for x in leaves(module["main"].body) if isinstance(x, Var) and is_float(x)}
    rounded = [node for node, source in sources.items() if node is source and not is_call(node, Dequantize)]
    seen = observed(module, users, selection, samples, reservoir, threads, progress, rounded)

    results = {sources.get(result) for result in leaves(module["main"].body)}
    grids = {node: _grid(node, node in results, seen, reservoir.samples, arithmetic) for node in rounded}
    stored = [Stored(node, grid) for node, grid in grids.items()]
    given = {node: grid for node, source in sources.items() if (grid := grids.get(source) or _own_grid(source))}
    fitting = product_recipes(seen.products, selection.arithmetics, seen.statistics, seen.moments, users, given)
    recipes = list(counted(fitting, len(products), progress))
    bench = Bench(module, users, recipes, reservoir.samples, threads, progress, stored)
    tolerance = goal._replace(default=arithmetic.tolerance).allowed_error
    search = Search(bench, sum(seen.work.values()), tolerance, progress)
    result = without_floats(with_setting(module, users, search.setting(recipes)))

    errors = {recipe.layer: error for recipe, error in search.sensitivities.items()}
    outcomes = [_outcome(each.name, each.call, errors.get(each), seen.work[each]) for each in layers]
    read, names = {sources.get(recipe.layer.data) for recipe in recipes}, {layer.name for layer in layers}
    for each in stored:
        if each.node not in read:  # A product's error includes that of its data.
            name = _name(each.node)
            label = f"{name} (result)" if name in names else name
            outcomes.append(_outcome(label, each.node, search.rounding_error(each), 0.0))
    error, scores = bench.error_of(InFloats(with_state(result, ()), original, threads, progress)), None
    loss = error
    if goal.metric:
        whole = InFloats(result, original, threads, progress)
        scores = as_score(goal.metric(bench.trial({}))), as_score(goal.metric(whole))
        loss, tolerance = scores[0] - scores[1], allowed_fall(goal, scores[0])
    if not loss <= tolerance + 1e-12:
        _report_miss(goal, loss, tolerance, outcomes)
    return Outcome(
        original=original,
        module=result,
        layers=tuple(outcomes),
        bits=None,
        error=error,
        scores=scores,
        tolerance=tolerance,
        samples=len(reservoir.samples),
        example=reservoir.samples[0],
        threads=threads,
    )


def _name(node: Expr) -> str:
    return node.name_hint if isinstance(node, Var) else str(node.span or "a tensor")


def _grid(node: Expr, is_output: bool, seen: Observations, samples: Sequence[Sample], arithmetic: Arithmetic) -> Grid:
    if not arithmetic.symmetric:
        if is_output and isinstance(node, Call) and (fixed := _BOUNDED.get(type(node.attrs))):
            return Grid(*fixed, "int8")
        if isinstance(node, Var) and (grid := _lattice([sample[node.name_hint] for sample in samples])):
            return grid
    statistics = seen.statistics[node]
    if statistics.min == statistics.max == 0:
        warn(f"{_name(node)!r} was always zero on the samples, so its range is taken to be -1 to 1")
        return Grid(1 / 127, 0, "int8")
    if statistics.masked and not arithmetic.symmetric:  # A mask saturates, and has to lie well below the logits.
        low, high = min(statistics.min - _BELOW_LOGITS, 0), max(statistics.max, 0)
        return Grid(scale := (high - low) / 255, round(-low / scale) - 128, "int8")
    return fixed_grid(statistics, seen.peaks[node], arithmetic, "minmax" if is_output else "mse")


def _lattice(arrays: Sequence[Array]) -> Grid | None:
    """The grid that holds an input exactly, if it came from 8 bits, as pixels do."""
    levels = np.unique(np.concatenate([[0], *(np.unique(array)[:257] for array in arrays)]).astype(np.float64))
    if not _FEWEST_LEVELS <= len(levels) <= 256:
        return None
    count = round(np.ptp(levels) / np.diff(levels).min())
    steps = levels / (scale := np.ptp(levels) / count)
    if count > 255 or np.abs(steps - np.rint(steps)).max() > 1e-3:
        return None
    low, high = round(steps[0]), round(steps[-1])
    return Grid(float(scale), -128 if low == 0 else int(np.clip(0, -128 - low, 127 - high)), "int8")


def _own_grid(source: Expr) -> Grid | None:
    """Of a tensor that the model came with in 8 bits."""
    steps, scale, zero_point = source.children
    if scalar(scale) is None or scalar(zero_point) is None or steps.tensor_type.dtype not in ("int8", "uint8"):
        return None
    return Grid(scalar(scale), scalar(zero_point), steps.tensor_type.dtype)


def _outcome(name: str, node: Expr, error: float | None, work: float) -> LayerOutcome:
    operator = node.attrs.op.name if isinstance(node, Call) else "input"
    return LayerOutcome(name=name, operator=operator, is_int8=True, error=error, reason="", multiply_adds=work)


def _report_miss(goal: Goal, loss: float, tolerance: float, layers: Sequence[LayerOutcome]) -> None:
    problem = (
        f"in integers alone the metric falls by {loss:.3g}, and may fall by {tolerance:.3g}"
        if goal.metric
        else f"in integers alone the outputs are off by {loss:.1%} of their spread, and the goal is {tolerance:.1%}"
    )
    if worst := max(layers, key=lambda layer: layer.error or 0, default=None):
        problem += f"; the layer {worst.name!r} does the most harm"
    if goal.metric or goal.tolerance is not None:
        raise BatonError(f"{problem}. Give a larger tolerance, or leave out integer_only")
    if loss > 2 * tolerance or math.isnan(loss):
        warn(problem)

"""Quantizing a model from start to finish."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from numbers import Real
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from baton.compiler.driver import Progress, quiet
from baton.errors import ArgumentError, BatonError
from baton.files import PathLike
from baton.formats.parameters import Params
from baton.ir import IRModule
from baton.ir.signature import input_specs
from baton.offload.calibration import calibrate_nodes
from baton.offload.calibration.driver import opened
from baton.offload.calibration.samples import Samples, read
from baton.quantization.building import with_setting
from baton.quantization.harm import Bench
from baton.quantization.layers import ALREADY_QUANTIZED, Layer, Product, Users, find_layers, prepared, users_of
from baton.quantization.observing import Moments, Reservoir, observe
from baton.quantization.outcome import LayerOutcome, Outcome
from baton.quantization.recipes import Recipe, has_row_scales, product_recipes, rectified, table_recipe
from baton.quantization.search import Search
from baton.quantization.selection import Selection, warn_of_objections
from baton.runtime.backends import Arithmetic, Backend
from baton.runtime.model import thread_count

if TYPE_CHECKING:
    from onnx import ModelProto

_METRIC_TOLERANCE = 0.01  # As a share of the float model's score.
_LENIENCE, _MOST_GIVEN_UP = 2, 0.14  # Within so many times the default tolerance, so much of the work may stay float.


class Options(TypedDict, total=False):
    backend: str | Backend | None
    metric: Callable[[Any], float] | None
    tolerance: float | None
    keep_float: Iterable[str]
    every_layer: bool
    shapes: Mapping[str, Sequence[int]] | None
    params: Params | None
    threads: int | None
    progress: Progress | None


def quantize(module: IRModule | PathLike | ModelProto, samples: Samples, **options: Unpack[Options]) -> IRModule:
    """The model with its convolutions, matrix products and embedding tables in int8, as far as its accuracy allows.

    `samples` are as in `baton.calibrate`, and are read once. The layers that do most harm stay float, until the error
    of each output is within `tolerance` of its standard deviation. With a `metric`, which takes a model and gives its
    score, `tolerance` is how far that may fall instead: by default, 1% of the float model's.

    `keep_float` names layers or operators to leave alone. Of a partitioned module only the subgraphs are quantized,
    unless `every_layer` is set. With a `backend`, only the layers that it takes are, in the `Arithmetic` that it
    declares. `shapes`, `params`, `threads` and `progress` are as in `baton.calibrate`.
    """
    return quantized(module, samples, options).module


def quantized(model: IRModule | PathLike | ModelProto, samples: Samples, options: Options) -> Outcome:
    _check(options)
    threads, progress = thread_count(options.get("threads")), options.get("progress") or quiet
    original = opened(model, options.get("shapes"), options.get("params"))
    module = prepared(original)
    layers, users, kept = find_layers(module), users_of(module), Reservoir()
    selection = Selection(
        module, layers, options.get("backend"), options.get("keep_float", ()), options.get("every_layer", False)
    )
    recipes, work = _fitted(module, users, selection, samples, kept, threads, progress)

    metric, tolerance = options.get("metric"), options.get("tolerance")
    allowed = selection.tolerance if metric or tolerance is None else tolerance
    harms: dict[Layer, float] = {}
    result, error, scores = module, 0.0, None
    if recipes:
        bench = Bench(module, users, recipes, kept.samples, threads, progress)
        search = Search(bench, sum(work.values()), min(allowed, Arithmetic.tolerance), progress)
        harms, ranked = {recipe.layer: harm for recipe, harm in search.harms.items()}, search.ranked

        @cache
        def score(given_up: int) -> float:
            progress("Choosing", given_up, len(ranked))
            setting = search.setting(ranked[given_up:])
            return _score(metric, bench.trial(setting)) if metric else -bench.error(setting)

        best = score(len(ranked)) if metric else 0.0
        if not math.isfinite(best):
            raise BatonError(f"the metric gives {best} for the float model")
        if metric:
            allowed = _METRIC_TOLERANCE * abs(best) if tolerance is None else tolerance
        least = best - allowed - 1e-12  # A count of right answers may be exactly at the limit.

        def is_enough(given_up: int) -> bool:
            """Where the goal is only the default, coming close to it is not worth much of the speed."""
            if metric or tolerance is not None or score(given_up) < _LENIENCE * least:
                return score(given_up) >= least
            next_too = sum(work[recipe.layer] for recipe in ranked[: given_up + 1])
            return score(given_up) >= least or next_too > _MOST_GIVEN_UP * sum(work.values())

        given_up = search.fewest_given_up(is_enough)
        selection.reasons.update({recipe.layer: "in int8, the goal is missed" for recipe in ranked[:given_up]})
        setting = search.setting(recipes := ranked[given_up:])
        error, scores = (bench.error(setting), (best, score(given_up))) if metric else (-score(given_up), None)
        result = with_setting(module, users, setting)

    warn_of_objections(result)
    if not recipes:
        reasons = "; ".join(dict.fromkeys(selection.reasons.values()))
        warnings.warn(f"no layer was quantized: {reasons or 'the model has no convolution or product'}", stacklevel=3)
    return Outcome(
        original=original,
        module=result,
        layers=tuple(_outcome(each, selection.reasons.get(each, ""), harms.get(each), work[each]) for each in layers),
        error=error,
        scores=scores,
        tolerance=allowed,
        samples=kept.count,
        example=kept.samples[0],
        threads=threads,
    )


def _fitted(
    module: IRModule,
    users: Users,
    selection: Selection,
    samples: Samples,
    kept: Reservoir,
    threads: int,
    progress: Progress,
) -> tuple[list[Recipe], dict[Layer, float]]:
    """A recipe for each layer that can have one, and the multiply-adds of all layers."""
    arithmetics, specs = selection.arithmetics, input_specs(module["main"])
    products = [Product(layer, users) for layer in arithmetics if not layer.is_table]
    watched = [product.layer.data for product in products]
    watched += [rectified(product, users) for product in products if arithmetics[product.layer].shifts]
    names = [spec.name for spec in specs]
    stream = kept.passing(dict(zip(names, arrays, strict=True)) for _, arrays in read(samples, specs, progress))
    statistics = calibrate_nodes(module, watched or module["main"].params, stream, threads=threads)
    moments = {each.layer: Moments(each, statistics[each.layer.data], len(kept.samples)) for each in products}
    work = observe(module, selection.layers, moments, kept.samples, threads, progress)

    for product in products:
        seen = statistics[product.layer.data]
        if not moments[product.layer].count:
            selection.reasons[product.layer] = "it never ran on the samples"
        elif seen.min == seen.max == 0 and not has_row_scales(product, arithmetics[product.layer]):
            selection.reasons[product.layer] = "its data was always zero, so the samples tell nothing of its range"
    products = [product for product in products if product.layer not in selection.reasons]
    recipes = [table_recipe(layer) for layer in arithmetics if layer.is_table]
    for number, recipe in enumerate(product_recipes(products, arithmetics, statistics, moments, users), 1):
        recipes.append(recipe)
        progress("Rounding", number, len(products))
    return recipes, work


def _check(options: Options) -> None:
    if unknown := options.keys() - Options.__optional_keys__:
        raise ArgumentError(
            f"there is no option {min(unknown)!r}; the options are {', '.join(Options.__annotations__)}"
        )
    if (tolerance := options.get("tolerance")) is not None and not (isinstance(tolerance, Real) and tolerance >= 0):
        raise BatonError(f"tolerance must be a number, 0 or more, not {tolerance!r}")
    if (metric := options.get("metric")) is not None and not callable(metric):
        raise ArgumentError(f"metric must be a function from a model to its score, not {type(metric).__name__}")


def _score(metric: Callable[[Any], float], model: object) -> float:
    score = metric(model)
    try:
        return float(score)
    except (TypeError, ValueError):
        raise ArgumentError(f"the metric must give a number, and gave {type(score).__name__}") from None


def _outcome(layer: Layer, reason: str, harm: float | None, work: float) -> LayerOutcome:
    is_int8 = reason in ("", ALREADY_QUANTIZED)
    return LayerOutcome(
        name=layer.name,
        operator=layer.call.attrs.op.name,
        is_int8=is_int8,
        error=harm,
        reason="" if is_int8 else reason,
        multiply_adds=work,
    )

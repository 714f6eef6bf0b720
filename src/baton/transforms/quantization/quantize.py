"""Quantizing a model from start to finish."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Real
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from baton.base.errors import ArgumentError, BatonError
from baton.base.files import PathLike
from baton.base.progress import Progress, quiet
from baton.frontends.loading import as_module
from baton.frontends.parameters import Params
from baton.ir import IRModule
from baton.ir.signature import input_specs
from baton.runtime.backends import Backend
from baton.runtime.model import thread_count
from baton.transforms.offload.calibration import calibrate_nodes
from baton.transforms.offload.calibration.samples import Samples, read
from baton.transforms.quantization.building import with_setting
from baton.transforms.quantization.goal import Choice, Goal, choose
from baton.transforms.quantization.layers import (
    ALREADY_QUANTIZED,
    FloatLayer,
    Product,
    Users,
    find_layers,
    prepared,
    users_of,
)
from baton.transforms.quantization.observing import Moments, Reservoir, observe
from baton.transforms.quantization.outcome import LayerOutcome, Outcome
from baton.transforms.quantization.recipes import Recipe, has_row_scales, product_recipes, rectified, table_recipe
from baton.transforms.quantization.selection import Selection, warn_of_objections
from baton.transforms.quantization.sensitivity import Bench

if TYPE_CHECKING:
    from onnx import ModelProto


class Settings(TypedDict, total=False):
    backend: str | Backend | None
    metric: Callable[[Any], float] | None
    tolerance: float | None
    keep_float: Iterable[str]
    every_layer: bool
    shapes: Mapping[str, Sequence[int]] | None
    params: Params | None
    signature: str | None
    threads: int | None
    progress: Progress | None


def quantize(module: IRModule | PathLike | ModelProto, samples: Samples, **options: Unpack[Settings]) -> IRModule:
    """The model with its convolutions, matrix products and embedding tables in int8, as far as its accuracy allows.

    `samples` are as in `baton.calibrate`, and are read once. The most sensitive layers stay float, until the error
    of each output is within `tolerance` of its standard deviation. With a `metric`, which takes a model and gives its
    score, `tolerance` is how far that may fall instead: by default, 1% of the float model's.

    `keep_float` names layers or operators to leave alone. Of a partitioned module only the subgraphs are quantized,
    unless `every_layer` is set. With a `backend`, only the layers that it takes are, in the `Arithmetic` that it
    declares. `shapes`, `params`, `signature`, `threads` and `progress` are as in `baton.calibrate`.
    """
    return quantized(module, samples, options).module


def quantized(model: IRModule | PathLike | ModelProto, samples: Samples, options: Settings) -> Outcome:
    _check(options)
    threads, progress = thread_count(options.get("threads")), options.get("progress") or quiet
    original = as_module(model, options.get("shapes"), options.get("params"), options.get("signature"))
    module = prepared(original)
    layers, users, kept = find_layers(module), users_of(module), Reservoir()
    selection = Selection(
        module, layers, options.get("backend"), options.get("keep_float", ()), options.get("every_layer", False)
    )
    recipes, work = _fitted(module, users, selection, samples, kept, threads, progress)

    goal = Goal(options.get("metric"), options.get("tolerance"), selection.tolerance)
    choice = Choice({}, {}, 0.0, None, goal.tolerance or goal.default)
    if recipes:
        choice = choose(Bench(module, users, recipes, kept.samples, threads, progress), goal, work, progress)
    given_up = [recipe.layer for recipe in recipes if recipe not in choice.setting]
    selection.reasons.update(dict.fromkeys(given_up, "in int8, the goal is missed"))

    result = with_setting(module, users, choice.setting)
    warn_of_objections(result)
    if len(given_up) == len(recipes):
        reasons = "; ".join(dict.fromkeys(selection.reasons.values()))
        warnings.warn(f"no layer was quantized: {reasons or 'the model has no convolution or product'}", stacklevel=3)
    return Outcome(
        original=original,
        module=result,
        layers=tuple(_outcome(each, selection.reasons.get(each, ""), choice, work[each]) for each in layers),
        error=choice.error,
        scores=choice.scores,
        tolerance=choice.tolerance,
        samples=len(kept.samples),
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
) -> tuple[list[Recipe], dict[FloatLayer, float]]:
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


def _check(options: Settings) -> None:
    if unknown := options.keys() - Settings.__optional_keys__:
        raise ArgumentError(
            f"there is no option {min(unknown)!r}; the options are {', '.join(Settings.__annotations__)}"
        )
    if (tolerance := options.get("tolerance")) is not None and not (isinstance(tolerance, Real) and tolerance >= 0):
        raise BatonError(f"tolerance must be a number, 0 or more, not {tolerance!r}")
    if (metric := options.get("metric")) is not None and not callable(metric):
        raise ArgumentError(f"metric must be a function from a model to its score, not {type(metric).__name__}")


def _outcome(layer: FloatLayer, reason: str, choice: Choice, work: float) -> LayerOutcome:
    is_int8 = reason in ("", ALREADY_QUANTIZED)
    return LayerOutcome(
        name=layer.name,
        operator=layer.call.attrs.op.name,
        is_int8=is_int8,
        error=choice.sensitivities.get(layer),
        reason="" if is_int8 else reason,
        multiply_adds=work,
    )

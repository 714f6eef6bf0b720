"""Quantizing a model from start to finish."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Real
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from baton.base.errors import ArgumentError, BatonError, warn
from baton.base.files import PathLike
from baton.base.progress import Progress, quiet
from baton.frontends.loading import as_module
from baton.frontends.parameters import Params
from baton.ir import IRModule
from baton.ir.signature import coding_of, refuse_coding
from baton.runtime.backends import Arithmetic, Backend
from baton.runtime.model import thread_count
from baton.transforms.offload.calibration.samples import Samples
from baton.transforms.offload.partitioning.support import listed
from baton.transforms.quantization import weight_only
from baton.transforms.quantization.building import completed, with_setting
from baton.transforms.quantization.compaction import compacted
from baton.transforms.quantization.devices import Device, find_devices, for_device
from baton.transforms.quantization.goal import Choice, Goal, choose
from baton.transforms.quantization.integer_only import wholly_quantized
from baton.transforms.quantization.layers import (
    ALREADY_QUANTIZED,
    FloatLayer,
    Users,
    find_layers,
    prepared,
    users_of,
)
from baton.transforms.quantization.observing import Reservoir
from baton.transforms.quantization.outcome import LayerOutcome, Outcome
from baton.transforms.quantization.partitioned import partitioned_again
from baton.transforms.quantization.recipes import Dequantized, Recipe, has_row_scales, product_recipes, with_tables
from baton.transforms.quantization.sampling import Observations, counted, observed
from baton.transforms.quantization.selection import Selection, warn_of_floats, warn_of_objections
from baton.transforms.quantization.sensitivity import Bench

if TYPE_CHECKING:
    from onnx import ModelProto


class Settings(TypedDict, total=False):
    weights: int | None
    integer_only: bool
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


def quantize(
    module: IRModule | PathLike | ModelProto, samples: Samples | None = None, **options: Unpack[Settings]
) -> IRModule:
    """The model with its convolutions, matrix products and embedding tables in int8, as far as its accuracy allows.

    `samples` are as in `baton.calibrate`, and are read once. The most sensitive layers stay float, until the error
    of each output is within `tolerance` of its standard deviation. With a `metric`, which takes a model and gives its
    score, `tolerance` is how far that may fall instead: by default, 1% of the float model's.

    With `weights` of 4 or 8, only the weights of matrix products and tables are quantized, to so many bits, by blocks.
    Samples then make that more accurate, and are needed only for a goal. Without a goal, every such layer is taken.

    With `integer_only`, every layer is computed in integers, and the float inputs and outputs become int8, whose scales
    `baton.tensor_scales` gives. A layer that cannot be is an error, and so is missing a goal that was asked for.

    `keep_float` names layers or operators to leave alone. Of a partitioned module only the subgraphs are quantized,
    unless `every_layer` is set. With a `backend`, only the layers that it takes are, in the `Arithmetic` that it
    declares. `shapes`, `params`, `signature`, `threads` and `progress` are as in `baton.calibrate`.
    """
    return quantized(module, samples, options, measure=False).module


def quantized(
    model: IRModule | PathLike | ModelProto, samples: Samples | None, options: Settings, measure: bool = True
) -> Outcome:
    """Without `measure`, the error is found only if a goal depends on it."""
    _check(samples, options)
    threads, progress = thread_count(options.get("threads")), options.get("progress") or quiet
    original = as_module(model, options.get("shapes"), options.get("params"), options.get("signature"))
    coding = coding_of(original["main"])
    if samples is not None and coding and (coding.inputs or options.get("integer_only")):
        refuse_coding(original["main"], "calibrate" if coding.inputs else "leave only integers in")
    if options.get("integer_only") and samples is not None:
        goal = Goal(options.get("metric"), options.get("tolerance"), Arithmetic.tolerance)
        return wholly_quantized(original, samples, options.get("backend"), goal, threads, progress)
    backend, keep_float = options.get("backend"), listed(options.get("keep_float"), "keep_float")
    module = for_device(prepared(original), backend, keep_float)
    layers, users, reservoir = find_layers(module), users_of(module), Reservoir()
    selection = Selection(module, layers, backend, keep_float, options.get("every_layer", False))
    if bits := options.get("weights"):
        for layer in list(selection.arithmetics):
            if reason := weight_only.objection(layer):
                selection.leave(layer, reason)
    devices = [] if bits else find_devices(module, selection, users)
    seen = Observations([], {}, {}, dict.fromkeys(layers, 0.0), {})
    if samples is not None:
        rounded = [node for device in devices for node in device.rounded]
        seen = observed(module, users, selection, samples, reservoir, threads, progress, rounded)
    if bits:
        rounding = weight_only.block_recipes(selection.arithmetics, bits, seen.moments)
        recipes = list(counted(rounding, len(selection.arithmetics), progress))
    else:
        recipes = _int8_recipes(users, selection, devices, seen, progress)

    goal = Goal(options.get("metric"), options.get("tolerance"), math.inf if bits else selection.tolerance)
    has_goal = not bits or goal.metric or goal.tolerance not in (None, math.inf)
    choice = Choice(dict.fromkeys(recipes, 1), {}, None if recipes else 0.0, None, goal.tolerance or goal.default)
    if recipes and reservoir.samples and (has_goal or measure):
        bench = Bench(module, users, recipes, reservoir.samples, threads, progress, devices=devices)
        if has_goal:
            choice = choose(bench, goal, seen.work, progress)
        else:
            choice = choice._replace(error=bench.error(choice.setting))
    chosen = {knob.layer: knob for knob in choice.setting if isinstance(knob, Recipe)}
    given_up = [recipe.layer for recipe in recipes if recipe.layer not in chosen]
    selection.reasons.update(dict.fromkeys(given_up, f"in {f'{bits} bits' if bits else 'int8'}, the goal is missed"))

    result = with_setting(module, users, completed(choice.setting, devices))
    warn_of_objections(result)
    if chosen and selection.device:
        warn_of_floats(result, selection.device)
    if not chosen:
        reasons = "; ".join(dict.fromkeys(selection.reasons.values()))
        warn(f"no layer was quantized: {reasons or 'the model has no convolution or product'}")
    return Outcome(
        original=original,
        module=compacted(result if bits else partitioned_again(result)),
        layers=tuple(_outcome(x, selection.reasons.get(x, ""), chosen.get(x), choice, seen.work[x]) for x in layers),
        bits=bits,
        error=choice.error,
        scores=choice.scores,
        tolerance=choice.tolerance,
        samples=len(reservoir.samples),
        example=reservoir.samples[0] if reservoir.samples else None,
        threads=threads,
    )


def _int8_recipes(
    users: Users, selection: Selection, devices: list[Device], seen: Observations, progress: Progress
) -> list[Recipe]:
    (products, statistics, moments, *_), arithmetics = seen, selection.arithmetics
    for product in products:
        data = statistics[product.layer.data]
        if not moments[product.layer].count:
            selection.reasons[product.layer] = "it never ran on the samples"
        elif data.min == data.max == 0 and not has_row_scales(product, arithmetics[product.layer]):
            selection.reasons[product.layer] = "its data was always zero, so the samples tell nothing of its range"
    products = [product for product in products if product.layer not in selection.reasons]
    grids = {node: grid for device in devices for node, grid in device.fit(seen).items()}
    fitting = product_recipes(products, arithmetics, statistics, moments, users, grids)
    recipes = list(counted(fitting, len(products), progress))
    for device in devices:
        device.widen(recipes, seen)
    return with_tables([layer for layer in arithmetics if layer.is_table], recipes)


def _check(samples: Samples | None, options: Settings) -> None:
    if unknown := options.keys() - Settings.__optional_keys__:
        raise ArgumentError(
            f"there is no option {min(unknown)!r}; the options are {', '.join(Settings.__annotations__)}"
        )
    if (tolerance := options.get("tolerance")) is not None and not (isinstance(tolerance, Real) and tolerance >= 0):
        raise BatonError(f"tolerance must be a number, 0 or more, not {tolerance!r}")
    if (metric := options.get("metric")) is not None and not callable(metric):
        raise ArgumentError(f"metric must be a function from a model to its score, not {type(metric).__name__}")
    if (bits := options.get("weights")) is not None and not (isinstance(bits, int) and bits in (4, 8)):
        raise ArgumentError(f"weights must be 4 or 8, not {bits!r}")
    if bits and options.get("backend"):
        raise ArgumentError("weights is for the CPU; a back end declares its own arithmetic, so leave one of them out")
    if options.get("integer_only") and (bits or options.get("keep_float")):
        raise ArgumentError(
            f"integer_only leaves no floats, so it cannot go with {'weights' if bits else 'keep_float'}"
        )
    if samples is None and not bits:
        raise ArgumentError("int8 needs samples; to quantize the weights alone without any, give weights as 4 or 8")
    if samples is None and (metric or tolerance not in (None, math.inf)):
        raise ArgumentError("a tolerance or a metric needs samples, on which to find the most sensitive layers")


def _outcome(layer: FloatLayer, reason: str, recipe: Recipe | None, choice: Choice, work: float) -> LayerOutcome:
    is_int8 = reason in ("", ALREADY_QUANTIZED)
    return LayerOutcome(
        name=layer.name,
        operator=layer.call.attrs.op.name,
        is_int8=is_int8,
        is_int16=isinstance(recipe, Dequantized) and recipe.is_wide,
        error=choice.sensitivities.get(layer),
        reason="" if is_int8 else reason,
        multiply_adds=work,
    )

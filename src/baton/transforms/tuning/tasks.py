"""Finding the distinct layers of a model that have knobs."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from baton import ir
from baton.base import dims
from baton.base.dims import Symbol
from baton.base.errors import OpenSizeError
from baton.base.precision import Precision
from baton.base.progress import Progress, quiet
from baton.base.target import Target
from baton.compiler import kernels, models, pipeline
from baton.compiler.kernels.product.choice import Config
from baton.compiler.options import Options
from baton.ir import Call, IRModule
from baton.transforms.tuning.cost_model import Features
from baton.transforms.tuning.layer import LayerSpec
from baton.transforms.tuning.search import Point


@dataclass(eq=False)
class Task:
    workload: str
    layer: LayerSpec
    knobs: Mapping[str, Sequence[int | str]]
    default: Config
    places: list[str] = field(default_factory=list)  # The name of each layer of the model that has this workload.

    @staticmethod
    def of(call: Call, layer: LayerSpec, target: Target, precision: Precision) -> Task:
        default = dict(kernels.default_config(call, target, precision))
        knobs = {
            name: list(dict.fromkeys([*values, default[name]]))
            for name, values in kernels.knobs(call, target, precision).items()
        }
        return Task(kernels.workload(call), layer, knobs, default)

    def config(self, point: Point) -> dict[str, int | str]:
        return {name: values[position] for (name, values), position in zip(self.knobs.items(), point, strict=True)}

    def point(self, config: Config) -> Point | None:
        """None for a config from another release, with a value that the space no longer has."""
        with suppress(ValueError):
            return tuple(values.index(config.get(name, self.default[name])) for name, values in self.knobs.items())
        return None

    def features(self, config: Config) -> Features:
        """The layer's sizes, and each knob both by itself and against its default, which is what carries over."""
        *outer, columns = self.layer.result.concrete_shape
        rows, flops = math.prod(outer), max(self.layer.flops, 1)
        sizes = {"rows": rows, "columns": columns, "depth": flops / (rows * columns), "flops": flops}
        features = {name: math.log2(size) for name, size in sizes.items()}
        features |= {self.layer.attrs.op.name: 1.0, "weights": math.log2(1 + self.layer.weight_bytes)}
        features["changes"] = sum(value != self.default[name] for name, value in config.items())
        for name, value in config.items():
            usual = self.default[name]
            features[f"{name} changed"] = value != usual
            if isinstance(value, str):
                features |= {f"{name}={value}": 1.0, f"{name} usually {usual}": 1.0}
                continue
            features[f"{name} value"] = value
            if value > 0:  # If it is the size of a tile, this is how much the last one wastes.
                features[f"{name} rows"] = dims.ceildiv(rows, value) * value / rows  # type: ignore[operator]
                features[f"{name} columns"] = dims.ceildiv(columns, value) * value / columns  # type: ignore[operator]
            if value > 0 and isinstance(usual, int) and usual > 0:
                features[f"{name} ratio"] = value / usual
        return features


def extract(
    module: IRModule, target: Target, precision: Precision, sizes: Mapping[Symbol, int], progress: Progress = quiet
) -> list[Task]:
    """In the order of the model. Symbolic layers are measured with these `sizes`."""
    tasks: dict[str, Task] = {}

    def note(call: Call, options: Options) -> None:
        progress("Optimizing", 0, 1)
        if options.precision != precision:  # It decides a size, so these records would not apply to it.
            return
        if (workload := kernels.workload(call)) not in tasks and (layer := LayerSpec.of(call, sizes)):
            tasks[workload] = Task.of(call, layer, target, precision)
        if workload in tasks:
            tasks[workload].places.append(str(call.span))

    run_passes(module, Options(target, precision, progress).choosing(note))
    return list(tasks.values())


def run_passes(module: IRModule, options: Options) -> None:
    """As little of a compile as brings each layer before the choosers."""
    with suppress(OpenSizeError):
        if graph := models.plain_graph(ir.infer_types(module), {}):
            pipeline.optimize(graph, options)
            return
    models.plan_model(module, options, {})

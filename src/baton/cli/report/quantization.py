"""What quantizing a model cost and gained, for the terminal and as a page."""

from __future__ import annotations

import math
import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Unpack

import numpy as np
from rich.console import Console, Group, RenderableType
from rich.text import Text

from baton import ir
from baton.base import target
from baton.base.files import PathLike
from baton.base.progress import Progress, quiet
from baton.cli.report import html, timing
from baton.cli.report.terminal import amount, count, duration, plain, table
from baton.compiler.options import Options
from baton.export.compiling import build_model
from baton.ir import IRModule
from baton.ir.scales import INTEGER_ONLY, TensorScale, tensor_scales
from baton.ir.state import with_state
from baton.runtime import CompiledModel
from baton.runtime.model import time_steps
from baton.transforms.offload.calibration.probing import on_host
from baton.transforms.offload.calibration.samples import Samples
from baton.transforms.quantization.observing import Sample
from baton.transforms.quantization.outcome import LayerOutcome, Outcome
from baton.transforms.quantization.quantize import Settings, quantized

if TYPE_CHECKING:
    from onnx import ModelProto

_HEADINGS = ("Layer", "Type", "Error", "Multiply-adds", "Time before", "Time after")
_SHOWN = 12  # Layers, in the terminal.
_MOST_NAMED = 3
_ROUNDS = 3  # Of timing one model and then the other, so that a busy machine slows both.
_SLOWER = 1.1  # A layer's time is too noisy to tell less than this.
_UNMEASURED = "not measured, for want of samples"
_INT8_COLOUR, _FLOAT_COLOUR = "#0072b2", "#e69f00"


def quantize_and_report(
    module: IRModule | PathLike | ModelProto, samples: Samples | None = None, **options: Unpack[Settings]
) -> QuantizationReport:
    """As `baton.quantize`, and then compile and time both models. The report holds the new one as `module`."""
    return QuantizationReport(quantized(module, samples, options), options.get("progress") or quiet)


class QuantizationReport:
    """`print` shows it, and `save` writes it as HTML. `baton.quantize_and_report` makes one."""

    def __init__(self, outcome: Outcome, progress: Progress) -> None:
        self._outcome = outcome
        self.module, self.layers = outcome.module, outcome.layers
        self.error, self.scores, self.tolerance = outcome.error, outcome.scores, outcome.tolerance
        self.scales = tensor_scales(self.module)
        self._is_whole = bool(self.module["main"].attrs.get(INTEGER_ONLY))
        self._work = sum(layer.multiply_adds for layer in self.layers)
        self.int8_share = sum(layer.multiply_adds for layer in self.layers if layer.is_int8) / (self._work or 1)
        self.int16_share = sum(layer.multiply_adds for layer in self.layers if layer.is_int16) / (self._work or 1)
        modules = outcome.original, outcome.module
        self.float_bytes, self.int8_bytes = map(_weight_bytes, modules)
        self._kind = f"{outcome.bits}-bit" if outcome.bits else "int8"
        self.float_seconds = self.int8_seconds = math.nan
        self._layer_seconds: list[dict[str, float]] = [{}, {}]
        if outcome.example is None:
            return
        hosted = (ir.infer_types(with_state(module, ()).map_functions(on_host)) for module in modules)
        models = [
            CompiledModel(build_model(m, Options(target.host(), progress=progress)), outcome.threads) for m in hosted
        ]
        floats = {name: x for name, x in outcome.example.items() if x.dtype.kind == "f"}
        trials = list(zip(models, (outcome.example, outcome.example | self.scales.quantize(floats)), strict=True))
        self.float_seconds, self.int8_seconds, runs = self._timed(trials)
        self._layer_seconds = [self._profile(model, example, runs) for model, example in trials]

    def save(self, path: PathLike, title: str = "Quantization") -> None:
        """One HTML page, which needs no network or script."""
        worst = max((layer.error or 0 for layer in self.layers), default=0) or 1

        def row(layer: LayerOutcome) -> list[object]:
            colour, width = _INT8_COLOUR if layer.is_int8 else _FLOAT_COLOUR, 100 * (layer.error or 0) / worst
            bar = html.tag(
                "div", html.tag("div", style=f"width: {width:.0f}%"), class_="bar", style=f"--colour: {colour}"
            )
            name, kind, *numbers = self._row(layer)
            return [name, kind, bar, *numbers]

        facts = [
            each for label, text in self._facts().items() for each in (html.tag("dt", label), html.tag("dd", text))
        ]
        sections = {"Left in float": [html.table(*self._float_table("Layers"))]} if self._float_table()[-1] else {}
        sections["Error by layer"] = [
            html.tag("p", "The error of the model's outputs when only that layer is quantized."),
            html.table([*_HEADINGS[:2], ""], _HEADINGS[2:], map(row, self.layers)),
        ]
        html.write_document(path, title, [html.tag("dl", *facts)], sections)

    def __rich__(self) -> RenderableType:
        tried = [layer for layer in self.layers if layer.error is not None]
        worst = sorted(tried, key=lambda layer: -(layer.error or 0))[:_SHOWN]
        parts: list[RenderableType] = []
        if worst:
            parts.append(table(_HEADINGS[:2], _HEADINGS[2:], map(self._row, worst)))
            if len(tried) > _SHOWN:
                parts.append(f"The {_SHOWN} worst of {len(tried)} layers, by the error that each causes alone.")
            parts.append("")
        if self._float_table()[-1]:
            parts += [table(*self._float_table()), ""]
        return Group(*parts, *(Text(plain(f"{label:<10}{text}")) for label, text in self._facts().items()))

    def __str__(self) -> str:
        console = Console(width=10_000, color_system=None)
        with console.capture() as captured:
            console.print(self)
        return "\n".join(line.rstrip() for line in captured.get().splitlines())

    def __repr__(self) -> str:
        error = "" if self.error is None else f", error {self.error:.1%}"
        return f"<QuantizationReport: {self._kind} in {self._extent()}{error}>"

    def _timed(self, trials: Sequence[tuple[CompiledModel, Sample]]) -> tuple[float, float, int]:
        """Both medians, and how many runs make a fair measurement."""
        runs = min(max(int(0.1 / min(timing.measure(*trials[0], 1))), 1), 100)
        rounds = [[timing.measure(model, example, runs) for model, example in trials] for _ in range(_ROUNDS)]
        before, after = (statistics.median(t for times in each for t in times) for each in zip(*rounds, strict=True))
        return before, after, runs

    def _profile(self, model: CompiledModel, example: Sample, runs: int) -> dict[str, float]:
        """A kernel counts for the first of its layers. Layers that share a name cannot be told apart."""
        rounds = [time_steps(model, example, runs) for _ in range(2 * _ROUNDS)]
        seconds = defaultdict[str, float](float)
        for (step, _, time), *again in zip(*rounds, strict=True):
            seconds[step.layers[0] if step.layers else ""] += min(time, *(each[-1] for each in again))
        names = {layer.name for layer in self.layers}
        return {name: time for name, time in seconds.items() if f"{name}#2" not in names}

    def _is_slower(self, layer: LayerOutcome) -> bool:
        before, after = (seconds.get(layer.name) for seconds in self._layer_seconds)
        return bool(layer.is_int8 and layer.multiply_adds and before and after and after > _SLOWER * before)

    def _row(self, layer: LayerOutcome) -> list[str]:
        kind = "int16" if layer.is_int16 else self._kind if layer.is_int8 else "float"
        kind += ", slower" * self._is_slower(layer)
        times = (duration(each[layer.name]) if layer.name in each else "" for each in self._layer_seconds)
        return [layer.name, kind, "" if layer.error is None else f"{layer.error:.2%}", self._share([layer]), *times]

    def _share(self, layers: Sequence[LayerOutcome]) -> str:
        return f"{sum(layer.multiply_adds for layer in layers) / self._work:.1%}" if self._work else ""

    def _float_table(self, heading: str = "Left in float") -> tuple[list[str], list[str], list[list[str]]]:
        groups = defaultdict[str, list[LayerOutcome]](list)
        for layer in self.layers:
            if not layer.is_int8:
                groups[layer.reason].append(layer)
        rows = [[_named(layers), reason, self._share(layers)] for reason, layers in groups.items()]
        return [heading, "Because"], ["Multiply-adds"], rows

    def _facts(self) -> dict[str, str]:
        weights = f"{amount(self.int8_bytes, 'B')} against {amount(self.float_bytes, 'B')} in float"
        return {
            "Integers" if self.int16_share else self._kind.capitalize(): self._extent(),
            "Accuracy": self._accuracy(),
            "Weights": f"{weights}: {self.int8_bytes / (self.float_bytes or 1):.0%}",
            "Speed": self._speed(),
        } | {label: _scales(table) for label, table in zip(("Inputs", "Outputs"), self.scales, strict=True) if table}

    def _extent(self) -> str:
        layers = f"{sum(layer.is_int8 for layer in self.layers)} of {count(len(self.layers), 'layer')}"
        extent = f"{layers}, with {self.int8_share:.1%} of the multiply-adds" if self._work else layers
        wide = sum(layer.is_int16 for layer in self.layers)
        return f"{extent}; {wide} of them, with {self.int16_share:.1%}, in int16" if wide else extent

    def _accuracy(self) -> str:
        if self.error is None:
            return _UNMEASURED
        accuracy = (
            f"the outputs are off by {self.error:.1%} of their spread, on {count(self._outcome.samples, 'sample')}"
        )
        if self.scores:
            before, after = self.scores
            accuracy = (
                f"the metric goes from {before:.4g} to {after:.4g}, and may fall by {self.tolerance:.3g}; {accuracy}"
            )
        elif self.tolerance < float("inf"):
            accuracy += f"; the goal is {self.tolerance:.1%}"
            if self.error > self.tolerance and not self._is_whole:
                accuracy += ", which would cost much of the speed: give it as the tolerance to insist"
        return accuracy

    def _speed(self) -> str:
        if self._outcome.example is None:
            return _UNMEASURED
        ratio = self.float_seconds / self.int8_seconds
        is_slower = round(1 / ratio, 2) > 1
        verdict = f"{self._kind} is SLOWER on this CPU, by {1 / ratio:.2f}x" if is_slower else f"{ratio:.2f}x as fast"
        slower = sum(map(self._is_slower, self.layers))
        return (
            f"{duration(self.int8_seconds)} against {duration(self.float_seconds)} in float, "
            f"on {count(self._outcome.threads, 'thread')} of {target.host().cpu}: {verdict}"
            + (f"; {self._kind} is slower in {count(slower, 'layer')}" if slower > 0 and ratio >= 1 else "")
        )


def _scales(table: Mapping[str, TensorScale]) -> str:
    return "; ".join(
        f"{name} has the scale {np.float32(x.scale)!s} and the zero point {x.zero_point}" for name, x in table.items()
    )


def _named(layers: Sequence[LayerOutcome]) -> str:
    rest = len(layers) - _MOST_NAMED
    return "\n".join([layer.name for layer in layers[:_MOST_NAMED]] + ([f"and {rest} more"] if rest > 0 else []))


def _weight_bytes(module: IRModule) -> int:
    nodes = ir.post_order(ir.Tuple(module.functions.values()))
    return sum(node.value.nbytes for node in nodes if isinstance(node, ir.Constant))

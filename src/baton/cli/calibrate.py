"""`baton calibrate`."""

from __future__ import annotations

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from baton.base import files
from baton.base.errors import BatonError
from baton.cli import console, opening, options, paths
from baton.cli.report.terminal import count, table

if TYPE_CHECKING:
    from baton.transforms.offload.calibration import Calibration

_SHOWN = 20  # Rows of the table.


class Method(StrEnum):
    minmax = "minmax"
    percentile = "percentile"
    kl = "kl"
    mse = "mse"


def calibrate(
    model: options.SourceModel,
    data: options.Data,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="The JSON file to write.")] = None,
    backends: options.Backends = None,
    withhold: options.Withhold = None,
    every_layer: Annotated[bool, typer.Option("--every-layer", help="Even if the model has subgraphs.")] = False,
    method: Annotated[Method, typer.Option(help="How to choose the ranges.")] = Method.minmax,
    percentile: Annotated[float, typer.Option(help="How much of the values that method keeps.")] = 99.99,
    bits: Annotated[int, typer.Option(min=2, max=32, help="Of the quantizer that kl and mse assume.")] = 8,
    symmetric: Annotated[bool, typer.Option("--symmetric", help="Centre the ranges on zero.")] = False,
    per_channel: Annotated[bool, typer.Option("--per-channel", help="Also keep statistics of each channel.")] = False,
    channel_axis: Annotated[int | None, typer.Option(help="By default, that of the convolutions or the last.")] = None,
    bins: Annotated[int, typer.Option(help="Of each histogram; a power of two.")] = 4096,
    skip_non_finite: Annotated[bool, typer.Option("--skip-non-finite", help="Leave out NaN and infinity.")] = False,
    save_tensors: Annotated[Path | None, typer.Option(help="A folder for each sample's boundary tensors.")] = None,
    report: options.Report = None,
    input_shapes: options.InputShapes = None,
    params: options.Params = None,
    signature: options.Signature = None,
    state: options.State = None,
    threads: options.Threads = None,
    scheduler: options.Scheduler = None,
) -> None:
    """Run a model over a data set, and record the range and the histogram of each layer or subgraph boundary."""
    from baton.cli.report.offload_page import write_page
    from baton.cli.report.overview import Overview
    from baton.transforms.offload import calibration
    from baton.transforms.offload.calibration.statistics import check_method
    from baton.transforms.offload.partitioning.partition import explain

    shapes = options.parse_shapes(input_shapes)
    if withhold and not backends:
        raise typer.BadParameter("it needs --backend", param_hint="--withhold")
    check_method(method, percentile, bits)
    if save_tensors:
        _check_tensor_folder(save_tensors, data, list(filter(None, (output, report))))
    with paths.reserving(output, report, read_elsewhere=opening.sample_files(data)):
        module = opening.load(model, shapes, params, signature, state=state)
    reasons = None
    if backends:
        explanation = explain(module, backends, withhold=withhold or ())
        module, reasons = opening.require_subgraphs(explanation.module, backends), explanation.reasons
    with console.progress_bar(is_long=True) as progress:
        result = calibration.calibrate(
            module,
            data,
            every_layer=every_layer,
            per_channel=per_channel,
            channel_axis=channel_axis,
            bins=bins,
            skip_non_finite=skip_non_finite,
            save_tensors=save_tensors,
            threads=threads,
            progress=progress,
            scheduler=scheduler,
        )
    if output:
        result.save(output, method, percentile=percentile, bits=bits, symmetric=symmetric)
    ranges = result.ranges(method, percentile=percentile, bits=bits, symmetric=symmetric)
    if report:
        write_page(report, model.name, Overview(module, reasons), result, ranges)
    if not output or output.is_file():  # The JSON may be going to a pipe.
        _show(result, ranges, method)


def _check_tensor_folder(folder: Path, data: Path, outputs: list[Path]) -> None:
    """Its .npz files are outputs too, as many as there turn out to be samples."""
    if paths.same_file(folder, data):
        raise BatonError(f"the tensors would be mixed with the samples in {data}; choose a folder of their own")
    for output in map(files.resolved, outputs):
        if paths.same_file(folder, output.parent if output.suffix == ".npz" else output):
            raise BatonError(f"{output} and the tensors in {folder} would overwrite each other; choose another name")


def _show(result: Calibration, ranges: dict[str, tuple[float, float]], method: Method) -> None:
    widest = set(sorted(ranges, key=lambda name: ranges[name][0] - ranges[name][1])[:_SHOWN])
    rows = (
        [name, *(f"{x:.5g}" if each.count else "-" for x in (each.min, each.max, *ranges[name]))]
        for name, each in result.tensors.items()
        if name in widest
    )
    console.show(table(["tensor"], ["min", "max", f"{method} low", f"{method} high"], rows))
    subgraphs = f" of {count(len(result.subgraphs), 'subgraph')}" if result.subgraphs else ""
    shown = f"; the {_SHOWN} with the widest ranges are shown" if len(ranges) > _SHOWN else ""
    console.say(f"\nCalibrated {count(len(ranges), 'tensor')}{subgraphs} on {count(result.samples, 'sample')}{shown}.")

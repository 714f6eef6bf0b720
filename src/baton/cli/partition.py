"""`baton partition`."""

from pathlib import Path
from typing import Annotated

import typer

from baton.base import target
from baton.cli import console, opening, options, paths


def partition(
    model: options.SourceModel,
    backends: options.Backends,
    withhold: options.Withhold = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Write the result: a compiled .baton, .relay text, or JSON.")
    ] = None,
    calibration: options.CalibrationFile = None,
    report: options.Report = None,
    input_shapes: options.InputShapes = None,
    params: options.Params = None,
    signature: options.Signature = None,
    state: options.State = None,
) -> None:
    """Share a model out among back ends, and show what each takes and why the rest stays on the host."""
    from baton.cli.report.offload_page import write_page
    from baton.cli.report.overview import Overview
    from baton.transforms.offload.partitioning.partition import explain

    shapes = options.parse_shapes(input_shapes)
    with paths.reserving(output, report):
        module = opening.load(model, shapes, params, signature, state=state)
        statistics = opening.read_calibration(calibration)
    explanation = explain(module, backends or (), withhold=withhold or ())
    parts, overview = explanation.module, Overview(explanation.module, explanation.reasons)
    console.show(overview.view())
    console.say(f"\n{overview.headline()}")
    if report:
        write_page(report, model.name, overview, statistics)
    if output:
        opening.write_module(parts, output, target.host(), statistics)

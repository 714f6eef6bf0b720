"""`baton quantize`."""

from pathlib import Path
from typing import Annotated

import typer

from baton.base import target
from baton.base.errors import UnsupportedError
from baton.cli import console, opening, options, paths
from baton.cli.report.terminal import amount


def quantize(
    model: options.SourceModel,
    data: Annotated[
        Path | None, typer.Option(help="A folder of .npz or .npy files, or one such file. Optional with --weights.")
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="The new model: .onnx, compiled .baton, .relay or .json.")
    ] = None,
    weights: Annotated[
        int | None, typer.Option(metavar="4|8", help="Only the weights, to so many bits, as for a language model.")
    ] = None,
    integer_only: Annotated[
        bool, typer.Option("--integer-only", help="No floats at all, with int8 inputs and outputs: for firmware.")
    ] = False,
    tolerance: Annotated[
        float | None, typer.Option(min=0, help="The error that the outputs may have, as a share of their spread.")
    ] = None,
    keep_float: Annotated[list[str] | None, typer.Option(metavar="NAME", help="A layer or operator to leave.")] = None,
    backend: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", parser=options.backend_name, help="Or module:Class. Only the layers that it takes."
        ),
    ] = None,
    every_layer: Annotated[bool, typer.Option("--every-layer", help="Even if the model has subgraphs.")] = False,
    report: options.Report = None,
    target_name: options.Target = "llvm",
    input_shapes: options.InputShapes = None,
    params: options.Params = None,
    signature: options.Signature = None,
    state: options.State = None,
    threads: options.Threads = None,
) -> None:
    """Turn a model into int8 as far as its accuracy allows, and show what that cost and gained."""
    from baton.cli.report.quantization import quantize_and_report
    from baton.export.onnx import save_onnx
    from baton.export.onnx.model import outline_of
    from baton.transforms.quantization.layers import prepared

    shapes, machine = options.parse_shapes(input_shapes), target.parse(target_name)
    suffix = output.suffix.lower() if output else ""
    if output and suffix not in (".onnx", ".baton", ".relay", ".json"):
        raise typer.BadParameter("its name must end in .onnx, .baton, .relay or .json", param_hint="--output")
    if weights not in (None, 4, 8):
        raise typer.BadParameter("it must be 4 or 8", param_hint="--weights")
    if not data and not weights:
        raise typer.BadParameter("int8 needs samples; without any, give --weights 4 or 8", param_hint="--data")
    with paths.reserving(output, report, read_elsewhere=opening.sample_files(data) if data else []):
        module = opening.load(model, shapes, params, signature, state=state)
    if suffix == ".onnx" and not integer_only:
        try:
            outline_of(prepared(module))  # Find out before the work. Only the result has to fit in a file.
        except UnsupportedError as error:
            raise UnsupportedError(f"{error}; any model can be written as .baton") from error
    with console.progress_bar(is_long=True) as progress:
        result = quantize_and_report(
            module,
            data,
            weights=weights,
            integer_only=integer_only,
            tolerance=tolerance,
            keep_float=keep_float or (),
            backend=backend,
            every_layer=every_layer,
            threads=threads,
            progress=progress,
        )
    if output and suffix == ".onnx":
        save_onnx(result.module, output)
    elif output:
        opening.write_module(result.module, output, machine)
    if report:
        result.save(report, model.name)
    console.show(result)
    if output:
        console.note(f"Wrote {output}: {amount(output.stat().st_size, 'B')}.")

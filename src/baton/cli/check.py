"""`baton run --check`, and the error of `--precision fast`."""

from collections.abc import Mapping
from dataclasses import replace

import typer

from baton.base.dtypes import Array
from baton.cli import console, opening
from baton.cli.report.check import against_float32, check, seeded
from baton.compiler.options import Options
from baton.ir import IRModule
from baton.runtime import CompiledModel


def fast_errors(
    source: opening.Source, inputs: Mapping[str, Array], outputs: Mapping[str, Array], threads: int | None
) -> list[str]:
    """How far a fast model's `outputs` are from those of its float32 compile. No lines for any other model."""
    if source.options.precision != "fast":
        return []

    def run(module: IRModule, options: Options) -> Mapping[str, Array]:
        return CompiledModel(opening.compile_module(module, options, source.shapes), threads).run(inputs)

    if (module := seeded(source.module)) is not source.module:
        outputs = run(module, source.options)
    return against_float32(outputs, run(module, replace(source.options, precision="float32", choosers=())))


def run_check(
    source: opening.Source, inputs: Mapping[str, Array], outputs: Mapping[str, Array], threads: int | None
) -> None:
    def run(module: IRModule) -> Mapping[str, Array]:
        return CompiledModel(opening.compile_module(module, source.options, source.shapes), threads).run(inputs)

    verdict = check(source.module, inputs, outputs, run, source.options.precision)
    for line in [*verdict.lines, *fast_errors(source, inputs, outputs, threads)]:
        console.note(line)
    if not verdict.agrees:
        raise typer.Exit(1)

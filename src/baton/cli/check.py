"""`baton run --check`."""

from collections.abc import Mapping

import typer

from baton.base.dtypes import Array
from baton.cli import console, opening
from baton.cli.report.check import check
from baton.ir import IRModule
from baton.runtime import CompiledModel


def run_check(
    source: opening.Source, inputs: Mapping[str, Array], outputs: Mapping[str, Array], threads: int | None
) -> None:
    def run(module: IRModule) -> Mapping[str, Array]:
        return CompiledModel(opening.compile_module(module, source.options, source.shapes), threads).run(inputs)

    verdict = check(source.module, inputs, outputs, run)
    for line in verdict.lines:
        console.note(line)
    if not verdict.agrees:
        raise typer.Exit(1)

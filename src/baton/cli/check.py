"""`baton run --check`, and the error of `--precision fast`."""

from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import replace

import typer

from baton.base.dtypes import Array
from baton.cli import console, opening
from baton.cli.report.check import check, differences, seeded
from baton.compiler.options import Options
from baton.ir import IRModule
from baton.ir.signature import CODING, coding_of
from baton.ir.state import state_of, with_state
from baton.runtime import CompiledModel
from baton.runtime.coding import as_arrays
from baton.runtime.model import in_numbers
from baton.transforms.offload.calibration.sequences import unrolled


def last_call(
    source: opening.Source, calls: Sequence[Mapping[str, Array]], outputs: Mapping[str, Array], threads: int | None
) -> tuple[opening.Source, Mapping[str, Array], Mapping[str, Array]]:
    """The last of the `calls`, which gave `outputs`, as one of a pure function: with the state on both sides."""
    if coding_of(source.module["main"]):
        source, calls, outputs = _in_numbers(source, calls, threads)
    if not state_of(source.module):
        return source, calls[-1], outputs
    [inputs], pure = deque(unrolled(source.module, calls, threads), 1), with_state(source.module, ())
    every = CompiledModel(opening.compile_module(pure, source.options, source.shapes), threads).run(inputs)
    return source._replace(read=lambda: (pure, source.shapes)), inputs, {**every, **outputs}


def _in_numbers(
    source: opening.Source, calls: Sequence[Mapping[str, Array]], threads: int | None
) -> tuple[opening.Source, list[Mapping[str, Array]], Mapping[str, Array]]:
    """The interpreter knows no strings or maps."""
    model = CompiledModel(opening.compile_module(source.module, source.options, source.shapes), threads)
    plain, encoded = source.module.clone(), [in_numbers(model, call) for call in calls]
    plain["main"] = plain["main"].without_attr(CODING)
    outputs = [CompiledModel.run(model, call) for call in encoded]
    return source._replace(read=lambda: (plain, source.shapes)), encoded, outputs[-1]


def fast_errors(
    source: opening.Source, inputs: Mapping[str, Array], outputs: Mapping[str, Array], threads: int | None
) -> list[str]:
    """How far a fast model's `outputs` are from those of its float32 compile. No lines for any other model."""
    if source.options.precision != "fast":
        return []

    def run(module: IRModule, options: Options) -> Mapping[str, Array]:
        return as_arrays(CompiledModel(opening.compile_module(module, options, source.shapes), threads).run(inputs))

    if (module := seeded(source.module)) is not source.module:
        outputs = run(module, source.options)
    return differences(
        as_arrays(outputs), run(module, replace(source.options, precision="float32", choosers=())), "float32"
    )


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

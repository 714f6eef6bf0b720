"""`baton run --check`, and the error of `--precision fast`."""

from collections import deque
from collections.abc import Sequence
from dataclasses import replace

import typer

from baton.cli import console
from baton.cli.opening import Source
from baton.cli.report.check import Arrays, check, differences, seeded
from baton.ir import IRModule
from baton.ir.signature import CODING, coding_of
from baton.ir.state import state_of, with_state
from baton.runtime import CompiledModel
from baton.runtime.coding import as_arrays
from baton.runtime.model import in_numbers
from baton.transforms.offload.calibration.sequences import unrolled


def last_call(source: Source, calls: Sequence[Arrays], outputs: Arrays) -> tuple[Source, Arrays, Arrays]:
    """The last of the `calls`, which gave `outputs`, as one of a pure function: with the state on both sides."""
    if coding_of(source.module["main"]):
        source, calls, outputs = _in_numbers(source, calls)
    if not state_of(source.module):
        return source, calls[-1], outputs
    [inputs] = deque(unrolled(source.module, calls, source.threads), 1)
    pure = source.with_module(with_state(source.module, ()))
    return pure, inputs, {**pure.model().run(inputs), **outputs}


def _in_numbers(source: Source, calls: Sequence[Arrays]) -> tuple[Source, list[Arrays], Arrays]:
    """The interpreter knows no strings or maps."""
    model = source.model()
    plain, encoded = source.module.clone(), [in_numbers(model, call) for call in calls]
    plain["main"] = plain["main"].without_attr(CODING)
    outputs = [CompiledModel.run(model, call) for call in encoded]
    return source.with_module(plain), encoded, outputs[-1]


def fast_errors(source: Source, inputs: Arrays, outputs: Arrays) -> list[str]:
    """How far a fast model's `outputs` are from those of its float32 compile. No lines for any other model."""
    if source.options.precision != "fast":
        return []
    if (module := seeded(source.module)) is not source.module:
        source = source.with_module(module)
        outputs = source.model().run(inputs)
    usual = source._replace(options=replace(source.options, precision="float32", choosers=()))
    return differences(as_arrays(outputs), as_arrays(usual.model().run(inputs)), "float32")


def run_check(source: Source, inputs: Arrays, outputs: Arrays) -> None:
    def run(module: IRModule) -> Arrays:
        return source.with_module(module).model().run(inputs)

    verdict = check(source.module, inputs, outputs, run, source.options.precision)
    for line in [*verdict.lines, *fast_errors(source, inputs, outputs)]:
        console.note(line)
    if not verdict.agrees:
        raise typer.Exit(1)

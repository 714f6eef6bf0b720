"""`baton tune`."""

import time
from pathlib import Path
from typing import Annotated

import typer

from baton.cli import console, opening, options, paths
from baton.cli.report.terminal import count, duration, table
from baton.runtime import npz

# What `tvmc`'s scripts say of its own searches.
_PASSED_OVER = (
    *("--early-stopping", "--min-repeat-ms", "--model-format", "--number", "--parallel", "--repeat", "--tuner"),
    *("--cache-line-bytes", "--num-cores", "--vector-unit-bytes", "--target-llvm-num-cores"),
)
_SWITCHES_PASSED_OVER = ("--enable-autoscheduler", "--include-simple-tasks", "--log-estimated-latency")


def tune(
    context: typer.Context,
    model: options.SourceModel,
    output: Annotated[Path, typer.Option("--output", "-o", help="The records to add to, and to resume from.")],
    seconds: Annotated[float, typer.Option(help="The budget, for everything.")] = 60,
    target_name: options.Target = "llvm",
    input_shapes: options.InputShapes = None,
    inputs: Annotated[Path | None, typer.Option("--inputs", "-i", help="An example, which fixes the shapes.")] = None,
    keep_open: Annotated[bool, typer.Option("--keep-open", help="Measure at its sizes, and fix none.")] = False,
    params: options.Params = None,
    signature: options.Signature = None,
    threads: options.Threads = None,
    exact: options.Exact = False,
    precision: options.Precision = options.PrecisionName.float32,
    timeout: Annotated[float, typer.Option(help="The seconds after which a candidate is given up.")] = 20,
    scheduler: options.Scheduler = None,
    trial_count: Annotated[int | None, typer.Option("--trials", min=1, hidden=True)] = None,
    prior: Annotated[Path | None, typer.Option("--tuning-records", hidden=True)] = None,
    mtriple: options.Mtriple = None,
    mcpu: options.Mcpu = None,
    mattr: options.Mattr = None,
    passed_over: Annotated[list[str] | None, typer.Option(*_PASSED_OVER, hidden=True)] = None,
    switched: Annotated[bool, typer.Option(*_SWITCHES_PASSED_OVER, hidden=True)] = False,
    verbose: options.Verbose = 0,
) -> None:
    """Search for faster configs of a model's layers, for --tuning-records."""
    from baton.ir.signature import input_specs
    from baton.transforms.tuning import tune as tuning

    shapes = options.parse_shapes(input_shapes, may_be_open=True)
    target_name = options.with_flags(target_name, mtriple=mtriple, mcpu=mcpu, mattr=mattr)
    with paths.reserving(output):
        example = npz.read(inputs) if inputs else None
        fixed = {name: array.shape for name, array in (example or {}).items() if not keep_open}
        module = opening.load(model, shapes, params, signature, fixed or None)
    if trial_count:
        from baton.auto_scheduler.options import seconds_for

        seconds = seconds_for(trial_count)
    if prior:
        from baton.auto_scheduler.records import carry_over

        carry_over(prior, output)
    to_fix = {s.name: fixed[s.name] for s in input_specs(module["main"]) if fixed.get(s.name, s.shape) != s.shape}
    with console.progress_bar(is_long=True) as progress:
        spent = time.monotonic() - context.obj
        records = tuning.tune(
            module,
            max(seconds - spent, min(seconds, 0.01)),
            output=output,
            target=target_name,
            threads=threads,
            shapes=to_fix,
            exact=exact,
            precision=precision,
            inputs=example,
            timeout=timeout,
            scheduler=scheduler,
            progress=progress,
        )
    best = records.best(target_name, exact=exact, precision=precision)
    rows = [
        (workload, duration(each.default_seconds), duration(each.seconds), f"{each.default_seconds / each.seconds:.2f}")
        for workload, each in best.items()
        if each.seconds and each.default_seconds
    ]
    if not output.is_file():  # The records may be going to a pipe.
        return
    if rows:
        console.show(table(["Workload"], ["Default", "Tuned", "Gain"], rows))
    trials = [record for record in records if record.kind == "trial"]
    failed, workloads = sum(bool(each.error) for each in trials), len({each.workload for each in trials})
    console.say(
        f"{output} holds {count(len(trials), 'trial')}{f' ({failed} failed)' if failed else ''} of "
        f"{count(workloads, 'workload')}; a tuned config beats the default on {len(best)}."
    )

"""The commands. Each imports what only it needs, so that running a compiled model starts quickly."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from typer.core import TyperGroup

from baton.base import dims, target
from baton.base.errors import FormatError
from baton.base.precision import precision_of
from baton.base.version import __version__
from baton.cli import console, opening, options, paths, sequences
from baton.cli.calibrate import calibrate
from baton.cli.compiling import compile_
from baton.cli.options import FillMode, parse_shapes
from baton.cli.partition import partition
from baton.cli.quantize import quantize
from baton.cli.report import timing
from baton.cli.tune import tune
from baton.runtime import npz, storage
from baton.runtime.model import thread_count


class _Commands(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        """Wrap each description, where Click would cut it off."""
        with formatter.section("Commands"):
            formatter.write_dl([(name, command.help or "") for name, command in self.commands.items()])


app = typer.Typer(
    cls=_Commands, add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None
)


class Engine(StrEnum):
    onnxruntime = "onnxruntime"


def _print_version(wanted: bool) -> None:
    if wanted:
        console.say(f"baton {__version__}")
        raise typer.Exit


@app.callback()
def baton(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
    verbose: options.Verbose = 0,
) -> None:
    """Compile deep-learning models to native code."""


@app.command()
def demo(threads: options.Threads = None) -> None:
    """Partition, calibrate, quantize and compile a built-in network, and compare it with the float one."""
    from baton.cli.demo import run_demo

    run_demo(threads)


@app.command()
def run(
    model: options.Model,
    inputs: Annotated[
        list[Path] | None,
        typer.Option(
            "--inputs", "-i", help="An .npz file with an array for each input. Several, or a folder, run in turn."
        ),
    ] = None,
    sequence: Annotated[
        bool, typer.Option("--sequence", help="Run once for each place along the first axis of the arrays.")
    ] = False,
    output: Annotated[Path | None, typer.Option("--output", "--outputs", "-o", help="The .npz file to write.")] = None,
    input_shapes: options.InputShapes = None,
    fill_mode: options.Fill = None,
    threads: options.Threads = None,
    exact: options.Exact = False,
    precision: options.Precision = options.PrecisionName.float32,
    params: options.Params = None,
    signature: options.Signature = None,
    state: options.State = None,
    check: Annotated[
        bool, typer.Option("--check", help="Compare with the interpreter, and name the first layer that differs.")
    ] = False,
    tuning_records: options.TuningRecords = None,
    target_name: options.Target = "llvm",
    backends: options.Backends = None,
    print_top: Annotated[
        int | None, typer.Option(min=1, help="Show the first output's so many largest values.")
    ] = None,
    print_time: Annotated[bool, typer.Option("--print-time", help="Time it, as `bench` does.")] = False,
    profile: Annotated[bool, typer.Option("--profile", help="Time each layer, as `bench` does.")] = False,
    repeat: options.Repeat = None,
    number: Annotated[int, typer.Option(min=1, hidden=True)] = 1,
    device: Annotated[options.Device, typer.Option(hidden=True)] = options.Device.cpu,
    numbered_outputs: Annotated[bool, typer.Option(hidden=True)] = False,  # output_0 and so on, as `tvmc` has them.
    end_to_end: Annotated[bool, typer.Option("--end-to-end", hidden=True)] = False,  # Every timing is.
    verbose: options.Verbose = 0,
) -> None:
    """Run a model, once or on a sequence of inputs. With neither --inputs nor --output, try it on random inputs."""
    shapes = parse_shapes(input_shapes)
    if check and paths.is_compiled(model):
        raise FormatError(f"{model} is compiled, and holds no graph to check against; use the model it was made from")
    if sequence and not inputs:
        raise typer.BadParameter("it needs --inputs", param_hint="--sequence")
    if not (inputs or output or fill_mode):
        console.note("No --inputs are given, so they are random.")
        fill_mode = FillMode.random
    with (
        paths.reserving(output),
        opening.compiling(model, target_name, precision_of(exact, precision), tuning_records) as chosen,
    ):
        compiled, calls, source = opening.open_with_inputs(
            model,
            params,
            signature,
            sequences.read(inputs or [], sequence),
            shapes,
            fill_mode,
            threads,
            chosen,
            backends,
            state,
        )
    each_call = sequences.run(compiled, calls)
    is_sequence = sequence or len(calls) > 1 or any(path.is_dir() for path in inputs or [])
    results = sequences.joined(each_call) if is_sequence else each_call[0]
    if numbered_outputs:
        results = {f"output_{number}": array for number, array in enumerate(results.values())}
    if output:
        npz.write(output, results)
    report = console.note if output and not output.is_file() else console.say  # The arrays may be going to a pipe.
    for name, array in results.items():
        values = " ".join(f"{value!s}" for value in array.ravel()[:6]) + (" ..." if array.size > 6 else "")
        report(f"{name}: {array.dtype}{dims.format_shape(array.shape)} = {values}")
    if print_top and results:
        scores = next((x for x in each_call[-1].values() if x.dtype.kind != "U"), np.empty(0)).ravel()
        for place in (-scores.astype(float)).argsort(kind="stable")[:print_top]:
            report(f"{place}: {scores[place]!s}")
    if print_time or profile:
        times = timing.measure(compiled, calls[0], repeat and repeat * number)
        if profile:
            console.show(timing.profile(compiled, calls[0], min(len(times), 100), 0))
        report(f"Latency: {timing.latency(times, compiled.threads)}")
    if check and source:
        from baton.cli.check import last_call, run_check

        run_check(*last_call(source, calls, each_call[-1]))


app.command("compile")(compile_)


@app.command()
def inspect(
    model: options.Model,
    input_shapes: options.InputShapes = None,
    params: options.Params = None,
    signature: options.Signature = None,
    state: options.State = None,
) -> None:
    """Show a model's inputs, outputs, operators, arithmetic and memory."""
    from baton.cli.report.summary import summary
    from baton.compiler.models import plan_model
    from baton.compiler.options import Options

    shapes = parse_shapes(input_shapes)
    if opening.is_compiled(model, params, signature, state):
        console.show(summary(storage.read(model), None))
        return
    module = opening.load(model, shapes, params, signature, state=state)
    with console.progress_bar() as progress:
        planned, _ = plan_model(module, Options(target.host(), progress=progress), {})
    console.show(summary(planned, module))


@app.command()
def bench(
    model: options.Model,
    inputs: options.Inputs = None,
    input_shapes: options.InputShapes = None,
    fill_mode: options.Fill = None,
    threads: options.Threads = None,
    exact: options.Exact = False,
    precision: options.Precision = options.PrecisionName.float32,
    repeat: options.Repeat = None,
    top: Annotated[
        int | None, typer.Option(min=0, help="Show so many of the slowest layers; 0 for all, in order.")
    ] = None,
    against: Annotated[Engine | None, typer.Option(help="Time that engine too, and compare the outputs.")] = None,
    params: options.Params = None,
    signature: options.Signature = None,
    state: options.State = None,
    tuning_records: options.TuningRecords = None,
    target_name: options.Target = "llvm",
    backends: options.Backends = None,
) -> None:
    """Time a model, whole and layer by layer. Without --inputs, they are random."""
    fill = fill_mode or (None if inputs else FillMode.random)
    shapes = parse_shapes(input_shapes)
    if against and (state or params):
        raise typer.BadParameter("onnxruntime has no --state or --params", param_hint="--against")
    if against:
        from baton.cli.against import open_onnxruntime, race

        session = open_onnxruntime(model, thread_count(threads))  # Find out before the work.
    with opening.compiling(model, target_name, precision_of(exact, precision), tuning_records) as chosen:
        calls = [npz.read(inputs)] if inputs else []
        compiled, [arrays], source = opening.open_with_inputs(
            model, params, signature, calls, shapes, fill, threads, chosen, backends, state
        )
    times = timing.measure(compiled, arrays, repeat)
    console.show(timing.profile(compiled, arrays, min(len(times), 100), top))
    lines = (
        race(compiled, session, arrays, repeat) if against else [f"Latency: {timing.latency(times, compiled.threads)}"]
    )
    console.say("\n".join(["", *lines]))
    if source and source.options.precision == "fast":
        from baton.cli.check import fast_errors

        for line in fast_errors(source, arrays, compiled.run(arrays)):
            console.say(line)


app.command()(partition)
app.command()(calibrate)
app.command()(quantize)
app.command()(tune)

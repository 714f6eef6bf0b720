"""`baton compile`. The name of the output and the target decide what it writes."""

import shlex
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from baton import target
from baton.cli import console, opening, options
from baton.cli.embedded import write_c
from baton.errors import FormatError
from baton.report.terminal import amount, count
from baton.runtime import artifact, storage

if TYPE_CHECKING:
    from baton.ir import IRModule


class OutputFormat(StrEnum):
    so = "so"
    mlf = "mlf"


# What `tvmc`'s scripts say of choices that Baton makes itself.
_PASSED_OVER = (
    *("--opt-level", "-O", "--pass-config", "--disabled-pass", "--desired-layout", "--model-format"),
    *("--target-c-march", "--target-c-keys", "--runtime-crt-system-lib", "--runtime-cpp-system-lib"),
    *("--executor-aot-link-params", "--executor-graph-link-params", "--executor-aot-constant-byte-alignment"),
)


def compile_(
    model: options.Model,
    output: Annotated[
        Path, typer.Option("--output", "-o", help="The .baton file, the .so library, the archive, or the folder for C.")
    ],
    target_name: options.Target = "llvm",
    input_shapes: options.InputShapes = None,
    exact: options.Exact = False,
    params: options.Params = None,
    calibration: options.CalibrationFile = None,
    tuning_records: options.TuningRecords = None,
    prefix: options.Prefix = None,
    with_main: options.WithMain = False,
    cross_compiler: Annotated[
        str | None, typer.Option(help="The C compiler that links a .so for another machine.")
    ] = None,
    cross_compiler_options: Annotated[str, typer.Option(help="Its options.")] = "",
    output_format: Annotated[
        OutputFormat, typer.Option("--output-format", "-f", help="mlf: C for firmware, in Model Library Format.")
    ] = OutputFormat.so,
    executor: Annotated[str | None, typer.Option(help='"graph", or "aot", which mlf needs and implies.')] = None,
    runtime: Annotated[str, typer.Option(help='"cpp" or "crt". The code needs neither.')] = "cpp",
    executor_aot_interface_api: Annotated[str, typer.Option(help='For mlf: "c" or "packed".')] = "packed",
    executor_aot_unpacked_api: Annotated[int, typer.Option(min=0, max=1, help='For mlf: 1, as "c" needs, or 0.')] = 0,
    executor_aot_workspace_byte_alignment: Annotated[int, typer.Option(help="For mlf.")] = 1,
    module_name: Annotated[str, typer.Option(help="For mlf: the NAME in tvmgen_NAME_run.")] = "default",
    dump_code: Annotated[str, typer.Option(help="What to write beside the output: relay, ll, asm or c.")] = "",
    mtriple: Annotated[str | None, typer.Option("--target-llvm-mtriple", hidden=True)] = None,
    mcpu: Annotated[str | None, typer.Option("--target-llvm-mcpu", "--target-c-mcpu", hidden=True)] = None,
    mattr: Annotated[str | None, typer.Option("--target-llvm-mattr", hidden=True)] = None,
    passed_over: Annotated[list[str] | None, typer.Option(*_PASSED_OVER, hidden=True)] = None,
) -> None:
    """Compile a model to a .baton file or a .so library, where sizes may stay open; or, with --target c, to C."""
    from baton.formats import load

    added = {"mtriple": mtriple, "mcpu": mcpu, "mattr": mattr}
    target_name = " ".join([target_name, *(shlex.quote(f"-{name}={value}") for name, value in added.items() if value)])
    shapes, machine = options.parse_shapes(input_shapes), target.parse(target_name)
    if artifact.is_artifact(model):
        raise FormatError(f"{model} is already compiled")
    is_archive = output_format is OutputFormat.mlf
    is_library = not is_archive and output.suffix == ".so"
    is_folder = not is_archive and machine.scalar and output.suffix not in (".baton", ".so", ".tar")
    _allow("--with-main", with_main, is_folder, "it is for --target c and a folder")
    _allow("--prefix", prefix is not None, is_folder or is_library, "it is for --target c and a folder, or for a .so")
    _allow("--calibration", calibration, not is_archive and not is_library, "it is for a .baton file or a folder of C")
    _allow(
        "--executor",
        executor,
        executor in ("aot", "aot" if is_archive else "graph"),
        'it is "aot"; or "graph", but not for mlf',
    )
    _allow("--runtime", runtime, runtime in ("cpp", "crt"), 'it is "cpp" or "crt"')
    _allow("--output-format", is_archive, machine.scalar, "mlf is for --target c")
    prefix = "model" if prefix is None else prefix
    if not is_folder:
        for written in (output, *[output.with_suffix(".h")] * is_library):
            opening.check_output(written, model, params, calibration, tuning_records)
    if dump_code:
        from baton.relay.backend.dumps import write_dumps

        write_dumps(load(model, shapes, params=params), target_name, dump_code, output)
    if is_folder:
        write_c(model, output, shapes, params, calibration, prefix, with_main)
        return
    if is_archive:
        interface = {"interface-api": executor_aot_interface_api, "unpacked-api": executor_aot_unpacked_api}
        interface |= {"workspace-byte-alignment": executor_aot_workspace_byte_alignment}
        _write_archive(load(model, shapes, params=params), output, target_name, interface, module_name)
        return
    with opening.tuned(model, tuning_records):
        if is_library:
            from baton.embedded import shared

            command, module = (
                shared.linker(machine, cross_compiler, cross_compiler_options),
                load(model, shapes, params=params),
            )
            with console.progress_bar() as progress:
                compiled: storage.Compiled = shared.write_library(
                    module, output, machine, command, prefix, {}, exact, progress
                )
        else:
            module, ranges = load(model, shapes, params=params), opening.read_calibration(calibration)
            storage.write(compiled := opening.compile_module(module, machine, exact, calibration=ranges), output)
    made = f"{output} and {output.with_suffix('.h')}" if is_library else output
    size = amount(compiled.weight_bytes, "B")
    console.note(f"Wrote {made}: {count(len(compiled.steps), 'kernel')} for {machine.cpu}, {size} of weights.")


def _allow(option: str, given: object, suits: bool, rule: str) -> None:
    if given and not suits:
        raise typer.BadParameter(rule, param_hint=option)


def _write_archive(module: "IRModule", output: Path, target_name: str, interface: dict[str, Any], name: str) -> None:
    from baton import relay
    from baton.relay.backend import Executor, aot

    built = relay.build(module, target_name, executor=Executor("aot", interface), runtime="crt", mod_name=name)
    aot.export_model_library_format(built, output)
    code = aot.library_of(built).code
    console.note(f"Wrote {output}: {code.weight_bytes:,} bytes of weights and a workspace of {code.arena_bytes:,}.")

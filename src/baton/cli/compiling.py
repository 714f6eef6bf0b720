"""`baton compile`. The name of the output and the target decide what it writes."""

from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from baton.base import files, system, target
from baton.base.errors import BatonError
from baton.base.precision import precision_of
from baton.cli import console, embedded, opening, options, paths
from baton.runtime import storage


class OutputFormat(StrEnum):
    so = "so"
    mlf = "mlf"


# What `tvmc`'s scripts say of choices that Baton makes itself.
_PASSED_OVER = (
    *("--opt-level", "-O", "--model-format"),
    *("--target-c-march", "--target-cmsis-nn-debug_last_error", "--runtime-crt-system-lib", "--runtime-cpp-system-lib"),
    *(f"--target-{kind}-{name}" for kind in ("c", "llvm") for name in ("device", "keys", "libs", "model")),
    *("--target-llvm-mabi", "--target-llvm-mfloat-abi", "--target-llvm-num-cores", "--target-llvm-opt-level"),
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
    precision: options.Precision = options.PrecisionName.float32,
    params: options.Params = None,
    signature: options.Signature = None,
    state: options.State = None,
    backends: options.Backends = None,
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
    mtriple: options.Mtriple = None,
    mcpu: options.Mcpu = None,
    mattr: options.Mattr = None,
    target_cmsis_nn_mcpu: Annotated[str | None, typer.Option(hidden=True)] = None,
    target_cmsis_nn_mattr: Annotated[str | None, typer.Option(hidden=True)] = None,
    pass_config: Annotated[list[str] | None, typer.Option(hidden=True)] = None,
    disabled_pass: Annotated[list[str] | None, typer.Option(hidden=True)] = None,
    desired_layout: Annotated[list[str] | None, typer.Option(hidden=True)] = None,
    passed_over: Annotated[list[str] | None, typer.Option(*_PASSED_OVER, hidden=True)] = None,
    verbose: options.Verbose = 0,
) -> None:
    """Compile a model to a .baton file or a .so library, where sizes may stay open; or, with --target c, to C."""
    from baton.export.shared import library as shared
    from baton.frontends.pinning import or_pinned
    from baton.frontends.state import declare_state

    if pass_config or disabled_pass or desired_layout:
        from baton.te.ignored import warn_ignored

        flags = {"--pass-config": pass_config, "--disabled-pass": disabled_pass, "--desired-layout": desired_layout}
        warn_ignored("Baton chooses its own passes and layouts", **flags)
    target_name = options.with_flags(target_name, mtriple=mtriple, mcpu=mcpu, mattr=mattr)
    if "," in target_name:
        from baton.tvmc.target import resolve

        library = {"mcpu": target_cmsis_nn_mcpu, "mattr": target_cmsis_nn_mattr}
        target_name = str(resolve(target_name, {"cmsis-nn": {name: value for name, value in library.items() if value}}))
    shapes, machine = options.parse_shapes(input_shapes, may_be_open=True), target.parse(target_name)
    is_archive = output_format is OutputFormat.mlf
    is_library = not is_archive and shared.names_library(output)
    is_folder = machine.scalar and not (is_archive or is_library or output.suffix in (".baton", ".tar"))
    _allow("--with-main", with_main, is_folder, "it is for --target c and a folder")
    _allow("--prefix", prefix is not None, is_folder or is_library, "it is for --target c and a folder, or for a .so")
    _allow("--calibration", calibration, not is_archive and not is_library, "it is for a .baton file or a folder of C")
    _allow("--executor", executor, executor in ("aot", "graph"), 'it is "aot" or "graph"')
    _allow("--executor", executor == "graph", not is_archive, 'mlf needs "aot"')
    _allow("--runtime", runtime, runtime in ("cpp", "crt"), 'it is "cpp" or "crt"')
    _allow("--output-format", is_archive, machine.scalar, "mlf is for --target c")
    prefix = "model" if prefix is None else prefix
    outputs = _in_folder(output, with_main) if is_folder else _with_header(output, is_library)
    if dump_code and (output.parent.is_dir() or not is_folder):  # Or that folder is made with the one for C.
        from baton.relay.backend.dumps import dump_paths

        outputs += dump_paths(dump_code, output).values()
    linker = shared.linker(machine, cross_compiler, cross_compiler_options) if is_library else []
    with opening.compiling(model, target_name, precision_of(exact, precision), tuning_records) as chosen:
        with paths.reserving(*outputs, read_elsewhere=[model, tuning_records]):
            if not is_folder:
                paths.check_native_output(output)
            load = partial(opening.load, model, shapes, params, signature)
            module = load() if machine.scalar or is_library else or_pinned(load, model, shapes, params)
            module = declare_state(module, options.parse_state(state))
            ranges = opening.read_calibration(calibration)
        assert chosen, "a compiled model does not load"
        module, listings = opening.offloaded(module, backends), {}
        if dump_code:
            from baton.relay.backend.dumps import dumps

            listings = dumps(module, target_name, dump_code, output)
        if is_folder:
            embedded.write_c(module, output, machine, ranges, prefix, with_main)
        elif is_archive:
            interface = {"interface-api": executor_aot_interface_api, "unpacked-api": executor_aot_unpacked_api}
            interface |= {"workspace-byte-alignment": executor_aot_workspace_byte_alignment}
            embedded.write_archive(module, model, output, target_name, interface, module_name)
        elif is_library:
            embedded.write_library(module, output, chosen, linker, prefix)
        else:
            compiled = opening.compile_module(module, chosen, calibration=ranges)
            del module
            system.return_free_memory()  # The file's pages take its place.
            storage.write(compiled, output)
            console.note(f"Wrote {output}: {embedded.contents(compiled)}.")
            if output.is_file() and not paths.names_native_code(output):
                console.note("Commands open it only once its name ends in .baton.")
    files.write_together(listings)


def _in_folder(folder: Path, with_main: bool) -> list[Path]:
    """The files of C that may be there already."""
    from baton.export.c.interface import MAIN_COMMENT, spare_users_file

    if folder.exists() and not folder.is_dir():
        raise BatonError(f"cannot write {folder}: C goes in a folder, and this is a file")
    if with_main:
        spare_users_file(folder / "main.c", MAIN_COMMENT)
    return [folder / name for name in ("model.c", "model.h", "model.json", *["main.c"] * with_main) if folder.is_dir()]


def _with_header(output: Path, is_library: bool) -> list[Path]:
    from baton.export.c.interface import HEADER_COMMENT, spare_users_file
    from baton.export.shared.library import header_of

    if not is_library:
        return [output]
    spare_users_file(header_of(output), HEADER_COMMENT)
    return [output, header_of(output)]


def _allow(option: str, given: object, suits: bool, rule: str) -> None:
    if given and not suits:
        raise typer.BadParameter(rule, param_hint=option)

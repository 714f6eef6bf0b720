"""What `baton compile` writes for a program in C: a folder of source, an archive of it, or a shared library."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from baton.base.target import Target
from baton.cli import console
from baton.cli.report.terminal import amount, count
from baton.runtime.storage import Compiled

if TYPE_CHECKING:
    from baton.compiler.options import Options
    from baton.ir import IRModule


def write_c(module: IRModule, folder: Path, machine: Target, calibration: Any, prefix: str, with_main: bool) -> None:
    from baton.export.c import generate

    with console.progress_bar() as progress:
        code = generate(module, prefix, calibration=calibration, progress=progress, machine=machine)
    *first, last = code.write(folder, with_main)
    console.note(
        f"Wrote {', '.join(first)} and {last} in {folder}: {count(len(code.steps), 'step')}, "
        f"{code.weight_bytes:,} bytes of weights and an arena of {code.arena_bytes:,}."
    )


def write_archive(
    module: IRModule, source: Path, output: Path, target_name: str, interface: dict[str, Any], name: str
) -> None:
    from baton import relay
    from baton.relay.backend import Executor, aot
    from baton.tvmc.frontends import as_imported

    module = as_imported(module, source)
    built = relay.build(module, target_name, executor=Executor("aot", interface), runtime="crt", mod_name=name)
    aot.export_model_library_format(built, output)
    code = aot.library_of(built).code
    console.note(f"Wrote {output}: {code.weight_bytes:,} bytes of weights and a workspace of {code.arena_bytes:,}.")


def write_library(module: IRModule, output: Path, options: Options, linker: list[str], prefix: str) -> None:
    from baton.export.shared import library as shared

    with console.progress_bar() as progress:
        compiled = shared.write_library(module, output, options.telling(progress), linker, prefix, {})
    console.note(f"Wrote {output} and {shared.header_of(output)}: {contents(compiled)}.")


def contents(compiled: Compiled) -> str:
    kernels, size = count(len(compiled.steps), "kernel"), amount(compiled.weight_bytes, "B")
    return f"{kernels} for {compiled.target.cpu}, {size} of weights"

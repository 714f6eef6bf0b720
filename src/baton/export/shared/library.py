"""A model's LLVM code, its weights and the thread pool as a shared library, which needs no Python."""

from __future__ import annotations

import re
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from baton.base import files, system
from baton.base import target as targets
from baton.base.errors import BatonError, OpenSizeError, UnsupportedError
from baton.base.files import PathLike
from baton.base.precision import precision_of
from baton.compiler import driver
from baton.compiler.native import cache
from baton.compiler.native.assembler import Assembler
from baton.compiler.options import Options
from baton.compiler.tuned import Tuning, applying
from baton.compiler.vm import subgraphs
from baton.export.c import names, toolchain
from baton.export.c.graph import one_graph
from baton.export.c.interface import spare_users_file
from baton.export.compiling import opened
from baton.export.shared.interface import SharedInterface
from baton.frontends.parameters import Params
from baton.frontends.state import Pairs
from baton.ir import IRModule, infer_types
from baton.ir.signature import coding_of, input_specs, output_specs
from baton.ir.state import state_of
from baton.runtime import pool
from baton.runtime.artifact import Artifact

if TYPE_CHECKING:
    from onnx import ModelProto

_SUFFIX = re.compile(r"\.so(\.\d+)*$")


def export_shared_library(
    module: IRModule | PathLike | ModelProto,
    path: PathLike,
    target: str = "llvm",
    *,
    prefix: str = "model",
    cross_compiler: str | None = None,
    cross_compiler_options: str = "",
    shapes: Mapping[str, Sequence[int]] | None = None,
    params: Params | None = None,
    signature: str | None = None,
    state: Pairs | None = None,
    exact: bool = False,
    precision: str = "float32",
    tuning: Tuning | None = None,
) -> None:
    """Write a model as the shared library `path`, and beside it a C header of the same name with the suffix `.h`.

    Every external name starts with `prefix`. The system's C compiler links it, or for another architecture the
    `cross_compiler`. The other arguments are those of `baton.compile`.
    """
    machine, asked = targets.parse(target), precision_of(exact, precision)
    command = linker(machine, cross_compiler, cross_compiler_options)
    module, fixed = opened(module, shapes, params, None, signature, state)
    with applying(tuning) as chooser:
        write_library(module, Path(path), Options(machine, asked).choosing(chooser), command, prefix, fixed)


def names_library(path: Path) -> bool:
    """As in `model.so`, or `libmodel.so.1`."""
    return bool(_SUFFIX.search(path.name))


def header_of(library: Path) -> Path:
    return library.with_name(_SUFFIX.sub(".so", library.name)).with_suffix(".h")


def linker(machine: targets.Target, cross_compiler: str | None, options: str) -> list[str]:
    """The command that links for `machine`."""
    if machine.scalar:
        raise UnsupportedError("a shared library is made from the target 'llvm'; the target 'c' gives source to build")
    if (its_system := system.of(machine.triple)) != "Linux":
        raise UnsupportedError(
            f"Baton makes shared libraries only for Linux, not for {its_system}; write a .baton file, or C with the "
            "target 'c', or name a Linux target with -mtriple="
        )
    flags = toolchain.split(options, "the cross compiler's options")
    if cross_compiler is None and machine.arch == targets.host().arch and system.of(targets.host().triple) == "Linux":
        try:
            return [*toolchain.compiler(), *flags]
        except BatonError as error:
            raise BatonError(f"a shared library is made by the system's linker: {error}") from None
    name = cross_compiler or f"{machine.arch}-linux-gnu-gcc"
    if not (found := shutil.which(name)):
        raise BatonError(
            f"a shared library for {machine.arch} needs a C compiler to link it, and {name} is not there; "
            "install one, and name it with --cross-compiler or cross_compiler="
        )
    return [found, *flags]


def write_library(
    module: IRModule,
    path: Path,
    options: Options,
    command: Sequence[str],
    prefix: str,
    shapes: Mapping[str, Sequence[int]],
) -> Artifact:
    names.checked_prefix(prefix)
    if path.is_dir() or path.suffix == ".h":
        raise BatonError(f"cannot write {path}: it is {'a folder' if path.is_dir() else 'the name of its header'}")
    artifact = replace(_one_call(infer_types(module), options, shapes), coding=coding_of(module["main"]))
    interface = SharedInterface(artifact, state_of(module), prefix)
    spare_users_file(header_of(path), interface.header)
    library = _linked(artifact, interface, options.target, command, path.name)
    files.write_together({path: library, header_of(path): interface.header.encode()})
    return artifact


def _linked(
    artifact: Artifact, interface: SharedInterface, machine: targets.Target, command: Sequence[str], soname: str
) -> bytes:
    threads = f'target triple = "{machine.triple}"\n{pool.source(machine)}'
    objects = [*artifact.objects, *Assembler().finish({cache.key(threads): threads})]
    with tempfile.TemporaryDirectory(prefix="baton-") as name:
        folder = Path(name)
        parts = {folder / f"{number}.o": code for number, code in enumerate(objects)}
        parts[folder / "library.c"] = interface.source(folder / "weights").encode()
        for part, content in parts.items():
            part.write_bytes(content)
        artifact.weights.tofile(folder / "weights")
        (folder / "exports").write_text(f"{{ global: {'; '.join(interface.exports)}; local: *; }};")
        # The workers outlive any call, so the library must never be unloaded.
        options = ["--version-script", str(folder / "exports"), "-soname", soname, "-z", "nodelete", "-z", "defs"]
        flags = ["-shared", "-fPIC", "-O2", "-fwrapv", *(word for option in options for word in ("-Xlinker", option))]
        toolchain.run([*command, *flags], [*parts, "-lm", "-pthread"], folder / "library.so")
        return (folder / "library.so").read_bytes()


def _one_call(module: IRModule, options: Options, shapes: Mapping[str, Sequence[int]]) -> Artifact:
    refusal = "the model cannot become a shared library, and a .baton file can hold it"
    fix = "fix its open sizes with shapes= or --input-shapes"
    for specs in (input_specs, output_specs):  # What these refuse, no .baton file holds either.
        specs(module["main"])
    if subgraphs.has_subgraphs(module):
        raise UnsupportedError(f"{refusal}: it has offloaded subgraphs")
    options.progress("Optimizing", 0, 1)
    try:
        graph = one_graph(module, shapes)
    except UnsupportedError:
        raise UnsupportedError(
            f"{refusal}: it needs the virtual machine, for sizes that depend on data, closures or data types. "
            f"If it has only branches and loops, {fix}"
        ) from None
    try:
        return driver.finish(*driver.plan_graph(graph, options), options.progress)
    except OpenSizeError as error:
        raise OpenSizeError(f"{refusal}: {error}; or {fix}") from None

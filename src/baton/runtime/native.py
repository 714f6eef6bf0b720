"""Linking machine code into this process, with no system linker."""

from collections.abc import Iterable, Mapping

import llvmlite.binding as llvm

from baton.errors import BatonError


class Library:
    """Linked code, by the names of its exports. It is unloaded when this object goes."""

    def __init__(self, engine: llvm.LLJIT, tracker: llvm.ResourceTracker) -> None:
        self._engine, self._tracker = engine, tracker

    def __getitem__(self, name: str) -> int:
        return int(self._tracker[name])

    def __del__(self) -> None:
        self._tracker.detach()  # The engine frees everything, in the right order.


def link(units: Iterable[bytes | str], exports: Iterable[str], imports: Mapping[str, int] | None = None) -> Library:
    """Each unit is an object file or LLVM IR. Other symbols must be among the `imports`, or in the process."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_default_triple().create_target_machine(opt=0, reloc="pic", codemodel="small")
    engine = llvm.create_lljit_compiler(machine, use_jit_link=True)
    builder = llvm.JITLibraryBuilder().add_current_process()
    for unit in units:
        builder.add_ir(unit) if isinstance(unit, str) else builder.add_object_img(unit)
    for name, address in (imports or {}).items():
        builder.import_symbol(name, address)
    for name in exports:
        builder.export_symbol(name)
    try:
        return Library(engine, builder.link(engine, "library"))
    except RuntimeError as error:
        raise BatonError(f"the compiled code cannot be linked into this process: {error}") from error

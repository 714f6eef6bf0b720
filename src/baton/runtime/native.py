"""Linking machine code into this process, with no system linker."""

import ctypes
from collections.abc import Iterable, Mapping
from typing import NoReturn

import llvmlite.binding as llvm

from baton.base import system
from baton.base.errors import BatonError


class Bound:
    """It holds addresses or threads of this process, so it can be neither pickled nor copied."""

    __slots__ = ()

    def __reduce__(self) -> NoReturn:
        raise BatonError(
            f"a {type(self).__name__} holds native code that is linked into this process, and cannot be pickled or "
            "copied; pass the compiled model, library or executable that it came from"
        )


class Library(Bound):
    """Linked code, by the names of its exports. It is unloaded when this object goes, so a caller has to hold it."""

    def __init__(self, tracker: llvm.ResourceTracker) -> None:
        self._tracker = tracker  # It keeps its engine alive.

    def __getitem__(self, name: str) -> int:
        return int(self._tracker[name])

    def kept_forever(self) -> "Library":
        """For code that other code calls, and that may still be running while the interpreter shuts down."""
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))
        return self


def link(units: Iterable[bytes | str], exports: Iterable[str], imports: Mapping[str, int] | None = None) -> Library:
    """Each unit is an object file or LLVM IR. Other symbols must be among the `imports`, or in the process."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    triple = system.linkable(llvm.get_process_triple())
    machine = llvm.Target.from_triple(triple).create_target_machine(opt=0, **system.code_model(triple))
    engine = llvm.create_lljit_compiler(machine, use_jit_link=system.has_jit_link(triple))
    builder = llvm.JITLibraryBuilder().add_current_process()
    for unit in units:
        builder.add_ir(unit) if isinstance(unit, str) else builder.add_object_img(unit)
    for name, address in {**system.c_runtime_aliases(), **(imports or {})}.items():
        builder.import_symbol(name, address)
    for name in exports:
        builder.export_symbol(name)
    try:
        return Library(builder.link(engine, "library"))
    except RuntimeError as error:
        raise BatonError(f"the compiled code cannot be linked into this process: {error}") from error

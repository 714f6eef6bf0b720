"""What the virtual machine runs, as Relay programs handle it."""

from __future__ import annotations

import io
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

from baton.base import dims
from baton.base.errors import BatonError, FormatError
from baton.base.files import PathLike
from baton.frontends import parameters
from baton.relay.backend.graph_executor import start
from baton.runtime import CompiledModel, storage
from baton.runtime.bytecode import Program, Routine
from baton.runtime.ndarray import Device, NDArray, array
from baton.te.module import Module


@dataclass
class _Content:
    """Shared by an executable and its module, since both can move its constants in and out."""

    program: Program

    def save(self, path: PathLike) -> None:
        storage.write(self.program, path)

    def start(self, *devices: Device) -> Module:
        return start(CompiledModel(self.program), *devices)

    def __getstate__(self) -> bytes:
        storage.dump(self.program, file := io.BytesIO())
        return file.getvalue()

    def __setstate__(self, bytecode: bytes) -> None:
        self.program = Executable.load_exec(bytecode)._content.program


class Executable:
    """Bytecode, constants and native code. `relay.vm.compile` makes one, and so does this class from its `mod`."""

    def __init__(self, mod: Module | Program) -> None:
        content = _Content(mod) if isinstance(mod, Program) else getattr(mod, "_content", None)
        if not isinstance(content, _Content):
            raise BatonError("this is not an executable for the virtual machine; relay.vm.compile makes one")
        self._content = content

    @property
    def mod(self) -> Module:
        """The whole executable, for `export_library` and `load_module`."""
        functions: dict[str, Callable[..., Any]] = {
            method.__name__: method
            for method in (
                self.move_late_bound_consts,
                self.get_late_bound_consts,
                self.load_late_bound_consts,
                self.load_late_bound_consts_from_map,
            )
        }
        if self._content.program.is_model:  # It may as well be what `relay.build` exported.
            functions["default"] = self._content.start
        return Module(functions, self._content)

    module = mod

    @property
    def lib(self) -> Module:
        """The code without the constants."""
        return Executable(self._content.program.unbind(0)[0]).mod

    def save(self) -> tuple[bytearray, Module]:
        """The arguments of `load_exec`."""
        return bytearray(self._content.__getstate__()), self.lib

    @staticmethod
    def load_exec(bytecode: bytes | bytearray, lib: Module | None = None) -> Executable:
        """`bytecode` holds the native code too, so `lib` is not needed. Trust it as you would a shared library."""
        if not isinstance(bytecode, bytes | bytearray | memoryview):
            raise FormatError(f"the bytecode must be the bytes that `save` gave, not a {type(bytecode).__name__}")
        program = storage.load(io.BytesIO(bytecode), "the bytecode")
        if not isinstance(program, Program):
            raise FormatError("the bytecode is a compiled graph, not an executable; open it with baton.load_compiled")
        return Executable(program)

    @property
    def bytecode(self) -> str:
        """A listing, for people to read."""
        return "\n\n".join(f"[{number}] {routine}" for number, routine in enumerate(self._content.program.routines))

    @property
    def globals(self) -> list[str]:
        """The functions that can be invoked."""
        return list(self._content.program.entries)

    @property
    def primitive_ops(self) -> list[str]:
        """The kernels, named after the operators that each fuses."""
        return [f"vm_mod_fused_{'_'.join(step.operators).replace('.', '_')}" for step in self._content.program.steps]

    @property
    def constants(self) -> str:
        arrays = self._content.program.arrays()
        return "\n".join(f"{name}: {x.dtype.name}{dims.format_shape(x.shape)}" for name, x in arrays if x.size)

    @property
    def virtual_devices(self) -> str:
        return "VirtualDevice[0]: device type 1 and id 0"

    @property
    def stats(self) -> str:
        program = self._content.program
        lines = [
            f"Globals: {', '.join(self.globals)}",
            f"Instructions: {sum(len(routine.code) for routine in program.routines)}",
            f"Regions: {len(program.regions)}, of which {len(program.deferred)} are compiled for each shape",
            f"Kernels: {len(program.steps)}",
            f"Constants: {program.weight_bytes:,} bytes",
        ]
        return "\n".join(lines)

    def get_function_params(self, func_name: str) -> list[str]:
        return list(self._routine(func_name).params)

    def _routine(self, name: str) -> Routine:
        """As a caller sees it, without the state."""
        program = self._content.program
        if name not in program.entries:
            raise BatonError(f"the executable has no function named {name!r}; it has {', '.join(program.entries)}")
        routine, kept = program.routines[program.entries[name]], {state.input for state in program.state}
        if name != "main" or not kept:
            return routine
        given = [param not in kept for param in routine.params]
        return replace(
            routine, params=tuple(compress(routine.params, given)), layouts=tuple(compress(routine.layouts, given))
        )

    def move_late_bound_consts(self, path: PathLike, byte_limit: int) -> None:
        """Move the constants of at least `byte_limit` bytes to a file, for `load_late_bound_consts`."""
        program, taken = self._content.program.unbind(byte_limit)
        parameters.write(path, taken)
        self._content.program = program

    def get_late_bound_consts(self, byte_limit: int) -> dict[str, NDArray]:
        """Take out the constants of at least `byte_limit` bytes, for `load_late_bound_consts_from_map`."""
        self._content.program, taken = self._content.program.unbind(byte_limit)
        return {name: array(value) for name, value in taken.items()}

    def load_late_bound_consts(self, path: PathLike) -> None:
        if self._content.program.unbound:
            self.load_late_bound_consts_from_map(parameters.read(path))

    def load_late_bound_consts_from_map(self, map: Mapping[str, Any]) -> None:
        self._content.program = self._content.program.bind(map)

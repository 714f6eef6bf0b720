"""Opening what Relay programs export."""

from baton.base import target
from baton.base.errors import BatonError
from baton.base.files import PathLike
from baton.relay.backend.executable import Executable
from baton.relay.backend.graph_executor import factory_of
from baton.runtime import CompiledModel, storage
from baton.runtime.bytecode import Program
from baton.te.building import load_kernel
from baton.te.kernel_files import holds_kernel
from baton.te.module import Module


def load_module(path: PathLike, fmt: str = "") -> Module:
    """Open what `export_library` wrote. It holds native code, so trust it as you would a shared library."""
    if holds_kernel(path):
        return load_kernel(path)
    compiled = storage.read(path)
    if reason := target.incompatibility(compiled.target):
        raise BatonError(f"{path} cannot run here: {reason}; compile the model again on this machine")
    return Executable(compiled).mod if isinstance(compiled, Program) else factory_of(CompiledModel(compiled))

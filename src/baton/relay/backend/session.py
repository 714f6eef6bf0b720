"""A session on this very process, for programs that are written to reach their device through one."""

import shutil
import tempfile
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

from baton.base import files
from baton.base.errors import BatonError
from baton.relay.backend.library import load_module
from baton.runtime import ndarray
from baton.runtime.registry import global_functions
from baton.te.module import Module


class LocalSession:
    """It opens no socket. Its files are in a folder of its own, and a simulated device shares the CPU's memory."""

    def __init__(self) -> None:
        self._folder = Path(tempfile.mkdtemp(prefix="baton-session-"))
        weakref.finalize(self, shutil.rmtree, self._folder, ignore_errors=True)

    def upload(self, data: files.PathLike | bytearray, target: str | None = None) -> None:
        """A file, which keeps its name unless `target` gives another; or a bytearray."""
        if isinstance(data, bytearray):
            content = bytes(data)
        else:
            with files.reading(data) as source:
                content, target = source.read(), target or Path(data).name
        if not target:
            raise BatonError("a bytearray needs a name to be uploaded under")
        with files.writing(self._path(target)) as file:
            file.write(content)

    def download(self, path: str) -> bytearray:
        with files.reading(self._path(path)) as file:
            return bytearray(file.read())

    def remove(self, path: str) -> None:
        self._path(path).unlink(missing_ok=True)

    def load_module(self, path: str) -> Module:
        """One that was uploaded."""
        return load_module(self._path(path))

    def get_function(self, name: str) -> Callable[..., Any]:
        if name not in global_functions:
            raise BatonError(f"no function is registered as {name!r}")
        return global_functions[name]

    def cpu(self, dev_id: int = 0) -> ndarray.Device:
        return ndarray.cpu(dev_id)

    ext_dev = cpu

    def device(self, dev_type: object, dev_id: int = 0) -> ndarray.Device:
        """That of a target, or of a kind of device."""
        if str(dev_type).partition(" ")[0] not in ("cpu", "llvm", "c", "ext_dev", "1", "12"):
            raise BatonError(f"a local session has a CPU and simulated devices, and no {dev_type}")
        return self.cpu(dev_id)

    def _path(self, name: str) -> Path:
        return self._folder / Path(name).name

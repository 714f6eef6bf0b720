"""`tvm.contrib.utils`."""

import shutil
import tempfile
import weakref
from pathlib import Path
from typing import Self


class TempDirectory:
    """A folder that is removed with this object."""

    def __init__(self, custom_path: str | None = None, keep_for_debug: bool | None = None) -> None:
        if custom_path:
            Path(custom_path).mkdir()
        self.temp_dir = custom_path or tempfile.mkdtemp()
        self.path = Path(self.temp_dir)
        self.remove = weakref.finalize(self, shutil.rmtree, self.temp_dir, ignore_errors=True)
        if keep_for_debug:
            self.remove.detach()

    def relpath(self, name: str) -> str:
        return str(self.path / name)

    def listdir(self) -> list[str]:
        return [entry.name for entry in self.path.iterdir()]

    def __truediv__(self, other: str | Path) -> Path:
        return self.path / other

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()


tempdir = TempDirectory

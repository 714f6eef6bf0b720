"""`tvm.contrib.download`. Baton itself never calls these."""

import os
import shutil
from collections.abc import Sequence
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

from baton.base import files
from baton.base.errors import BatonError

TEST_DATA_ROOT_PATH = Path(os.environ.get("TEST_DATA_ROOT_PATH") or "~/.tvm_test_data").expanduser()

_PATIENCE = 60  # Seconds of silence from a server.


class _DownloadError(BatonError, RuntimeError):
    pass


def download(
    url: str, path: files.PathLike, overwrite: bool = False, size_compare: bool = False, retries: int = 3
) -> None:
    """A file that is there is kept, unless `overwrite`, or `size_compare` finds another size. None is left in part."""
    kept = Path(path).stat().st_size if Path(path).is_file() and not overwrite else None
    if kept is not None and not size_compare:
        return
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    for left in reversed(range(max(retries, 1))):
        try:
            _fetch(url, path, kept)
            return
        except (OSError, HTTPException, ValueError, BatonError) as error:
            if not left:
                raise _DownloadError(f"cannot download {url}: {error}") from error


def _fetch(url: str, path: files.PathLike, kept: int | None) -> None:
    with urlopen(url, timeout=_PATIENCE) as response:
        size = int(response.headers.get("Content-Length", -1))
        if size == kept:
            return
        with files.writing(path) as file:
            shutil.copyfileobj(response, file)
            if file.tell() < size:
                raise HTTPException(f"only {file.tell()} of its {size} bytes came")


def download_testdata(
    url: str, relpath: files.PathLike, module: str | Sequence[str] | None = None, overwrite: bool = False
) -> str:
    """Download to `module/relpath` in the folder of test data, and give that path."""
    path = Path(TEST_DATA_ROOT_PATH, *([module] if isinstance(module, str) else module or ()), relpath)
    download(url, path, overwrite)
    return str(path)

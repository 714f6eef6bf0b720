"""Tar files of a few members, which are held in memory and never unpacked."""

import io
import tarfile
import time
import zlib
from collections.abc import Mapping

from baton.base import files
from baton.base.errors import FormatError


def write(path: files.PathLike, members: Mapping[str, bytes]) -> None:
    with files.writing(path) as file, tarfile.open(fileobj=file, mode="w|") as archive:
        for name, content in members.items():
            entry = tarfile.TarInfo(f"./{name}")
            entry.size, entry.mtime = len(content), int(time.time())
            archive.addfile(entry, io.BytesIO(content))


def read(path: files.PathLike) -> dict[str, bytes]:
    with files.reading(path) as file:
        files.reject_impostor(path, file.read(100))
        file.seek(0)
        try:
            with tarfile.open(fileobj=file) as archive:
                contents = {entry.name: archive.extractfile(entry) for entry in archive if entry.isfile()}
                return {name.removeprefix("./"): content.read() for name, content in contents.items() if content}
        except (tarfile.TarError, EOFError, zlib.error) as error:
            raise FormatError(f"{path} is truncated or damaged, or is not a tar archive") from error

"""Named arrays in `.npz` files."""

import zipfile
import zlib
from collections.abc import Mapping

import numpy as np

from baton.base import files
from baton.base.dtypes import Array
from baton.base.errors import FormatError


def read(path: files.PathLike) -> dict[str, Array]:
    with files.reading(path) as file:
        head = file.read(64)
        files.reject_impostor(path, head)
        if not head.startswith(b"PK"):
            found = "a single .npy array" if head.startswith(b"\x93NUMPY") else "not an .npz file"
            raise FormatError(f"{path} is {found}; save the inputs by name, with numpy.savez(path, name=array)")
        try:
            with zipfile.ZipFile(file) as archive:
                members = [name for name in archive.namelist() if name.endswith(".npy")]
                return {name.removesuffix(".npy"): _read_member(archive, name, path) for name in members}
        except FormatError:
            raise
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, UnicodeError) as error:
            raise FormatError(f"{path} is truncated or damaged: {error}") from error


def _read_member(archive: zipfile.ZipFile, name: str, path: files.PathLike) -> Array:
    with archive.open(name) as member:
        try:
            return np.lib.format.read_array(member, allow_pickle=False)
        except Exception as error:  # NumPy parses the header as Python, which can fail in many ways.
            problem = "holds pickled Python objects, not numbers" if "pickle" in str(error) else f"is damaged: {error}"
            raise FormatError(f"{name.removesuffix('.npy')!r} in {path} {problem}") from error


def write(path: files.PathLike, arrays: Mapping[str, Array]) -> None:
    """Unlike `numpy.savez`, this takes any name, and writes to exactly `path`."""
    with files.writing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)

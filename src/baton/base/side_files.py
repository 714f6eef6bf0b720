"""Where the files that a model names may lie. It must not reach any other's."""

import os
from pathlib import Path

from baton.base import files

_SHARED_BLOBS_MARKER = ".huggingface-shared-blobs"


def is_outside(location: str) -> bool:
    """By its spelling alone."""
    return Path(location).is_absolute() or ".." in Path(os.path.normpath(location)).parts or "\0" in location


def find(model: Path, location: str) -> Path | None:
    """The file, if it is there and is the model's own."""
    if is_outside(location):
        return None
    path = files.resolved(model.parent / location)
    return path if any(map(path.is_relative_to, own_folders(model))) and os.path.isfile(path) else None  # noqa: PTH113


def own_folders(model: Path) -> list[Path]:
    """The model's folder, and those that its own link leads to.

    In Hugging Face's cache each file is a link into CACHE/REPOSITORY/blobs. There a large one may be a link in turn,
    into a subfolder of CACHE/blobs, which all repositories share.
    """
    folders = [files.resolved(model.parent), files.resolved(model).parent]
    if model.is_symlink():
        blobs = files.resolved((model.parent / model.readlink()).parent)
        shared = blobs.parent.parent / "blobs"
        folders += [blobs, shared] if (shared / _SHARED_BLOBS_MARKER).exists() else [blobs]
    return folders

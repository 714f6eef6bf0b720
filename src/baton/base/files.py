"""Reading and writing files, with errors that a user can act on."""

import json
import os
import re
import secrets
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, BinaryIO

from baton.base import system
from baton.base.errors import BatonError, FormatError

PathLike = str | os.PathLike[str]

_reserved: ContextVar[Sequence[Path]] = ContextVar("reserved", default=())


def resolved(path: PathLike) -> Path:
    """Where the links in `path` lead. Unlike `Path.resolve`, it does not raise if they form a loop."""
    return Path(os.path.realpath(path))


@contextmanager
def reading(path: PathLike) -> Iterator[BinaryIO]:
    refuse_reserved(path)
    try:
        with Path(path).open("rb") as file:
            yield file
    except OSError as error:
        raise FormatError(f"cannot read {path}: {error.strerror or error}") from error


@contextmanager
def reserved(outputs: Sequence[Path]) -> Iterator[None]:
    """In this context `reading` refuses the files that are about to be replaced, so that no input is lost."""
    token = _reserved.set([output for output in outputs if output.is_file()])
    try:
        yield
    finally:
        _reserved.reset(token)


def refuse_reserved(source: PathLike) -> None:
    for output in _reserved.get():
        if Path(source).exists() and output.samefile(source):
            raise BatonError(f"writing {output} would destroy {source}, which this command reads; choose another name")


@contextmanager
def writing(path: PathLike) -> Iterator[BinaryIO]:
    """Open a file that replaces `path` only once it is whole, so a failure leaves the old one as it was."""
    try:
        if Path(path).exists() and not Path(path).is_file():  # A device or a pipe must not be replaced.
            with Path(path).open("wb") as file:
                yield file
            return
        final = resolved(path)
        draft = final.with_name(f".baton-{secrets.token_hex(8)}.tmp")
        try:
            with system.drafting(draft) as file:
                yield file
            system.replace(draft, final)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise BatonError(f"cannot write {path}: {error.strerror or error}") from error


def write_together(contents: Mapping[Path, bytes]) -> None:
    """For files that must match: none is replaced until all are whole."""
    with ExitStack() as stack:
        for path, content in contents.items():
            file = stack.enter_context(writing(path))
            file.write(content)
            file.flush()


def in_folder(folder: Path, suffixes: Container[str]) -> list[Path]:
    """Its files of these kinds, but for hidden ones, in the order of their names, in which 2 comes before 10."""
    try:
        found = [path for path in folder.iterdir() if path.suffix.lower() in suffixes and not path.name.startswith(".")]
    except OSError as error:
        raise FormatError(f"cannot read {folder}: {error.strerror or error}") from error
    return sorted(found, key=lambda path: (re.sub(r"\d+", lambda digits: digits[0].zfill(20), path.name), path.name))


def make_folder(folder: Path) -> Path:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise BatonError(f"cannot make the folder {folder}: {error.strerror or error}") from error
    return folder


def read_json(path: PathLike, format_: str, version: int, kind: str) -> dict[str, Any]:
    """One of Baton's own JSON files, which say their format and version. `kind` is what a user calls it."""
    with reading(path) as file:
        content = file.read()
    reject_impostor(path, content[:100])
    try:
        stored = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise FormatError(f"{path} is truncated or damaged, or is not {kind}: {error}") from error
    if not isinstance(stored, dict) or stored.get("format") != format_:
        raise FormatError(f"{path} is not {kind} that Baton saved")
    if (found := stored.get("version")) != version:
        raise FormatError(f"{path} has format version {found!r}, and this release of Baton reads version {version}")
    return stored


def reject_impostor(path: PathLike, head: bytes) -> None:
    """Name the things that a failed download leaves in place of a file, given its first bytes."""
    if not head:
        raise FormatError(f"{path} is empty (0 bytes)")
    if head.startswith(b"version https://git-lfs"):
        raise FormatError(f"{path} is a Git LFS pointer, not the file itself; run `git lfs pull`")
    if head.startswith(b"\x7fELF"):
        raise FormatError(f"{path} is a shared library or a program, which Baton does not open")
    if head.removeprefix(b"\xef\xbb\xbf").lstrip().lower().startswith((b"<!doctype html", b"<html")):
        raise FormatError(f"{path} is an HTML web page; download the raw file instead")

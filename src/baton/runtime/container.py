"""The envelope of a `.baton` file: a version, a description in JSON, machine code, weights and a checksum."""

import io
import json
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, BinaryIO

import xxhash

from baton.base import files
from baton.base.dtypes import Array
from baton.base.errors import FormatError
from baton.base.version import __version__
from baton.runtime import memory

MAGIC = b"\x89BATON\r\n"
# The versions: one native call; bytecode that makes several; bytecode that also calls back ends; any of these,
# with state; any of those, with strings or maps.
GRAPH, PROGRAM, PARTITIONED, STATEFUL, CODED = 1, 2, 3, 4, 5
_PREAMBLE = struct.Struct("<8sQQQQ")  # Magic, version, and the lengths of the description, the code and the weights.
_DIGEST_BYTES = 16


@dataclass(frozen=True)
class Contents:
    version: int
    description: dict[str, Any]
    code: bytes
    weights: Array


def write(file: BinaryIO, version: int, description: dict[str, Any], code: bytes, weights: Sequence[Array]) -> None:
    """`weights` are arrays of bytes, which are stored end to end."""
    text = json.dumps({"written_by": __version__, **description}).encode()
    preamble = _PREAMBLE.pack(MAGIC, version, len(text), len(code), sum(part.nbytes for part in weights))
    digest = xxhash.xxh3_128()
    parts: list[bytes | memoryview] = [preamble, text, code, *(part.data for part in weights)]
    for part in parts:
        file.write(part)
        digest.update(part)
    file.write(digest.digest())


def read(file: BinaryIO, path: files.PathLike) -> Contents:
    """`path` is what errors call the file."""
    preamble, version, (text_bytes, code_bytes, weight_bytes) = _read_preamble(file, path)
    text, code, weights = file.read(text_bytes), file.read(code_bytes), memory.allocate(weight_bytes)
    digest = xxhash.xxh3_128(preamble + text + code)
    for start in range(0, weight_bytes, 1 << 18):  # In pieces, to hash each while it is in the cache.
        piece = weights[start : start + (1 << 18)].data
        file.readinto(piece)  # type: ignore[attr-defined]
        digest.update(piece)
    if file.read() != digest.digest():
        raise FormatError(f"{path} is damaged: its checksum does not match its contents; copy or compile it again")
    with interpreting(path):
        return Contents(version, json.loads(text), code, weights)


@contextmanager
def interpreting(path: files.PathLike) -> Iterator[None]:
    try:
        yield
    except (LookupError, TypeError, ValueError) as error:
        raise FormatError(f"{path} is damaged: its description cannot be read ({error!r})") from error


def _read_preamble(file: BinaryIO, path: files.PathLike) -> tuple[bytes, int, list[int]]:
    preamble = file.read(_PREAMBLE.size)
    files.reject_impostor(path, preamble)
    if not MAGIC.startswith(preamble[: len(MAGIC)]):
        raise FormatError(f"{path} is not a compiled Baton model, or its start is damaged; `baton compile` writes one")
    actual = file.seek(0, io.SEEK_END)
    file.seek(len(preamble))
    if len(preamble) < _PREAMBLE.size:
        raise FormatError(f"{path} is truncated: it has only {actual} bytes")
    _, version, *lengths = _PREAMBLE.unpack(preamble)
    if not GRAPH <= version <= CODED:
        raise FormatError(
            f"{path} has format version {version}, and Baton {__version__} reads up to version {CODED}: "
            "it is damaged, or needs a newer Baton"
        )
    if actual != (expected := _PREAMBLE.size + sum(lengths) + _DIGEST_BYTES):
        state = "truncated or damaged" if actual < expected else "damaged"
        raise FormatError(f"{path} is {state}: it has {actual:,} bytes, and should have {expected:,}")
    return preamble, version, lengths

"""A compiled model as data, and the `.baton` file that holds it. docs/reference.md describes the format."""

import json
import os
import struct
from dataclasses import dataclass
from typing import Any, BinaryIO

import xxhash

from baton import dims, files
from baton._version import __version__
from baton.dims import Condition, Shape, Size, Symbol
from baton.dtypes import Array
from baton.errors import FormatError
from baton.runtime import memory
from baton.target import Target

MAGIC = b"\x89BATON\r\n"
VERSION = 1
_PREAMBLE = struct.Struct("<8sQQQQ")  # Magic, version, and the lengths of the description, the code and the weights.
_DIGEST_BYTES = 16


@dataclass(frozen=True)
class TensorSpec:
    """An input or output of a model."""

    name: str
    shape: Shape
    dtype: str

    def __str__(self) -> str:
        return f"{self.dtype}{dims.format_shape(self.shape)}"


@dataclass(frozen=True)
class Step:
    """One call of a kernel."""

    layers: tuple[str, ...]  # The model's own names for the nodes that it computes.
    operators: tuple[str, ...]
    flops: Size
    faults: tuple[str, ...]


@dataclass(frozen=True)
class Requirement:
    """What a layer assumes about the symbolic sizes."""

    condition: Condition
    layer: str


@dataclass(frozen=True)
class Artifact:
    target: Target
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    symbols: tuple[Symbol, ...]
    requirements: tuple[Requirement, ...]
    steps: tuple[Step, ...]
    arena_bytes: Size
    thread_bytes: Size
    objects: tuple[bytes, ...]
    weights: Array


def write(artifact: Artifact, path: files.PathLike) -> None:
    description, code = json.dumps(_describe(artifact)).encode(), b"".join(artifact.objects)
    preamble = _PREAMBLE.pack(MAGIC, VERSION, len(description), len(code), artifact.weights.nbytes)
    digest = xxhash.xxh3_128()
    with files.writing(path) as file:
        for part in (preamble, description, code, artifact.weights.data):
            file.write(part)
            digest.update(part)
        file.write(digest.digest())


def is_artifact(path: files.PathLike) -> bool:
    with files.reading(path) as file:
        return file.read(len(MAGIC)) == MAGIC


def read(path: files.PathLike) -> Artifact:
    with files.reading(path) as file:
        preamble, (description_bytes, code_bytes, weight_bytes) = _read_preamble(file, path)
        description, code, weights = file.read(description_bytes), file.read(code_bytes), memory.allocate(weight_bytes)
        digest = xxhash.xxh3_128(preamble + description + code)
        for start in range(0, weight_bytes, 1 << 18):  # In pieces, to hash each while it is in the cache.
            piece = weights[start : start + (1 << 18)].data
            file.readinto(piece)  # type: ignore[attr-defined]
            digest.update(piece)
        if file.read() != digest.digest():
            raise FormatError(f"{path} is damaged: its checksum does not match its contents; copy or compile it again")
    try:
        return _assemble(json.loads(description), code, weights)
    except (KeyError, TypeError, ValueError) as error:
        raise FormatError(f"{path} is damaged: its description cannot be read ({error!r})") from error


def _read_preamble(file: BinaryIO, path: files.PathLike) -> tuple[bytes, list[int]]:
    preamble = file.read(_PREAMBLE.size)
    files.reject_impostor(path, preamble)
    if not MAGIC.startswith(preamble[: len(MAGIC)]):
        raise FormatError(f"{path} is not a compiled Baton model, or its start is damaged; `baton compile` writes one")
    actual = os.fstat(file.fileno()).st_size
    if len(preamble) < _PREAMBLE.size:
        raise FormatError(f"{path} is truncated: it has only {actual} bytes")
    _, version, *lengths = _PREAMBLE.unpack(preamble)
    if version != VERSION:
        raise FormatError(
            f"{path} has format version {version}, and Baton {__version__} reads version {VERSION}: "
            "it is damaged, or needs a newer Baton"
        )
    if actual != (expected := _PREAMBLE.size + sum(lengths) + _DIGEST_BYTES):
        state = "truncated or damaged" if actual < expected else "damaged"
        raise FormatError(f"{path} is {state}: it has {actual:,} bytes, and should have {expected:,}")
    return preamble, lengths


def _describe(artifact: Artifact) -> dict[str, Any]:
    def tensors(specs: tuple[TensorSpec, ...]) -> list[dict[str, Any]]:
        return [{"name": s.name, "shape": [dims.to_json(size) for size in s.shape], "dtype": s.dtype} for s in specs]

    target = artifact.target
    return {
        "written_by": __version__,
        "target": {"triple": target.triple, "cpu": target.cpu, "features": target.features},
        "inputs": tensors(artifact.inputs),
        "outputs": tensors(artifact.outputs),
        "symbols": [symbol.name for symbol in artifact.symbols],
        "requirements": [
            [dims.to_json(r.condition.left), r.condition.relation, dims.to_json(r.condition.right), r.layer]
            for r in artifact.requirements
        ],
        "steps": [
            {"layers": s.layers, "operators": s.operators, "flops": dims.to_json(s.flops), "faults": s.faults}
            for s in artifact.steps
        ],
        "arena_bytes": dims.to_json(artifact.arena_bytes),
        "thread_bytes": dims.to_json(artifact.thread_bytes),
        "object_bytes": [len(code) for code in artifact.objects],
    }


def _assemble(description: dict[str, Any], code: bytes, weights: Array) -> Artifact:
    def tensors(specs: list[dict[str, Any]]) -> tuple[TensorSpec, ...]:
        return tuple(TensorSpec(s["name"], tuple(map(dims.from_json, s["shape"])), s["dtype"]) for s in specs)

    objects, start = [], 0
    for length in description["object_bytes"]:
        objects.append(code[start : start + length])
        start += length
    target = description["target"]
    return Artifact(
        target=Target(target["triple"], target["cpu"], tuple(target["features"])),
        inputs=tensors(description["inputs"]),
        outputs=tensors(description["outputs"]),
        symbols=tuple(map(Symbol, description["symbols"])),
        requirements=tuple(
            Requirement(Condition(dims.from_json(left), relation, dims.from_json(right)), layer)
            for left, relation, right, layer in description["requirements"]
        ),
        steps=tuple(
            Step(tuple(s["layers"]), tuple(s["operators"]), dims.from_json(s["flops"]), tuple(s["faults"]))
            for s in description["steps"]
        ),
        arena_bytes=dims.from_json(description["arena_bytes"]),
        thread_bytes=dims.from_json(description["thread_bytes"]),
        objects=tuple(objects),
        weights=weights,
    )

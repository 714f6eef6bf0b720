"""Writing and reading what the compiler made, be it one graph or a program. docs/reference.md describes the format."""

from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from functools import partial
from pkgutil import resolve_name
from typing import Any, BinaryIO

import numpy as np

from baton.base import dtypes, files
from baton.base.dtypes import Array
from baton.base.precision import Precision, as_keywords, stored_precision
from baton.base.target import Target
from baton.runtime import abi, artifact, container, offloaded, origin
from baton.runtime.artifact import Artifact, describe_tensors, read_tensors
from baton.runtime.bytecode import Instruction, Program, Routine
from baton.runtime.coding import Coding
from baton.runtime.container import Contents
from baton.runtime.offloaded import Offloaded
from baton.runtime.origin import Shapes
from baton.runtime.region import Deferred
from baton.runtime.values import Layout

Compiled = Artifact | Program

# The one thing that a program may need from the compiler. It is imported when a deferred region first runs.
_DEFERRED_BUILDER = "baton.compiler.vm.regions:build_stored"


def write(compiled: Compiled, path: files.PathLike) -> None:
    with files.writing(path) as file:
        dump(compiled, file)


def dump(compiled: Compiled, file: BinaryIO) -> None:
    if isinstance(compiled, Artifact):
        version, description = container.GRAPH, artifact.describe(compiled)
        code, weights = b"".join(compiled.objects), [compiled.weights]
    else:
        version, description = container.PARTITIONED if compiled.subgraphs else container.PROGRAM, _describe(compiled)
        code, weights = b"".join(unit for region in compiled.regions for unit in _code(region)), list(_padded(compiled))
    description |= {"defaults": compiled.defaults, "frozen": dict(compiled.frozen)}
    if compiled.metadata:
        description["metadata"] = dict(compiled.metadata)
    if compiled.state:  # A release that does not know of state must refuse the file.
        version, description["state"] = container.STATEFUL, artifact.describe_state(compiled.state)
    if compiled.coding:
        version, description["coding"] = container.CODED, asdict(compiled.coding)
    description |= origin.describe(compiled.origin, len(code))
    container.write(file, version, description, code + (compiled.origin.onnx if compiled.origin else b""), weights)


def _code(region: Artifact | Deferred | Offloaded) -> tuple[bytes, ...]:
    if isinstance(region, Offloaded):
        return (region.compiled,)
    return region.objects if isinstance(region, Artifact) else ()


def read(path: files.PathLike) -> Compiled:
    with files.reading(path) as file:
        return load(file, path)


def load(file: BinaryIO, path: files.PathLike) -> Compiled:
    contents = container.read(file, path)
    with container.interpreting(path):
        description = contents.description
        compiled = (
            _read_program(contents)
            if "routines" in description
            else artifact.from_description(description, contents.code, contents.weights)
        )
        defaults, frozen = tuple(description.get("defaults", ())), dict(description.get("frozen", {}))
        source, state = origin.read(description, contents.code), artifact.read_state(description.get("state", []))
        metadata = dict(description.get("metadata", {}))
        if "coding" in description:
            compiled = replace(compiled, coding=Coding(**description["coding"]))
        return replace(compiled, origin=source, defaults=defaults, frozen=frozen, state=state, metadata=metadata)


def _padded(program: Program) -> Iterator[Array]:
    for _, array in program.arrays():
        yield array.reshape(-1).view(np.uint8)
        yield np.zeros(-array.nbytes % abi.ALIGNMENT, np.uint8)


def _describe(program: Program) -> dict[str, Any]:
    def region(each: Artifact | Deferred | Offloaded) -> dict[str, Any]:
        if isinstance(each, Offloaded):
            return offloaded.describe(each)
        if isinstance(each, Deferred):
            return {"inputs": describe_tensors(each.inputs), "source": each.source(), **as_keywords(each.precision)}
        return {**artifact.describe(each), "weight_bytes": each.weights.nbytes}

    return {
        "target": artifact.describe_target(program.target),
        **as_keywords(program.precision),
        "routines": [vars(routine) for routine in program.routines],
        "entries": program.entries,
        "constants": [{"shape": array.shape, "dtype": array.dtype.name} for array in program.constants],
        "regions": list(map(region, program.regions)),
        "is_model": program.is_model,
        "inputs": describe_tensors(program.inputs),
        "outputs": describe_tensors(program.outputs),
        "unbound": describe_tensors(program.unbound),
    }


def _read_program(contents: Contents) -> Program:
    description = contents.description
    target, precision = artifact.read_target(description["target"]), stored_precision(description)
    take_code, take_bytes = _reader(contents.code, 1), _reader(contents.weights, abi.ALIGNMENT)

    def constant(shape: list[int], dtype: str) -> Array:
        array: Array = take_bytes(int(np.prod(shape)) * dtypes.itemsize(dtype))
        return array.view(dtypes.to_numpy(dtype)).reshape(shape)

    def region(each: dict[str, Any]) -> Artifact | Deferred | Offloaded:
        if "backend" in each:
            return offloaded.from_description(each, take_code(each["compiled_bytes"]))
        if "source" in each:
            own = stored_precision(each) if "exact" in each else precision
            build = partial(_build_deferred, each["source"], target, own)
            return Deferred(read_tensors(each["inputs"]), build, lambda: each["source"], own)
        return artifact.from_description(each, take_code(sum(each["object_bytes"])), take_bytes(each["weight_bytes"]))

    return Program(
        target=target,
        precision=precision,
        routines=tuple(_routine(**each) for each in description["routines"]),
        entries=description["entries"],
        constants=tuple(constant(**each) for each in description["constants"]),
        regions=tuple(map(region, description["regions"])),
        is_model=description["is_model"],
        inputs=read_tensors(description["inputs"]),
        outputs=read_tensors(description["outputs"]),
        unbound=read_tensors(description["unbound"]),
    )


def _reader(whole: Any, alignment: int) -> Callable[[int], Any]:
    position = 0

    def take(length: int) -> Any:
        nonlocal position
        start, position = position, position + length + -length % alignment
        if position > len(whole):
            raise ValueError("it lists more than the file holds")
        return whole[start : start + length]

    return take


def _routine(name: str, params: list[str], layouts: list[Any], registers: int, code: list[list[Any]]) -> Routine:
    instructions = (Instruction(op, tuple(results), tuple(operands), *rest) for op, results, operands, *rest in code)
    return Routine(name, tuple(params), tuple(map(_layout, layouts)), registers, tuple(instructions))


def _layout(stored: Any) -> Layout:
    return tuple(map(_layout, stored)) if isinstance(stored, list) else stored


def _build_deferred(source: str, target: Target, precision: Precision, shapes: Shapes) -> Artifact:
    built: Artifact = resolve_name(_DEFERRED_BUILDER)(source, target, precision, shapes)
    return built

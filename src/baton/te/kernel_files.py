"""Kernels in files. One for the CPU is kept as its schedule, and one for a device as the bytes that it gives."""

import base64
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, SupportsBytes

from baton.base import files
from baton.base.errors import UnsupportedError
from baton.ir.te.tensor import Tensor
from baton.te import storage
from baton.te.lowering import lower
from baton.te.schedule import Schedule
from baton.te.statements import PrimFunc

_FORMAT, _VERSION = "baton.kernel", 1


def holds_kernel(path: files.PathLike) -> bool:
    with files.reading(path) as file:
        return f'"{_FORMAT}"'.encode() in file.read(64)


def write(path: files.PathLike, target: str, content: Mapping[str, Any]) -> None:
    text = json.dumps({"format": _FORMAT, "version": _VERSION, "target": target, **content})
    with files.writing(path) as file:
        file.write(text.encode())


def read(path: files.PathLike) -> dict[str, Any]:
    return files.read_json(path, _FORMAT, _VERSION, "a saved kernel")


def describe_programs(functions: Mapping[str, Any]) -> dict[str, Any]:
    if not all(isinstance(function, SupportsBytes) for function in functions.values()):
        raise UnsupportedError("the kernels of this target cannot be saved, since they have no __bytes__")
    return {"programs": {name: base64.b64encode(bytes(each)).decode() for name, each in functions.items()}}


def programs(stored: Mapping[str, Any], loader: Callable[[bytes], Any]) -> dict[str, Any]:
    return {name: loader(base64.b64decode(text)) for name, text in stored["programs"].items()}


def describer(schedule: Any, args: Sequence[Any], function: PrimFunc) -> Callable[[], dict[str, Any]]:
    """What describes `function` by the schedule as it is now: programs go on to change that for their next build."""
    try:
        stored: dict[str, Any] | Exception = _snapshot(schedule, args, function.name)
    except Exception as error:  # Most kernels are never saved, so this is no reason not to build one.
        stored = error

    def describe() -> dict[str, Any]:
        if isinstance(stored, Exception):
            raise stored
        if scheduled(stored).script() != function.script():
            raise UnsupportedError("a kernel is saved as its schedule, and this one does not follow from that alone")
        return stored

    return describe


def _snapshot(schedule: Any, args: Sequence[Any], name: str) -> dict[str, Any]:
    if not isinstance(schedule, Schedule) or not all(
        isinstance(a, Tensor) and a.op in schedule.stage_map for a in args
    ):
        raise UnsupportedError("a kernel is saved as its schedule, so it must be built from one and from its tensors")
    places = [(schedule.stages.index(schedule[arg]), arg.value_index) for arg in args]
    return {"name": name, "schedule": storage.to_json(schedule), "arguments": places}


def scheduled(stored: Mapping[str, Any]) -> PrimFunc:
    schedule, name = storage.from_json(stored["schedule"]), stored["name"]
    args = [schedule.stages[stage].origin_op.outputs[number] for stage, number in stored["arguments"]]
    return lower(schedule, args, name)[name]

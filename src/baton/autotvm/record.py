"""AutoTVM's log: a line of JSON for each measurement."""

import json
import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from baton.autotvm.measure.measure import MeasureInput, MeasureResult
from baton.autotvm.task.dispatcher import ApplyHistoryBest, flattened
from baton.autotvm.task.space import ConfigEntity
from baton.autotvm.task.task import Task
from baton.base import files
from baton.base.errors import BatonError, FormatError, warn
from baton.base.files import PathLike
from baton.compiler.tuning_records import json_lines
from baton.te.targets import Target

__all__ = [
    "ApplyHistoryBest",
    "MeasureInput",
    "MeasureResult",
    "decode",
    "encode",
    "load_from_buffer",
    "load_from_file",
    "measure_str_key",
    "pick_best",
]

Record = tuple[MeasureInput, MeasureResult]

_LOG_VERSION, _TVM_VERSION = 0.2, "0.18.0"
_FAILED = 1e9  # The cost that the format gives a failure.


def measure_str_key(inp: MeasureInput, include_config: bool = True) -> str:
    parts = inp.target, inp.task.name, inp.task.args, inp.task.kwargs, inp.config if include_config else ""
    return "".join(map(str, parts))


def encode(inp: MeasureInput, result: MeasureResult, protocol: str = "json") -> str:
    _check(protocol)
    row = {
        "input": (str(inp.target), inp.task.name, inp.task.args, inp.task.kwargs),
        "config": inp.config.to_json_dict(),
        "result": ((_FAILED,) if result.error_no else result.costs, *result[1:]),
        "version": _LOG_VERSION,
        "tvm_version": _TVM_VERSION,
    }
    return json.dumps(row, default=_plain)


def _plain(value: object) -> Any:
    if not isinstance(value, np.generic | np.ndarray):
        raise BatonError(f"a log cannot hold {value!r}; give tasks and knobs numbers, strings and tuples of them")
    return value.tolist()


def decode(row: str, protocol: str = "json") -> Record:
    _check(protocol)
    if len(rows := list(json_lines(row.encode(), "the row"))) != 1:
        raise FormatError(f"{row[:40]!r} is not one whole record")
    return _record(rows[0][1], "the row")


def _check(protocol: str) -> None:
    if protocol not in ("json", "pickle"):
        raise BatonError(f"a log has the protocol 'json', not {protocol!r}")
    if protocol == "pickle":
        warn("Baton neither writes nor reads pickles, so the protocol 'pickle' is JSON too")


def _record(row: dict[str, Any], place: str) -> Record:
    if "input" not in row:
        raise FormatError(f"{place} is a record of `baton tune`; give those to baton.compile(tuning=...)")
    try:
        if row.get("version", _LOG_VERSION) > _LOG_VERSION:
            raise FormatError(f"{place} has format version {row['version']}, and Baton reads version {_LOG_VERSION}")
        target, name, args, keywords = row["input"]
        task = Task(name, _tuples(args))
        task.kwargs, task.target = dict(keywords), Target(target)
        result = MeasureResult(*_tuples(row["result"]))
        config = ConfigEntity.from_json_dict(row["config"])
        config.cost = statistics.fmean(result.costs)
    except (LookupError, TypeError, ValueError) as error:
        raise FormatError(f"{place} is damaged: {error!r}") from error
    return MeasureInput(task.target, task, config), result


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value


def _records(content: bytes, name: str) -> Iterator[Record]:
    """A config without knobs can be applied to nothing, so it is left out, unless it is the time of a conversion."""
    for number, row in json_lines(content, name):
        inp, result = _record(row, f"line {number} of {name}")
        if inp.config._entity_map or inp.task.name == "layout_transform":
            yield inp, result


def load_from_buffer(file: Any) -> Iterator[Record]:
    content = file.read()
    return _records(content.encode() if isinstance(content, str) else content, getattr(file, "name", "the log"))


def load_from_file(filepath: PathLike) -> Iterator[Record]:
    with files.reading(filepath) as file:
        return _records(file.read(), str(filepath))


def pick_best(in_file: Any, out_file: Any) -> None:
    """Write the fastest record of each workload and target. Those that `out_file` already holds take part."""
    is_path = not hasattr(out_file, "write")
    best: dict[str, Record] = {}
    for inp, result in flattened([in_file, *([out_file] if is_path and Path(out_file).is_file() else [])]):
        key = measure_str_key(inp, include_config=False)
        if not result.error_no and (
            key not in best or statistics.fmean(result.costs) < statistics.fmean(best[key][1].costs)
        ):
            best[key] = inp, result
    text = "".join(encode(*record) + "\n" for record in best.values())
    if not is_path:
        out_file.write(text)
        return
    with files.writing(out_file) as file:
        file.write(text.encode())

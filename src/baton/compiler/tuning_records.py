"""Tuning records: one JSON object a line, so that a file can grow as results come, and files can be joined."""

from __future__ import annotations

import json
import os
import re
import statistics
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import MISSING, asdict, dataclass, fields
from pathlib import Path
from typing import Any

from baton.base import files
from baton.base import target as targets
from baton.base.errors import BatonError, FormatError, warn
from baton.base.files import PathLike
from baton.base.precision import Precision, precision_of
from baton.base.target import Target

FORMAT, VERSION = "baton.tuning", 1
WORKLOAD_KEY = "baton_workload"  # Among the keywords of an AutoTVM task, it marks one of Baton's own templates.
PRECISION_KEY = "baton_precision"  # It is there too if the task is for "fast".

_OPENINGS = (b'{"format": "baton.tuning"', b'{"input": [')
_BEFORE_OPENING = re.compile(b"(?=" + b"|".join(map(re.escape, _OPENINGS)) + b")")
_PADDING = b" \t\0\xef\xbb\xbf"  # A power cut leaves zeros, and `cat` the byte-order marks of its files.
_UTF16_MARKS = (b"\xff\xfe", b"\xfe\xff")
_ANY_TARGET = ""  # AutoTVM's logs do not name the CPU.


@dataclass(frozen=True)
class TuningRecord:
    """A "trial" of a config, the longer "retrial" of one that did well, or the "choice" that the compiler follows.

    The last choice for a workload holds; one with an empty config goes back to the default.
    """

    kind: str
    target: str
    workload: str
    config: Mapping[str, int | str]
    exact: bool = False
    threads: int = 1
    seconds: float | None = None
    default_seconds: float | None = None  # Timed in turns with the config.
    error: str | None = None
    precision: str = "float32"

    @property
    def setting(self) -> tuple[str, Precision]:
        """The compiles that it is for."""
        return self.target, precision_of(self.exact, self.precision)


class TuningRecords:
    """What `baton.tune` has measured and chosen, in order."""

    def __init__(self, records: Iterable[TuningRecord] = ()) -> None:
        self._records = tuple(records)

    def best(self, target: str = "llvm", *, exact: bool = False, precision: str = "float32") -> dict[str, TuningRecord]:
        """For each workload on which a config has beaten the default, the choice that holds."""
        return choices(self, targets.parse(target), precision_of(exact, precision))

    def save(self, path: PathLike) -> None:
        with files.writing(path) as file:
            file.writelines(map(_encode, self))

    @staticmethod
    def load(path: PathLike) -> TuningRecords:
        """Read Baton's records or a log of AutoTVM's. A line that was cut off is left out, with a warning."""
        own: list[TuningRecord] = []
        logged: list[tuple[str, TuningRecord | None]] = []
        with files.reading(path) as file:
            content = file.read()
        for number, row in json_lines(content, str(path)):
            try:
                if "input" in row:
                    logged.append(_from_autotvm(row))
                else:
                    own.append(_decode(row, path))
            except (LookupError, TypeError, ValueError) as error:
                raise FormatError(f"line {number} of {path} is damaged: {error}") from error
        if skipped := sorted({name for name, record in logged if record is None}):
            problem = f"{path} has records of templates that are not Baton's, and they are skipped"
            warn(f"{problem}: {', '.join(skipped)}")
        measured = (record for _, record in logged if record and record.seconds)
        return TuningRecords([*sorted(measured, key=lambda record: -(record.seconds or 0)), *own])

    def __iter__(self) -> Iterator[TuningRecord]:
        return iter(self._records)

    def __len__(self) -> int:
        return len(self._records)

    def __eq__(self, other: object) -> bool:
        return self._records == other._records if isinstance(other, TuningRecords) else NotImplemented

    def __repr__(self) -> str:
        return f"<TuningRecords: {len(self)} records of {len({record.workload for record in self})} workloads>"


def target_key(target: Target) -> str:
    """What decides which config is best. The list of features would not do: it grows from release to release."""
    return f"{target.arch} {target.cpu} {8 * target.vector_bytes}-bit"


def settings_for(target: str, precision: Precision) -> set[tuple[str, Precision]]:
    """Those of the records that apply. AutoTVM's logs tell "fast" from the others, but not those from each other."""
    return {(target, precision), (_ANY_TARGET, "fast" if precision == "fast" else "float32")}


def choices(records: Iterable[TuningRecord], target: Target, precision: Precision) -> dict[str, TuningRecord]:
    wanted = settings_for(target_key(target), precision)
    latest = {r.workload: r for r in records if r.kind == "choice" and r.setting in wanted}
    return {workload: record for workload, record in latest.items() if record.config}


def json_lines(content: bytes, name: str) -> list[tuple[int, dict[str, Any]]]:
    """The records of a log, each with the number of its line. Blank lines and comments are passed over."""
    if content:
        files.reject_impostor(name, content[:100])
    if content.startswith(_UTF16_MARKS):
        content = content.decode("utf-16", "replace").encode()
    rows, complaints = [], dict[str, None]()
    for number, line in enumerate(content.splitlines(), 1):
        for piece in _pieces(line):
            if isinstance(row := _parsed(piece), dict) and ("input" in row or row.get("format") == FORMAT):
                rows.append((number, row))
            elif isinstance(row, dict) and row.keys() >= {"i", "r"}:
                complaints[f"{name} has records of TVM's auto-scheduler, and they are skipped"] = None
            elif _is_cut_off(piece):
                complaints[f"a record in line {number} of {name} was cut off, and is left out"] = None
            else:
                raise FormatError(f"{name} does not hold tuning records, each on a line: line {number} is not one")
    for complaint in complaints:
        warn(complaint)
    return rows


def _pieces(line: bytes) -> list[bytes]:
    """Where a run was killed while another wrote, or files were joined, a record starts in the middle of a line."""
    if not (line := line.strip(_PADDING)) or line.startswith(b"#"):
        return []
    pieces = _BEFORE_OPENING.split(line) if _parsed(line) is None else [line]
    return [piece.strip(_PADDING) for piece in pieces if piece]


def _parsed(line: bytes) -> object:
    try:
        return json.loads(line)
    except (ValueError, RecursionError):
        return None


def _is_cut_off(piece: bytes) -> bool:
    """A whole record with something after it is not."""
    try:
        json.JSONDecoder().raw_decode(piece.decode(errors="replace"))
    except (ValueError, RecursionError):
        return any(piece.startswith(start) or start.startswith(piece) for start in _OPENINGS)
    return False


@contextmanager
def appending(path: PathLike) -> Iterator[Callable[[bytes], None]]:
    """A function that adds a line to a log, and returns once the system has it. A cut-off last line goes first."""

    @contextmanager
    def reporting() -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise BatonError(f"cannot write {path}: {error.strerror or error}") from error

    def append(line: bytes) -> None:
        with reporting():
            while line:
                line = line[file.write(line) :]

    with reporting():
        content = Path(path).read_bytes() if Path(path).is_file() else b""
        if content.startswith(_UTF16_MARKS):
            raise BatonError(f"cannot add to {path}: it is in UTF-16; save it as UTF-8")
        last = content[max(map(content.rfind, b"\r\n")) + 1 :]
        if (pieces := _pieces(last)) and _is_cut_off(pieces[-1]):
            whole = last[: last.rindex(pieces[-1])]
            os.truncate(path, len(content) - len(last) + len(whole))
            last = whole
        file = Path(path).open("ab", buffering=0)  # noqa: SIM115  Errors of the caller's are not to be reported.
    with file:
        append(b"\n" if last else b"")
        yield append


@contextmanager
def recording(path: PathLike) -> Iterator[Callable[[TuningRecord], None]]:
    with appending(path) as append:
        yield lambda record: append(_encode(record))


def _encode(record: TuningRecord) -> bytes:
    stated = {name: value for name, value in asdict(record).items() if value is not None}
    return json.dumps({"format": FORMAT, "version": VERSION, **stated}).encode() + b"\n"


def _decode(row: Mapping[str, Any], path: PathLike) -> TuningRecord:
    if (found := row.get("version")) != VERSION:
        raise FormatError(f"{path} has format version {found!r}, and this release of Baton reads version {VERSION}")
    if missing := [field.name for field in fields(TuningRecord) if field.default is MISSING and field.name not in row]:
        raise ValueError(f"it has no {missing[0]}")
    given = {field.name: row[field.name] for field in fields(TuningRecord) if field.name in row}
    return _checked(TuningRecord(**given))


def _checked(record: TuningRecord) -> TuningRecord:
    kinds = {"kind": str, "target": str, "workload": str, "config": dict, "exact": bool, "threads": int}
    for name, kind in kinds.items():
        if not isinstance(getattr(record, name), kind):
            raise ValueError(f"its {name} is {getattr(record, name)!r}")
    precision_of(record.exact, record.precision)
    if not all(isinstance(value, int | str) for value in record.config.values()):
        raise ValueError(f"its config is {record.config!r}")
    for time in (record.seconds, record.default_seconds):
        if time is not None and not (isinstance(time, int | float) and time > 0):
            raise ValueError(f"it has the time {time!r}")
    return record


def _from_autotvm(row: Mapping[str, Any]) -> tuple[str, TuningRecord | None]:
    """The name of its template, and its record if that is one of Baton's."""
    _, name, _, keywords = row["input"]
    if WORKLOAD_KEY not in keywords:
        return str(name), None
    config = {knob: value for knob, _, value in row["config"]["entity"]}
    costs, error, *_ = row["result"]
    seconds = None if error else statistics.fmean(costs)
    workload, precision = keywords[WORKLOAD_KEY], keywords.get(PRECISION_KEY, "float32")
    return name, _checked(TuningRecord("choice", _ANY_TARGET, workload, config, seconds=seconds, precision=precision))

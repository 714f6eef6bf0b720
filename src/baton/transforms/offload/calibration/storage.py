"""A calibration as JSON.

    {"format": "baton.calibration", "version": 1, "samples": 128, "ranges": {"method": "minmax", ...},
     "subgraphs": {NAME: {"inputs": [TENSOR, ...], "outputs": [TENSOR, ...]}},
     "tensors": {TENSOR: {"min": -1.5, "max": 2.0, "range": [-1.5, 2.0], "zeros": 0, "masked": 0, "non_finite": 0,
                          "bins": 4096, "bin_width": 0.001953125, "first_bin": -768, "counts": [1, 0, ...]}}}

`counts[i]` values lie from `(first_bin + i) * bin_width` up to the next edge; the `zeros` are among them. A tensor may
also have an "axis", and "channels" that each look like a tensor. "inside", if it is there, lists for a subgraph's name
what each of its operators gives, and each of those looks like a tensor too.
"""

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from baton.base import files
from baton.base.dtypes import Array
from baton.base.errors import FormatError
from baton.ops import histogram
from baton.transforms.offload.calibration.statistics import Statistics

Names = Mapping[str, tuple[Sequence[str], Sequence[str]]]
Inside = Mapping[str, Sequence[Statistics]]

_FORMAT, _VERSION = "baton.calibration", 1
_COUNTERS = {"zeros": histogram.ZEROS, "masked": histogram.MASKED, "non_finite": histogram.NON_FINITE}


def write(
    path: files.PathLike,
    tensors: Mapping[str, Statistics],
    subgraphs: Names,
    samples: int,
    inside: Inside,
    choice: Mapping[str, Any],
) -> None:
    """A tensor takes a line, so that the file can be searched."""
    boundaries = {name: {"inputs": inputs, "outputs": outputs} for name, (inputs, outputs) in subgraphs.items()}
    head = {"format": _FORMAT, "version": _VERSION, "samples": samples, "ranges": choice, "subgraphs": boundaries}
    with files.writing(path) as file:
        file.write(f'{json.dumps(head, default=np.generic.item)[:-1]}, "tensors": {{'.encode())
        for number, (name, statistics) in enumerate(tensors.items()):
            entry = json.dumps(_entry(statistics, choice), separators=(",", ":"), allow_nan=False)
            file.write(f"{',' if number else ''}\n{json.dumps(name)}: {entry}".encode())
        file.write(b"\n}")
        if lists := {name: [_entry(each, choice) for each in found] for name, found in inside.items() if found}:
            file.write(f',\n"inside": {json.dumps(lists, separators=(",", ":"), allow_nan=False)}'.encode())
        file.write(b"}\n")


def _entry(statistics: Statistics, choice: Mapping[str, Any]) -> dict[str, Any]:
    row, (counts, edges) = statistics._row, statistics.histogram()
    entry = {"min": statistics.min, "max": statistics.max, "range": statistics.range(**choice)}
    entry |= {name: int(row[field]) for name, field in _COUNTERS.items()}
    width = _bin_width(row)
    entry |= {"bins": len(row) - histogram.FIELDS, "bin_width": width, "first_bin": round(edges[0] / width)}
    entry["counts"] = counts.tolist()
    if statistics.axis is not None:
        entry |= {"axis": statistics.axis, "channels": [_entry(channel, choice) for channel in statistics.channels]}
    return entry


def _bin_width(row: Array) -> float:
    return math.ldexp(2 / (len(row) - histogram.FIELDS), int(histogram.exponents(row)))


def read(path: files.PathLike) -> tuple[dict[str, Statistics], Names, int, Inside]:
    stored = files.read_json(path, _FORMAT, _VERSION, "a calibration")
    place = "it"
    try:
        samples, tensors, subgraphs = _natural(stored["samples"]), {}, {}
        for name, entry in stored["tensors"].items():
            place = f"tensor {name!r}"
            tensors[name] = _statistics(entry)
        place = "it"
        for name, entry in stored["subgraphs"].items():
            place = f"subgraph {name!r}"
            subgraphs[name] = entry["inputs"], entry["outputs"]
            if missing := {*entry["inputs"], *entry["outputs"]} - tensors.keys():
                raise ValueError(f"there is no tensor {missing.pop()!r}")
        place = "what is inside a subgraph"
        inside = {name: list(map(_statistics, entries)) for name, entries in stored.get("inside", {}).items()}
    except KeyError as error:
        raise FormatError(f"{path} is damaged: {place} lacks {error}") from error
    except (ValueError, TypeError, AttributeError, OverflowError) as error:
        raise FormatError(f"{path} is damaged: {place} is malformed ({error})") from error
    return tensors, subgraphs, samples, inside


def _natural(value: Any) -> int:
    if type(value) is not int or value < 0:
        raise ValueError(f"{value!r} is not a count")
    return value


def _statistics(entry: Mapping[str, Any]) -> Statistics:
    if "axis" not in entry:
        return Statistics(_row(entry))
    return Statistics(_row(entry), _natural(entry["axis"]), np.stack([_row(each) for each in entry["channels"]]))


def _row(entry: Mapping[str, Any]) -> Array:
    if (bins := _natural(entry["bins"])) not in histogram.BIN_COUNTS:
        raise ValueError(f"a histogram cannot have {bins} bins")
    row: Array = histogram.blank(1, bins)[0]
    row[list(_COUNTERS.values())] = [_natural(entry[name]) for name in _COUNTERS]
    counts = list(map(_natural, entry["counts"]))
    if any(counts):
        low, high = row[[histogram.MIN, histogram.MAX]] = float(entry["min"]), float(entry["max"])
        width = _bin_width(row)
        described = entry["bin_width"], entry["first_bin"], entry["first_bin"] + len(counts) - 1
        if not (low <= high and described == (width, low // width, high // width) and counts[0] and counts[-1]):
            raise ValueError("its bins do not fit its min and max")
        row[histogram.FIELDS + bins // 2 + int(low // width) :][: len(counts)] = counts
    row[histogram.FIELDS + bins // 2] -= row[histogram.ZEROS]
    if row[histogram.FIELDS + bins // 2] < 0:
        raise ValueError("it has more zeros than their bin holds")
    return row

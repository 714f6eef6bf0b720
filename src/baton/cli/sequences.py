"""The inputs of several calls in a row, for `baton run`, and their outputs."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from baton.base import files
from baton.base.dtypes import Array
from baton.base.errors import FormatError, InputError
from baton.runtime import CompiledModel, npz
from baton.runtime.coding import as_arrays

Arrays = dict[str, Array]


def read(paths: Sequence[Path], is_stacked: bool) -> list[Arrays]:
    """A call for each file, or if `is_stacked` for each place along the first axis of its arrays."""
    every = [file for path in paths for file in (_files_in(path) if path.is_dir() else [path])]
    return [call for path in every for call in (_unstacked(path) if is_stacked else [npz.read(path)])]


def _files_in(folder: Path) -> list[Path]:
    if not (found := files.in_folder(folder, [".npz"])):
        raise FormatError(f"the folder {folder} holds no .npz files")
    return found


def _unstacked(path: Path) -> list[Arrays]:
    arrays = npz.read(path)
    if len(lengths := {array.shape[:1] for array in arrays.values()}) != 1 or min(lengths) < (1,):
        shapes = ", ".join(f"{name!r} has shape {list(array.shape)}" for name, array in arrays.items()) or "it is empty"
        raise InputError(f"in a sequence, the first axis of each array counts the calls; in {path}, {shapes}")
    return [{name: array[call, ...] for name, array in arrays.items()} for call in range(*min(lengths))]


def run(model: CompiledModel, calls: Sequence[Mapping[str, Array]]) -> list[Arrays]:
    results = []
    for number, inputs in enumerate(calls):
        try:
            results.append(as_arrays(model.run(inputs)))
        except InputError as error:
            raise InputError(f"call {number}: {error}" if len(calls) > 1 else error) from error
    return results


def joined(results: Sequence[Arrays]) -> Arrays:
    """Each output along a new first axis. One whose shape changes is apart for each call, as `name/0` and so on."""
    arrays: Arrays = {}
    for name in results[0]:
        values = [outputs[name] for outputs in results]
        if len({value.shape for value in values}) == 1:
            arrays[name] = np.stack(values)
        else:
            arrays |= {f"{name}/{number}": value for number, value in enumerate(values)}
    return arrays

"""Reading a data set, one sample at a time."""

import itertools
import math
import operator
import os
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from baton.base import dims, files
from baton.base.dtypes import Array
from baton.base.errors import BatonError, FormatError, InputError
from baton.base.progress import Progress, quiet
from baton.runtime.artifact import TensorSpec
from baton.runtime.inputs import gather, missing_inputs, solve

Samples = Iterable[Any] | files.PathLike

_STAGE = "Calibrating"
_SUFFIXES = (".npz", ".npy")


def read(samples: Samples, specs: Sequence[TensorSpec], progress: Progress) -> Iterator[tuple[str, list[Array]]]:
    """What to call each sample in a message, and its inputs as the model takes them. There is at least one."""
    if not isinstance(samples, str | os.PathLike):
        source = _from_iterable(samples, progress)
    elif Path(samples).is_dir():
        source = _from_folder(Path(samples), specs, progress)
    else:
        source = _from_file(Path(samples), specs, progress, whole=False)
    label = ""
    for label, sample in source:
        with blaming(label):
            if len(specs) == 1 and not isinstance(sample, Mapping | tuple):
                sample = {specs[0].name: sample}
            if isinstance(sample, Mapping) and all(spec.name in sample for spec in specs):
                sample = {spec.name: sample[spec.name] for spec in specs}  # Data sets come with labels.
            arrays = list(map(_batched, specs, gather(specs, sample)))
            solve(specs, [array.shape for array in arrays])
        yield label, arrays
    if not label:
        raise InputError("there are no samples to calibrate with; if they come from a generator, it may be used up")


@contextmanager
def blaming(label: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{label}: {error}") from error


def _batched(spec: TensorSpec, array: Array) -> Array:
    """A sample may be saved without its batch axis."""
    fits = array.ndim == len(spec.shape) - 1 and all(map(_fits, spec.shape, (1, *array.shape)))
    return array[None] if fits else array


def _fits(declared: dims.Size, size: int) -> bool:
    return not isinstance(declared, int) or declared == size


def _from_iterable(samples: Iterable[Any], progress: Progress) -> Iterator[tuple[str, Any]]:
    if isinstance(samples, Mapping):
        raise InputError("samples must be an iterable of input dicts, and is one dict; for one sample, pass [sample]")
    try:
        total, items = operator.length_hint(samples), iter(samples)
    except TypeError:
        raise InputError(
            f"samples must be an iterable of input dicts or a path, not {type(samples).__name__}"
        ) from None
    for number, sample in enumerate(items):
        yield f"sample {number}", sample
        progress(_STAGE, number + 1, max(total, number + 1))


def files_in(folder: Path) -> list[Path]:
    """Those that hold samples, in the order in which they are read."""
    return files.in_folder(folder, _SUFFIXES)


def _from_folder(folder: Path, specs: Sequence[TensorSpec], progress: Progress) -> Iterator[tuple[str, Any]]:
    if not (paths := files_in(folder)):
        raise InputError(f"the folder {folder} holds no .npz or .npy files")
    for number, path in enumerate(paths):
        yield from _from_file(path, specs, quiet, whole=True)
        progress(_STAGE, number + 1, len(paths))


def _from_file(path: Path, specs: Sequence[TensorSpec], progress: Progress, whole: bool) -> Iterator[tuple[str, Any]]:
    """With `whole`, arrays that the model can take as they are make one sample."""
    with files.reading(path) as file, ExitStack() as stack, _decoding(path):
        arrays = _open(path, file, specs, stack)
        with blaming(str(path)):
            count = _count(specs, [array.shape for array in arrays], whole)
        for number in range(count):
            sample = {spec.name: x.take(count, len(spec.shape)) for spec, x in zip(specs, arrays, strict=True)}
            yield f"sample {number} of {path}" if count > 1 else str(path), sample
            progress(_STAGE, number + 1, count)


@contextmanager
def _decoding(path: Path) -> Iterator[None]:
    try:
        yield
    except BatonError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as error:
        raise FormatError(f"{path} is truncated or damaged: {error}") from error


class _StoredArray:
    """An array in the .npy format, read from front to back."""

    def __init__(self, stream: IO[bytes], name: str) -> None:
        try:
            old = np.lib.format.read_magic(stream) == (1, 0)
            header = (np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0)(stream)
        except Exception as error:  # NumPy parses the header as Python, which can fail in many ways.
            raise FormatError(f"{name} is damaged: {error}") from error
        self._stream = stream
        self.shape, by_columns, self._dtype = header
        if self._dtype.hasobject:
            raise FormatError(f"{name} holds pickled Python objects; save samples of different shapes in a file each")
        if min(self.shape, default=0) < 0:
            raise FormatError(f"{name} is damaged: its shape is {list(self.shape)}")
        # In Fortran order, each sample is spread over the whole file.
        self._rest = self._read(self.shape[::-1]).T if by_columns else None

    def take(self, count: int, rank: int) -> Array:
        """The next of `count` equal parts along the first axis, without that axis if it is one too many."""
        shape = (self.shape[0] // count, *self.shape[1:]) if self.shape else ()
        if self._rest is None:
            part = self._read(shape)
        else:
            part, self._rest = np.split(self._rest, shape[:1])
        return part.reshape(shape[1:]) if len(shape) > rank and shape[0] == 1 else part

    def _read(self, shape: tuple[int, ...]) -> Array:
        data, size = bytearray(), math.prod(shape) * self._dtype.itemsize
        while len(data) < size:  # In pieces, since a damaged header may ask for any amount.
            if not (piece := self._stream.read(min(size - len(data), 1 << 24))):
                raise EOFError("an array ends early")
            data += piece
        return np.frombuffer(data, self._dtype).reshape(shape)


def _open(path: Path, file: IO[bytes], specs: Sequence[TensorSpec], stack: ExitStack) -> list[_StoredArray]:
    """An array for each input. If there is only one of each, their names need not agree."""
    files.reject_impostor(path, head := file.read(64))
    file.seek(0)
    if head.startswith(b"\x93NUMPY"):
        if len(specs) != 1:
            names = ", ".join(repr(spec.name) for spec in specs)
            raise InputError(f"{path} holds one array, and the model takes {names}; save them by name with numpy.savez")
        return [_StoredArray(file, str(path))]
    if not head.startswith(b"PK"):
        raise FormatError(f"{path} is not an .npz or .npy file")
    archive = stack.enter_context(zipfile.ZipFile(file))
    stored = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
    wanted = stored if len(stored) == len(specs) == 1 else [spec.name for spec in specs]
    if missing := list(itertools.compress(specs, (name not in stored for name in wanted))):
        raise InputError(f"{path}: {missing_inputs(missing, stored)}")
    return [_StoredArray(stack.enter_context(archive.open(f"{name}.npy")), f"{name!r} in {path}") for name in wanted]


def _count(specs: Sequence[TensorSpec], shapes: Sequence[tuple[int, ...]], whole: bool) -> int:
    """How many samples lie along the first axis, which is either one more than the model takes or its batch axis."""
    counts = {}
    for spec, shape in zip(specs, shapes, strict=True):
        if not shape or len(shape) < len(spec.shape):
            return 1
        batch = 1 if len(shape) > len(spec.shape) else spec.shape[0]
        if shape[0] == 0 and batch:
            raise InputError(f"it holds no samples: input {spec.name!r} has shape {list(shape)}")
        if isinstance(batch, int) and batch > 1 and shape[0] % batch:
            raise InputError(f"input {spec.name!r} has {shape[0]} rows, and the model takes {batch} at a time")
        counts[spec.name] = shape[0] // batch if isinstance(batch, int) and batch else shape[0]
    if len(agreed := set(counts.values())) == 1 and not whole:
        return max(agreed.pop(), 1)
    pairs = zip(specs, shapes, strict=True)
    if all(len(spec.shape) == len(shape) and _fits(spec.shape[0], shape[0]) for spec, shape in pairs):
        return 1
    if len(agreed) > 1:
        listed = ", ".join(f"{count} of {name!r}" for name, count in counts.items())
        raise InputError(f"the inputs hold different numbers of samples: {listed}")
    return agreed.pop()

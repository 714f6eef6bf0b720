"""Strings and maps, which native code knows only as numbers.

A string is its place in the model's vocabulary, and a list of maps is a matrix with a column for each key.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from baton.base.dtypes import Array
from baton.base.errors import InputError

Key = str | int


@dataclass(frozen=True)
class Coding:
    vocabulary: list[str]
    inputs: list[str]  # Those that hold strings.
    outputs: list[str]  # Likewise.
    maps: dict[str, list[Key]]  # The keys of each output that is a list of maps.

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @staticmethod
    def from_json(text: str) -> "Coding":
        return Coding(**json.loads(text))


class Coder:
    def __init__(self, coding: Coding) -> None:
        self._inputs, self._outputs = coding.inputs, coding.outputs
        self._words = np.array(coding.vocabulary, object)
        self._codes = {word: code for code, word in enumerate(coding.vocabulary)}
        self._zippers = [(name, zipper(keys)) for name, keys in coding.maps.items()]

    def encode(self, inputs: Mapping[str, Any]) -> tuple[Mapping[str, Any], Array]:
        """The inputs in numbers, and the vocabulary, to which they may have added for this call."""
        if not self._inputs or not isinstance(inputs, Mapping):
            return inputs, self._words
        encoded, codes = dict(inputs), _Codes(self._codes)
        for name in filter(encoded.__contains__, self._inputs):
            array = np.asarray(inputs[name])
            if array.size and array.dtype.kind not in "OUST":
                raise InputError(f"input {name!r} holds {array.dtype.name} values, and the model expects strings")
            words = array.ravel().tolist()
            try:
                encoded[name] = np.fromiter(map(codes.__getitem__, words), np.int64, len(words)).reshape(array.shape)
            except TypeError as error:
                raise InputError(f"input {name!r} is not an array of strings: {error}") from error
        return encoded, np.append(self._words, np.array(codes.new, object)) if codes.new else self._words

    def decode(self, outputs: dict[str, Any], words: Array) -> dict[str, Any]:
        for name in self._outputs:
            outputs[name] = words[outputs[name], ...]
        for name, zipped in self._zippers:
            outputs[name] = zipped(outputs[name])
        return outputs


class _Codes(dict[object, int]):
    """Those of one call. A string that the model does not know gets the next number."""

    def __init__(self, known: Mapping[str, int]) -> None:
        self._known, self.new = known, list[str]()

    def __missing__(self, item: object) -> int:
        if not isinstance(item, str):  # As in onnxruntime, None or NaN stands for its own spelling.
            return self[item.decode(errors="replace") if isinstance(item, bytes) else str(item)]
        self[item] = code = self._known.get(item, len(self._known) + len(self.new))
        if item not in self._known:
            self.new.append(item)
        return code


def as_arrays(outputs: Mapping[str, Any]) -> dict[str, Array]:
    """In forms that NumPy saves without pickling. A list of maps is a matrix, with its columns in the keys' order."""

    def array(value: Any) -> Array:
        if isinstance(value, list):
            return np.array([[row[key] for key in sorted(row)] for row in value], np.float32)
        plain: Array = value.astype(str) if value.dtype == object else value
        return plain

    return {name: array(value) for name, value in outputs.items()}


def zipper(keys: Sequence[Key]) -> Callable[[Array], list[dict[Key, float]]]:
    """From a matrix to a dict for each row. Its keys are sorted, as onnxruntime's are.

    A dict that is written out is made several times as fast as `dict(zip(...))`. The source holds only numbered names.
    """
    count = len(keys)
    entries = ", ".join(f"k{i}: v{i}" for i in sorted(range(count), key=keys.__getitem__))
    values = "".join(f"v{i}, " for i in range(count))
    source = f"lambda matrix: [{{{entries}}} for {values} in zip(*[iter(matrix.ravel().data)] * {count})]"
    function: Callable[[Array], list[dict[Key, float]]] = eval(source, {f"k{i}": key for i, key in enumerate(keys)})
    return function

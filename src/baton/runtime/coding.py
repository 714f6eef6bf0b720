"""Strings and maps, which native code knows only as numbers.

A string is its place in the model's vocabulary, and a list of maps is a matrix with a column for each key.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import repeat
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
        encoded, new = dict(inputs), dict[str, int]()
        for name in filter(encoded.__contains__, self._inputs):
            array = np.asarray(inputs[name])
            if array.size and array.dtype.kind not in "OUST":
                raise InputError(f"input {name!r} holds {array.dtype.name} values, and the model expects strings")
            words = array.ravel().tolist()
            try:
                codes = np.fromiter(map(self._codes.__getitem__, words), np.int64, len(words))
            except (KeyError, TypeError):
                codes = np.fromiter(map(self._code, words, repeat(new)), np.int64, len(words))
            encoded[name] = codes.reshape(array.shape)
        return encoded, np.append(self._words, np.array(list(new), object)) if new else self._words

    def decode(self, outputs: dict[str, Any], words: Array) -> dict[str, Any]:
        for name in self._outputs:
            outputs[name] = words[outputs[name], ...]
        for name, zipped in self._zippers:
            outputs[name] = zipped(outputs[name])
        return outputs

    def _code(self, item: object, new: dict[str, int]) -> int:
        """As in onnxruntime, None or NaN in a column of strings stands for its own spelling."""
        word = item.decode(errors="replace") if isinstance(item, bytes) else str(item)
        return self._codes[word] if word in self._codes else new.setdefault(word, len(self._codes) + len(new))


def zipper(keys: Sequence[Key]) -> Callable[[Array], list[dict[Key, float]]]:
    """From a matrix to a dict for each row. Its keys are sorted, as onnxruntime's are.

    A dict that is written out is made several times as fast as `dict(zip(...))`. The source holds only numbered names.
    """
    count = len(keys)
    entries = ", ".join(f"k{i}: v{i}" for i in sorted(range(count), key=keys.__getitem__))
    values = "".join(f"v{i}, " for i in range(count))
    source = f"lambda matrix: [{{{entries}}} for {values} in zip(*[iter(matrix.ravel().tolist())] * {count})]"
    function: Callable[[Array], list[dict[Key, float]]] = eval(source, {f"k{i}": key for i, key in enumerate(keys)})
    return function

"""Strings in a graph. Each is a number, which is enough to move it, to compare it and to look it up."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeGuard

import numpy as np
import onnx

from baton.base.dtypes import Array
from baton.base.errors import OpError, UnsupportedError
from baton.frontends.onnx.values import Maps, Text, Value
from baton.ir import Constant
from baton.runtime.coding import Coding

_ALL = slice(None)
# The operators that take strings as they would numbers, and which of their inputs those are.
_MOVERS = {
    **dict.fromkeys(("ArrayFeatureExtractor", "Compress", "Expand", "Flatten", "Gather", "GatherElements"), slice(1)),
    **dict.fromkeys(("GatherND", "Reshape", "Slice", "Split", "Squeeze", "Tile", "Transpose", "Unsqueeze"), slice(1)),
    "Concat": _ALL,
    "Where": slice(1, 3),
}
_READERS = {"Equal": _ALL, "Shape": _ALL, "Size": _ALL}
TAKERS = ("CategoryMapper", "Identity", "LabelEncoder", "OneHotEncoder")  # Their converters know `Text`.


class Vocabulary:
    def __init__(self) -> None:
        self._codes: dict[str, int] = {}

    def encode(self, words: Iterable[Any]) -> Array:
        texts = (word.decode() if isinstance(word, bytes) else word for word in words)
        return np.array([self._codes.setdefault(text, len(self._codes)) for text in texts], np.int64)

    def constant(self, words: Array) -> Text:
        return Text(Constant(self.encode(words.flat).reshape(words.shape)))

    def coding(self, inputs: Mapping[str, Value], outputs: Mapping[str, Value]) -> Coding | None:
        """None if there are only numbers."""
        texts = [[name for name, x in values.items() if isinstance(x, Text)] for values in (inputs, outputs)]
        maps = {name: list(x.keys) for name, x in outputs.items() if isinstance(x, Maps)}
        return Coding(list(self._codes), texts[0], texts[1], maps) if maps or any(texts) else None


def is_text(stored: object) -> TypeGuard[onnx.TensorProto]:
    return isinstance(stored, onnx.TensorProto) and stored.data_type == onnx.TensorProto.STRING


def on_codes(
    op_type: str, convert: Callable[..., Any], inputs: Sequence[Value | None], attributes: Mapping[str, Any]
) -> Sequence[Value]:
    """Convert a node that has strings among its `inputs`, with a converter that knows only numbers."""
    if op_type == "Cast" and attributes["to"] == onnx.TensorProto.STRING and inputs[0]:
        return [inputs[0]]
    if not (places := _MOVERS.get(op_type) or _READERS.get(op_type)):
        raise UnsupportedError("it takes strings, which can only be moved, compared and looked up")
    expected = range(len(inputs))[places]
    if any(isinstance(x, Text) != (number in expected) for number, x in enumerate(inputs)):
        raise OpError("it mixes strings with numbers")
    result = convert(*(x.codes if isinstance(x, Text) else x for x in inputs), **attributes)
    if op_type in _READERS:
        return [result]
    return list(map(Text, result if isinstance(result, Sequence) else [result]))

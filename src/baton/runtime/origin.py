"""The model that a program was imported from, kept for the inputs at which it is another program.

Symbolic sizes cannot say all that sizes decide. With `x.squeeze()`, a batch of 1 changes a rank, and with it the
meaning of every axis further on. The program is then compiled for the usual case, and refuses the others. For those,
the model is imported and compiled again with its shapes fixed. `defaults.py` has the origin's other use.
"""

from base64 import b64decode, b64encode
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from baton.base import dtypes
from baton.base.dtypes import Array
from baton.base.errors import BatonError, InputError
from baton.base.precision import Precision, as_keywords, stored_precision

Run = Callable[[Sequence[Array]], list[Array]]
Shapes = tuple[tuple[int, ...], ...]

_MAX_VARIANTS = 64


@dataclass(frozen=True)
class Origin:
    onnx: bytes = field(repr=False)
    params: Mapping[str, Array] = field(default_factory=dict, repr=False)
    precision: Precision = "float32"
    refits: bool = True  # Whether the program may refuse shapes that the model takes.


def describe_array(array: Array) -> list[Any]:
    return [array.dtype.name, array.shape, b64encode(array.tobytes()).decode()]


def read_array(dtype: str, shape: list[int], data: str) -> Array:
    return np.frombuffer(b64decode(data), dtypes.to_numpy(dtype)).reshape(shape)


def describe(origin: Origin | None, start: int) -> dict[str, Any]:
    """What a file's description gains. The ONNX model is the end of the file's code, from `start` on."""
    if origin is None:
        return {}
    params = {name: describe_array(array) for name, array in origin.params.items()}
    return {"origin": {"start": start, "params": params, "refits": origin.refits, **as_keywords(origin.precision)}}


def read(description: Mapping[str, Any], code: bytes) -> Origin | None:
    if not (stored := description.get("origin")):
        return None
    params = {name: read_array(*array) for name, array in stored["params"].items()}
    return Origin(code[stored["start"] :], params, stored_precision(stored), stored["refits"])


def refitting(usual: Run, build: Callable[[Shapes], Run]) -> Run:
    """`usual`, and for the shapes that it refuses, what `build` makes. The latest of those are kept."""
    variants: dict[Shapes, Run] = {}

    def run(arrays: Sequence[Array]) -> list[Array]:
        shapes = tuple(array.shape for array in arrays)
        if not (variant := variants.get(shapes)):
            try:
                return usual(arrays)
            except InputError as refusal:
                try:
                    variant = build(shapes)
                except BatonError as error:  # The model itself does not suit these shapes.
                    raise InputError(str(error)) from refusal
            if len(variants) >= _MAX_VARIANTS:
                variants.clear()
            variants[shapes] = variant
        return variant(arrays)

    return run

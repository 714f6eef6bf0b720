"""Opening a model of any format."""

from __future__ import annotations

import operator
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from baton import files
from baton.errors import FormatError, InputError
from baton.ir import IRModule
from baton.runtime import artifact

if TYPE_CHECKING:
    from onnx import ModelProto

Shapes = Mapping[str, Sequence[int]]


def load(model: files.PathLike | ModelProto, shapes: Shapes | None = None) -> IRModule:
    """Read an ONNX model, with its weights as constants.

    `shapes` gives inputs other shapes than the model declares. Sizes that neither fixes stay symbolic.
    """
    return load_for(model, shapes, None)


def load_for(model: files.PathLike | ModelProto, shapes: Shapes | None, examples: Shapes | None) -> IRModule:
    """`load`, for inputs with the shapes of `examples`. Unlike `shapes`, these must suit what the model declares."""
    import onnx  # Slow to import, and of no use to other formats.

    from baton.formats.onnx import from_onnx, read

    if isinstance(model, str | os.PathLike):
        if artifact.is_artifact(model):
            raise FormatError(f"{model} is already compiled; open it with baton.load_compiled")
        return from_onnx(read(model), checked_shapes(shapes), examples, os.fspath(model))
    if isinstance(model, onnx.ModelProto):
        return from_onnx(model, checked_shapes(shapes), examples, "the model")
    raise FormatError(f"a model is a file's path or an onnx.ModelProto, not {type(model).__name__}")


def checked_shapes(shapes: Shapes | None) -> dict[str, tuple[int, ...]]:
    try:
        result = {name: tuple(map(operator.index, shape)) for name, shape in (shapes or {}).items()}
    except (TypeError, AttributeError):
        raise InputError(f"shapes must map each input's name to a sequence of whole numbers, not {shapes!r}") from None
    for name, shape in result.items():
        if any(size < 0 for size in shape):
            raise InputError(f"the shape {list(shape)} given for {name!r} has a negative size")
    return result

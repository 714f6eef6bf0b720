"""Opening a model of any format."""

from __future__ import annotations

import operator
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from baton import files
from baton.dtypes import Array
from baton.errors import FormatError, InputError
from baton.formats import inputs, parameters, relay_files
from baton.formats.parameters import Params
from baton.ir import IRModule, infer_types
from baton.runtime import artifact

if TYPE_CHECKING:
    from onnx import ModelProto

Shapes = Mapping[str, Sequence[int]]


def load(model: files.PathLike | ModelProto, shapes: Shapes | None = None, *, params: Params | None = None) -> IRModule:
    """Read an ONNX model, Relay text or Relay JSON, with its weights as constants.

    `shapes` gives inputs other shapes than the model declares. Sizes that neither fixes stay symbolic. `params` holds
    the weights that the model takes as inputs: a dict, or the path of a .params, .safetensors or .npz file.
    """
    return load_for(model, shapes, None, params)


def load_for(
    model: files.PathLike | ModelProto, shapes: Shapes | None, examples: Shapes | None, params: Params | None = None
) -> IRModule:
    """`load`, for inputs with the shapes of `examples`. Unlike `shapes`, these must suit what the model declares."""
    shapes = checked_shapes(shapes)
    if isinstance(model, str | os.PathLike):
        if artifact.is_artifact(model):
            raise FormatError(f"{model} is already compiled; open it with baton.load_compiled")
        if parameters.is_parameter_file(model):
            raise FormatError(f"{model} holds parameters, not a model; give it beside one, as params= or --params")
        if relay_files.is_relay(model):
            module = relay_files.read(model)
            return infer_types(inputs.settle(module, shapes, _weights(params)))
    weights = _weights(params)
    if examples is not None:
        examples = {**examples, **{name: array.shape for name, array in weights.items()}}
    return with_params(_import_onnx(model, shapes, examples), weights)


def with_params(module: IRModule, params: Params | None) -> IRModule:
    """`module` with constants in place of the inputs that `params` names."""
    weights = _weights(params)
    return infer_types(inputs.settle(module, {}, weights)) if weights else module


def _weights(params: Params | None) -> dict[str, Array]:
    return {} if params is None else parameters.arrays(params)


def _import_onnx(model: files.PathLike | ModelProto, shapes: Shapes, examples: Shapes | None) -> IRModule:
    import onnx  # Slow to import, and of no use to other formats.

    from baton.formats.onnx import from_onnx, read

    if isinstance(model, str | os.PathLike):
        return from_onnx(read(model), shapes, examples, os.fspath(model))
    if isinstance(model, onnx.ModelProto):
        return from_onnx(model, shapes, examples, "the model")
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

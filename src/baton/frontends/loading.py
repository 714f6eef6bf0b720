"""Opening a model of any format."""

from __future__ import annotations

import os
import zipfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from baton.base import dims, files
from baton.base.dtypes import Array
from baton.base.errors import FormatError, InputError
from baton.frontends import inputs, parameters, relay_files
from baton.frontends.inputs import Shapes
from baton.frontends.parameters import Params
from baton.frontends.state import Pairs, declare_state
from baton.ir import IRModule, infer_types
from baton.ir.signature import defaulted_inputs, input_specs
from baton.ir.state import state_of, with_state
from baton.runtime import artifact
from baton.runtime.inputs import checked_shapes
from baton.runtime.origin import Origin

if TYPE_CHECKING:
    from onnx import ModelProto


def load(
    model: files.PathLike | ModelProto,
    shapes: Shapes | None = None,
    *,
    params: Params | None = None,
    signature: str | None = None,
    state: Pairs | None = None,
) -> IRModule:
    """Read an ONNX or TFLite model, a PyTorch .pt2 file, Relay text or Relay JSON, with its weights as constants.

    `shapes` gives inputs other shapes than the model declares. Sizes that neither fixes stay symbolic. `params` holds
    the weights that the model takes as inputs: a dict, or the path of a .params, .safetensors or .npz file.
    `signature` names the function of a TFLite model to take in place of "serving_default".
    `state` maps inputs to the outputs that feed them on the next run, or is "auto" to pair the usual names.
    """
    return declare_state(load_for(model, shapes, None, params, signature), state)


def load_for(
    model: files.PathLike | ModelProto,
    shapes: Shapes | None,
    examples: Shapes | None,
    params: Params | None = None,
    signature: str | None = None,
) -> IRModule:
    """`load`, for inputs with the shapes of `examples`. Unlike `shapes`, these must suit what the model declares."""
    shapes = _checked_or_open(shapes)
    if isinstance(model, str | os.PathLike):
        if artifact.is_artifact(model):
            raise FormatError(f"{model} is already compiled; open it with baton.load_compiled")
        if parameters.is_parameter_file(model):
            raise FormatError(f"{model} holds parameters, not a model; give it beside one, as params= or --params")
        if is_tflite(model):
            return with_params(_import_tflite(model, shapes, examples, signature), params)
    refuse_signature(signature)
    if isinstance(model, str | os.PathLike):
        if is_pt2(model):
            return with_params(_import_pt2(model, shapes, examples), params)
        if relay_files.is_relay(model):
            module = relay_files.read(model)
            return infer_types(inputs.specialize(module, shapes, _weights(params)))
    return _import_onnx(model, shapes, examples, _weights(params))


def as_module(
    model: IRModule | files.PathLike | ModelProto,
    shapes: Shapes | None,
    params: Params | None,
    signature: str | None = None,
) -> IRModule:
    """`load`, for callers that take a module too."""
    if isinstance(model, IRModule):
        refuse_signature(signature)
        return inputs.specialize(with_params(model, params), checked_shapes(shapes), {})
    return load(model, shapes, params=params, signature=signature)


def refuse_signature(signature: str | None) -> None:
    """For a model that is not a TFLite file."""
    if signature is not None:
        raise InputError(f"the signature {signature!r} is named, and only a TFLite file has signatures")


def from_torch(
    net: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None, *, dynamic_shapes: Any = None
) -> IRModule:
    """Trace a PyTorch module on example inputs, or take an `ExportedProgram`. The weights become constants.

    The inputs are named after the arguments of `forward`. Their sizes are fixed, but for those that `dynamic_shapes`
    names, as it does for `torch.export.export`. Buffers that the module changes become state. So does the cache of a
    causal language model from `transformers`, which needs no examples, and whose batch and lengths are always open.
    """
    from baton.frontends.torch import from_module  # Imports torch, which is an extra.

    return from_module(net, args, kwargs, dynamic_shapes)


def with_params(module: IRModule, params: Params | None) -> IRModule:
    """`module` with constants in place of the inputs that `params` names."""
    weights = _weights(params)
    if not weights:
        return module
    if module.origin and weights.keys() & defaulted_inputs(module["main"]):
        origin = replace(module.origin, params={**module.origin.params, **weights})
        return with_state(load_origin(origin, fixed_shapes(module)), state_of(module))
    specialized = infer_types(inputs.specialize(module, {}, weights))
    specialized.origin = module.origin and replace(module.origin, params={**module.origin.params, **weights})
    return specialized


def fixed_shapes(module: IRModule) -> dict[str, Sequence[Any]]:
    """Those of the inputs that have no open size."""
    return {spec.name: spec.shape for spec in input_specs(module["main"]) if dims.is_fixed(spec.shape)}


def load_origin(origin: Origin, shapes: Mapping[str, Sequence[Any]]) -> IRModule:
    import onnx

    return load(onnx.ModelProto.FromString(origin.onnx), shapes, params=origin.params)


def _checked_or_open(shapes: Mapping[str, Sequence[Any]] | None) -> Shapes:
    """`ANY` leaves a size open, even where the model fixes it."""
    is_open = {
        name: shape
        for name, shape in (shapes.items() if isinstance(shapes, Mapping) else ())
        if isinstance(shape, Sequence) and dims.ANY in shape
    }
    if not shapes or not is_open:
        return checked_shapes(shapes)
    filled = {name: [1 if size is dims.ANY else size for size in shape] for name, shape in is_open.items()}
    return {**checked_shapes({**shapes, **filled}), **is_open}


def _weights(params: Params | None) -> dict[str, Array]:
    return {} if params is None else parameters.arrays(params)


def is_tflite(path: files.PathLike) -> bool:
    with files.reading(path) as file:
        return file.read(8)[4:] == b"TFL3" or os.fspath(path).lower().endswith(".tflite")


def _import_tflite(path: files.PathLike, shapes: Shapes, examples: Shapes | None, signature: str | None) -> IRModule:
    from baton.frontends.tflite import from_tflite, read  # Imports tflite, which is an extra.

    return from_tflite(read(path), shapes, examples, os.fspath(path), signature)


def is_pt2(path: files.PathLike) -> bool:
    """A zip archive, by its name or by what it holds. Other archives, such as checkpoints, are not programs."""
    with files.reading(path) as file:
        if file.read(4) != b"PK\x03\x04":
            return False
        with suppress(zipfile.BadZipFile, ValueError, NotImplementedError), zipfile.ZipFile(file) as archive:
            if any(name.endswith("/archive_format") for name in archive.namelist()):
                return True
    return os.fspath(path).lower().endswith(".pt2")


def _import_pt2(path: files.PathLike, shapes: Shapes, examples: Shapes | None) -> IRModule:
    from baton.frontends.torch import from_program, read

    program, guards = read(path)
    return from_program(program, os.fspath(path), guards=guards, shapes=shapes, examples=examples)


def _import_onnx(
    model: files.PathLike | ModelProto, shapes: Shapes, examples: Shapes | None, params: Mapping[str, Array]
) -> IRModule:
    import onnx  # Slow to import, and of no use to other formats.

    from baton.frontends.onnx import from_onnx, read_apart

    if isinstance(model, str | os.PathLike):
        proto, apart = read_apart(model)
        return from_onnx(proto, shapes, examples, os.fspath(model), params=params, apart=apart)
    if isinstance(model, onnx.ModelProto):
        return from_onnx(model, shapes, examples, "the model", params=params)
    raise FormatError(f"a model is a file's path or an onnx.ModelProto, not {type(model).__name__}")

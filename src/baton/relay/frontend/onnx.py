"""ONNX models, with the arguments and results of Relay's importer."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from baton import ir
from baton.base import dtypes, files
from baton.base.errors import FormatError, InputError
from baton.ir.signature import refuse_coding
from baton.relay.backend.output_names import imported
from baton.relay.frontend._parameters import with_parameters
from baton.runtime.ndarray import NDArray

if TYPE_CHECKING:
    from onnx import ModelProto


def from_onnx(
    model: ModelProto,
    shape: Mapping[str, Sequence[Any]] | None = None,
    dtype: str | Mapping[str, str] = "float32",
    opset: int | None = None,
    freeze_params: bool = True,
    convert_config: Mapping[str, Any] | None = None,
    export_node_renamed_model_path: files.PathLike | None = None,
) -> tuple[ir.IRModule, dict[str, NDArray]]:
    """The module and its parameters.

    With `freeze_params` the weights are constants and there are no parameters. Without it they are inputs of `main`,
    except those that decide a shape or an attribute. Only a dict as `dtype` overrides the model's own element types.
    `convert_config` chooses among equivalent operators in TVM, and has no effect.
    """
    import onnx  # Slow to import.

    from baton.frontends import onnx as importer

    if not isinstance(model, onnx.ModelProto):
        raise FormatError(f"from_onnx takes an onnx.ModelProto, not {type(model).__name__}; onnx.load reads one")
    if opset is not None or not isinstance(dtype, str):
        model = _overridden(model, {} if isinstance(dtype, str) else dtype, opset)
    try:
        shapes = {name: ir.TensorType(sizes).shape for name, sizes in (shape or {}).items()}
    except AttributeError:
        raise InputError(f"shape must map each input's name to its sizes, not {shape!r}") from None
    for tensor in model.graph.initializer:  # Scripts list the shapes of all the graph's inputs, weights included.
        shapes.pop(tensor.name, None)
    weights: dict[str, ir.Constant] = {}
    module = imported(importer.from_onnx(model, shapes, None, "the model", weights))
    refuse_coding(module["main"], "give Relay's executors")
    if export_node_renamed_model_path:  # Spans have the model's own names, so no node needs another.
        with files.writing(export_node_renamed_model_path) as file:
            file.write(model.SerializeToString())
    return (module, {}) if freeze_params else with_parameters(module, weights)


def _overridden(model: ModelProto, element_types: Mapping[str, str], opset: int | None) -> ModelProto:
    import onnx

    model = copy.deepcopy(model)
    for value in model.graph.input:
        if value.name in element_types:
            wanted = dtypes.to_numpy(dtypes.name_of(element_types[value.name]))
            value.type.tensor_type.elem_type = onnx.helper.np_dtype_to_tensor_dtype(wanted)
    for entry in model.opset_import:
        if opset is not None and entry.domain in ("", "ai.onnx"):
            entry.version = opset
    return model

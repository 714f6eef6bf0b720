"""TFLite models, with the arguments and results of Relay's importer."""

from collections.abc import Mapping, Sequence
from typing import Any

from baton import ir
from baton.base import dtypes
from baton.base.errors import FormatError, InputError, UnsupportedError, warn
from baton.ops.convolution import BiasAdd
from baton.relay.backend.output_names import imported
from baton.relay.frontend._parameters import with_parameters
from baton.runtime.inputs import checked_shapes
from baton.runtime.ndarray import NDArray


def from_tflite(
    model: Any,
    shape_dict: Mapping[str, Sequence[int]] | None = None,
    dtype_dict: Mapping[str, str] | None = None,
    op_converter: None = None,
) -> tuple[ir.IRModule, dict[str, NDArray]]:
    """The module and its parameters, which are the weights and biases of its convolutions and matrix products.

    `model` is what `tflite.Model.GetRootAsModel` gives, or a file's bytes.
    """
    from baton.frontends import tflite as importer  # Imports tflite, which is an extra.

    if op_converter is not None:
        raise UnsupportedError("op_converter extends the inner classes of TVM's importer, which Baton does not have")
    content = getattr(getattr(model, "_tab", None), "Bytes", model)
    if not isinstance(content, bytes | bytearray | memoryview):
        raise FormatError(
            f"from_tflite takes a tflite.Model or bytes, not {type(model).__name__}; baton.load takes a path"
        )
    parsed = importer.parse(bytes(content), "the model")
    declared = {tensor.name: tensor.dtype for tensor in parsed.graphs[parsed.entry(None, "the model")].inputs}
    shapes = checked_shapes(shape_dict)
    if unknown := shapes.keys() - declared.keys():
        warn(f"the model has no input named {min(unknown)!r}, so its shape is ignored")
    for name, dtype in (dtype_dict or {}).items():
        if name in declared and dtypes.name_of(dtype) != declared[name]:
            raise InputError(f"input {name!r} is given the type {dtype}, and the model declares {declared[name]}")
    module = importer.from_tflite(parsed, {name: shapes[name] for name in shapes.keys() - unknown}, None, "the model")
    weights = dict.fromkeys(filter(None, map(_weight, ir.post_order(module["main"].body, enter_functions=False))))
    imported(module, keeps_names=True)
    return with_parameters(module, {f"_param_{number}": weight for number, weight in enumerate(weights, 1)})


def _weight(node: ir.Expr) -> ir.Constant | None:
    match node:
        case ir.Call(attrs=attrs, op=ir.Op() as op, args=[_, ir.Constant() as weight, *_]):
            return weight if op.fusion == ir.Fusion.OUT_ELEMWISE_FUSABLE or isinstance(attrs, BiasAdd) else None
    return None

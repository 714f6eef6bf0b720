"""A function as its caller sees it: named input and output tensors."""

from baton.base.errors import UnsupportedError
from baton.ir.functional import Function
from baton.ir.types import TensorType, TupleType, Type
from baton.runtime.artifact import TensorSpec
from baton.runtime.coding import Coding

OUTPUT_NAMES = "output_tensor_names"  # The function attribute that holds a model's own names for its outputs.
DEFAULTS = "defaulted_inputs"  # The one that names the inputs whose default values became constants.
METADATA = "metadata"  # The one that has an ONNX model's `metadata_props`: each key, and after it its value.
CODING = "coding"  # The one that says, in JSON, which inputs and outputs stand for strings or maps.


def input_specs(function: Function) -> tuple[TensorSpec, ...]:
    names = [param.name_hint for param in function.params]
    for param in function.params:
        if not isinstance(param.checked_type, TensorType):
            raise UnsupportedError(f"input {param.name_hint!r} has type {param.checked_type}, and must be a tensor")
    if len(set(names)) < len(names):
        raise UnsupportedError(f"two inputs are both named {max(names, key=names.count)!r}")
    return tuple(TensorSpec(p.name_hint, p.tensor_type.shape, p.tensor_type.dtype) for p in function.params)


def defaulted_inputs(function: Function) -> tuple[str, ...]:
    inputs = {param.name_hint for param in function.params}
    return tuple(name for name in function.attrs.get(DEFAULTS, ()) if name not in inputs)


def metadata_of(function: Function) -> dict[str, str]:
    texts = function.attrs.get(METADATA, ())
    return dict(zip(texts[::2], texts[1::2], strict=True))


def coding_of(function: Function) -> Coding | None:
    return Coding.from_json(function.attrs[CODING]) if CODING in function.attrs else None


def refuse_coding(function: Function, action: str) -> None:
    if coding := coding_of(function):
        name = (*coding.inputs, *coding.outputs, *coding.maps)[0]
        raise UnsupportedError(f"cannot {action} a model that takes or gives strings or maps, as this does in {name!r}")


def output_specs(function: Function) -> tuple[TensorSpec, ...]:
    """Nested tuples are flattened."""
    types = _leaves(function.body.checked_type)
    names = function.attrs.get(OUTPUT_NAMES) or [f"out{i}" for i in range(len(types))]
    return tuple(TensorSpec(name, type_.shape, type_.dtype) for name, type_ in zip(names, types, strict=True))


def output_names(function: Function) -> list[str]:
    return [spec.name for spec in output_specs(function)]


def _leaves(type_: Type) -> list[TensorType]:
    if isinstance(type_, TupleType):
        return [leaf for field in type_.fields for leaf in _leaves(field)]
    if not isinstance(type_, TensorType):
        raise UnsupportedError(f"a result has type {type_}, and must be a tensor or a tuple of tensors")
    return [type_]

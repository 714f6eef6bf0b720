"""Baton as an ONNX backend: `onnx.backend.base.Backend`, whose methods are also functions of this module."""

import os
import threading
from collections.abc import Container, Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

from baton import ir
from baton.base import dtypes, files
from baton.base.dtypes import Array
from baton.base.errors import BatonError, FormatError, InputError, OpenSizeError, UnsupportedError
from baton.export.entry import compile
from baton.frontends.onnx import read
from baton.frontends.onnx.graph import Imported, ModelImport
from baton.frontends.onnx.reader import element_type, to_array, to_strings
from baton.frontends.onnx.values import Absent, Listed, Value, form, leaves, to_python
from baton.runtime import CompiledModel
from baton.runtime.inputs import as_array

__all__ = ["Backend", "BackendRep", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]

_MOST_VARIANTS = 64  # Compiled models that one `BackendRep` keeps.


class _NeedsInputsError(Exception):
    """The model cannot be compiled before it is given its inputs."""


def _key(array: Array) -> Hashable:
    return array.shape, array.dtype, array.tobytes()


@dataclass(frozen=True)
class _Feeds:
    """The inputs of one run."""

    arrays: dict[str, Array]  # With the tensors of each sequence, under names of their own.
    containers: dict[str, Value]  # The inputs that are not declared as tensors, made of variables.

    @property
    def layout(self) -> Hashable:
        return tuple((name, form(value)) for name, value in self.containers.items())


@dataclass(frozen=True)
class _Variant:
    """The model as it is compiled for certain inputs."""

    layout: Hashable
    shapes: dict[str, tuple[int, ...]]
    operands: dict[str, Hashable]
    outputs: dict[str, Value]
    compiled: CompiledModel | None  # None if the outputs hold no tensor.

    def suits(self, feeds: _Feeds) -> bool:
        return (
            self.layout == feeds.layout
            and all(feeds.arrays[name].shape == shape for name, shape in self.shapes.items())
            and all(_key(feeds.arrays[name]) == key for name, key in self.operands.items())
        )


def _without_inputs(source: ModelImport) -> Imported | None:
    """The one import that serves all inputs, if there is one."""

    def lookup(name: str) -> Array:
        raise _NeedsInputsError

    if all(value.type.tensor_type.HasField("shape") for value in source.plan.inputs):
        with suppress(_NeedsInputsError, OpenSizeError):
            imported = source.convert({}, None, lookup=lookup)
            return None if imported.presumed else imported
    return None


class BackendRep(base.BackendRep):
    """A prepared model.

    It is compiled when it runs, and again for other inputs, if these decide more than sizes: a rank, an axis or the
    length of a sequence.
    """

    def __init__(self, model: onnx.ModelProto, options: Mapping[str, Any], replaced: Container[str] = ()) -> None:
        self._source, self._options = ModelImport(model, "the model", replaced), options
        self._replacing = lru_cache(_MOST_VARIANTS)(partial(BackendRep, model, options))
        self._results: Any = base.namedtupledict("Outputs", self._source.plan.outputs)
        self._lock = threading.Lock()
        imported = _without_inputs(self._source)
        self._variants = [_Variant((), {}, {}, imported.outputs, self._compiled(imported))] if imported else []

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """`inputs` is a list in the model's order, or a dict. The outputs can be indexed by position or by name.

        A sequence is a list of arrays, and an empty optional is None. In a dict, a value may replace the initializer
        of an input.
        """
        if isinstance(inputs, Mapping) and (names := frozenset(self._source.defaults).intersection(inputs)):
            return self._replacing(names).run(inputs)
        feeds = self._feeds(inputs)
        with self._lock:
            if not (variant := next((each for each in self._variants if each.suits(feeds)), None)):
                variant = self._variant(feeds)
                self._variants = [variant, *self._variants[: _MOST_VARIANTS - 1]]
        arrays = iter(variant.compiled.run(feeds.arrays).values() if variant.compiled else ())
        outputs = {name: to_python(value, arrays) for name, value in variant.outputs.items()}
        results: tuple[Any, ...] = self._results(*(outputs[name] for name in self._source.plan.outputs))
        return results

    def _feeds(self, inputs: Any) -> _Feeds:
        declared = {value.name: value.type for value in self._source.plan.inputs}
        if not isinstance(inputs, Mapping):
            listed = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(listed) != len(declared):
                raise InputError(f"{len(listed)} inputs are given, and the model takes {list(declared)}")
            inputs = dict(zip(declared, listed, strict=True))
        if extra := [name for name in inputs if name not in declared]:
            raise InputError(f"{extra[0]!r} is given, and the inputs are {', '.join(map(repr, declared)) or 'none'}")
        feeds = _Feeds({}, {})
        for name, type_ in declared.items():
            if name not in inputs and not type_.HasField("optional_type"):
                raise InputError(f"missing input {name!r}; given: {', '.join(map(repr, inputs)) or 'none'}")
            if type_.HasField("tensor_type"):
                is_text = type_.tensor_type.elem_type == onnx.TensorProto.STRING
                feeds.arrays[name] = _array(name, inputs[name], is_text)
            else:
                feeds.containers[name] = _container(name, type_, inputs.get(name), feeds.arrays, declared)
        return feeds

    def _variant(self, feeds: _Feeds) -> _Variant:
        operands: dict[str, Hashable] = {}

        def lookup(name: str) -> Array:
            operands[name] = _key(feeds.arrays[name])
            return feeds.arrays[name]

        shapes = {name: array.shape for name, array in feeds.arrays.items()}
        imported = self._source.convert({}, shapes, feeds.containers, lookup)
        return _Variant(feeds.layout, shapes, operands, imported.outputs, self._compiled(imported))

    def _compiled(self, imported: Imported) -> CompiledModel | None:
        return compile(imported.module, **self._options) if list(leaves(imported.outputs.values())) else None


def _array(name: str, value: Any, is_text: bool = False) -> Array:
    if is_text and isinstance(value, onnx.TensorProto):
        return to_strings(value)
    return to_array(value) if isinstance(value, onnx.TensorProto) else as_array(name, value)


def _container(name: str, type_: onnx.TypeProto, value: Any, arrays: dict[str, Array], taken: Container[str]) -> Value:
    """An input as the importer sees it. Its tensors are added to `arrays`, under names that are not `taken`."""

    def variable(label: str, item: Any, element: onnx.TypeProto) -> ir.Var:
        while label in arrays or (label != name and label in taken):
            label += "'"
        arrays[label] = _array(label, item)
        return ir.var(label, shape=arrays[label].shape, dtype=element_type(element.tensor_type.elem_type))

    if type_.HasField("optional_type"):
        return Absent() if value is None else _container(name, type_.optional_type.elem_type, value, arrays, taken)
    if type_.HasField("tensor_type"):
        return variable(name, value, type_)
    if not (element := type_.sequence_type.elem_type).HasField("tensor_type"):
        raise UnsupportedError(f"input {name!r} is not a tensor, a sequence of tensors or an optional")
    if not isinstance(value, list | tuple):
        raise InputError(f"input {name!r} is a sequence, and must be a list of arrays, not {type(value).__name__}")
    items = tuple(variable(f"{name}[{number}]", item, element) for number, item in enumerate(value))
    return Listed(items, element_type(element.tensor_type.elem_type))


class Backend(base.Backend):
    """The keywords `target`, `threads`, `exact` and `precision` are those of `baton.compile`."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        """Whether Baton takes the model, as far as can be told without its inputs."""
        try:
            _without_inputs(ModelImport(model, "the model"))
        except BatonError:
            return False
        return cls.supports_device(device)

    @classmethod
    def prepare(cls, model: onnx.ModelProto | files.PathLike, device: str = "CPU", **kwargs: Any) -> BackendRep:
        if not cls.supports_device(device):
            raise UnsupportedError(f"the device {device!r} is not supported; use 'CPU'")
        if isinstance(model, str | os.PathLike):
            model = read(model)
        if not isinstance(model, onnx.ModelProto):
            raise FormatError(f"a model is a file's path or an onnx.ModelProto, not {type(model).__name__}")
        # ONNX's test runner passes keywords of its own.
        known = ("target", "threads", "exact", "precision")
        return BackendRep(model, {name: kwargs[name] for name in known if name in kwargs})

    @classmethod
    def run_node(
        cls, node: onnx.NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **kwargs: Any
    ) -> tuple[Any, ...]:
        """`inputs` is a dict, or a list with a value for each input that is not omitted. See also `opset_version`."""
        names = list(filter(None, node.input))
        if not isinstance(inputs, Mapping):
            if len(inputs) != len(names):
                raise InputError(f"{len(inputs)} inputs are given, and the node takes {names}")
            inputs = dict(zip(names, inputs, strict=True))
        declared = [helper.make_value_info(name, _type_of(name, value)) for name, value in inputs.items()]
        outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
        versions = {"": onnx.defs.onnx_opset_version(), node.domain: 1} if node.domain else {}
        versions[node.domain] = kwargs.get("opset_version", versions.get(node.domain, onnx.defs.onnx_opset_version()))
        opsets = [helper.make_opsetid(*pair) for pair in versions.items()]
        model = helper.make_model(helper.make_graph([node], node.op_type, declared, outputs), opset_imports=opsets)
        return cls.prepare(model, device, **kwargs).run(inputs)


def _type_of(name: str, value: Any) -> onnx.TypeProto:
    if value is None:
        return helper.make_optional_type_proto(onnx.TypeProto())
    if isinstance(value, list) and all(isinstance(item, np.ndarray) for item in value):
        return helper.make_sequence_type_proto(_type_of(name, value[0] if value else np.float32(0)))
    array = _array(name, value)
    if array.dtype.name not in dtypes.ALL:
        raise UnsupportedError(f"input {name!r} holds {array.dtype.name} values, which are not supported")
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device

"""Baton as an ONNX backend: `onnx.backend.base.Backend`, whose methods are also functions of this module."""

import os
import threading
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

from baton import compiler, files
from baton.dtypes import Array
from baton.errors import BatonError, FormatError, InputError, UnsupportedError
from baton.formats.onnx import from_onnx, read
from baton.runtime import CompiledModel

__all__ = ["Backend", "BackendRep", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]

_MOST_VARIANTS = 64  # Compiled models that one `BackendRep` keeps.


class _NeedsInputs(Exception):  # noqa: N818
    """The model cannot be compiled before it is given its inputs."""


@dataclass(frozen=True)
class _Variant:
    """The model, compiled for these values of its shape operands."""

    operands: dict[str, Hashable]
    compiled: CompiledModel


def _key(array: Array) -> Hashable:
    return array.shape, array.dtype, array.tobytes()


class BackendRep(base.BackendRep):
    """A prepared model. If an input decides a rank or an axis, it is compiled for each value that `run` is given."""

    def __init__(self, model: onnx.ModelProto, options: Mapping[str, Any]) -> None:
        self._model, self._options = model, options
        weights = {tensor.name for tensor in model.graph.initializer}
        self._inputs = [value.name for value in model.graph.input if value.name not in weights]
        self._outputs = [value.name for value in model.graph.output]
        self._results = base.namedtupledict("Outputs", self._outputs)
        self._variants: list[_Variant] = []
        self._lock = threading.Lock()
        with suppress(_NeedsInputs):
            self._variants.append(self._compile(None))

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """`inputs` is a list in the model's order, or a dict. The outputs can be indexed by position or by name."""
        feeds = self._named(inputs)
        results = self._variant(feeds).compiled.run(feeds)
        return self._results(*(results[name] for name in self._outputs))  # type: ignore[call-overload,no-any-return]

    def _named(self, inputs: Any) -> dict[str, Array]:
        if not isinstance(inputs, Mapping):
            listed = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(listed) != len(self._inputs):
                raise InputError(f"{len(listed)} inputs are given, and the model takes {self._inputs}")
            inputs = dict(zip(self._inputs, listed, strict=True))
        if missing := [name for name in self._inputs if name not in inputs]:
            raise InputError(f"missing input {missing[0]!r}; given: {', '.join(map(repr, inputs)) or 'none'}")
        return {name: np.asarray(value) for name, value in inputs.items()}

    def _variant(self, feeds: dict[str, Array]) -> _Variant:
        with self._lock:
            for variant in self._variants:
                if all(_key(feeds[name]) == key for name, key in variant.operands.items()):
                    return variant
            self._variants = [self._compile(feeds), *self._variants[: _MOST_VARIANTS - 1]]
            return self._variants[0]

    def _compile(self, feeds: dict[str, Array] | None) -> _Variant:
        operands: dict[str, Hashable] = {}

        def lookup(name: str) -> Array:
            if feeds is None:
                raise _NeedsInputs
            operands[name] = _key(feeds[name])
            return feeds[name]

        module = from_onnx(self._model, {}, None, "the model", lookup=lookup)
        return _Variant(operands, compiler.compile(module, **self._options))


class Backend(base.Backend):
    """The keywords `target`, `threads` and `exact` are those of `baton.compile`."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        """Whether Baton takes the model, as far as can be told without its inputs."""

        def lookup(name: str) -> Array:
            raise _NeedsInputs

        try:
            with suppress(_NeedsInputs):
                from_onnx(model, {}, None, "the model", lookup=lookup)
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
        return BackendRep(model, {name: kwargs[name] for name in ("target", "threads", "exact") if name in kwargs})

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
        declared = [helper.make_value_info(name, _type_of(value)) for name, value in inputs.items()]
        outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
        versions = {"": onnx.defs.onnx_opset_version(), node.domain: 1} if node.domain else {}
        versions[node.domain] = kwargs.get("opset_version", versions.get(node.domain, onnx.defs.onnx_opset_version()))
        opsets = [helper.make_opsetid(*pair) for pair in versions.items()]
        model = helper.make_model(helper.make_graph([node], node.op_type, declared, outputs), opset_imports=opsets)
        return cls.prepare(model, device, **kwargs).run(inputs)


def _type_of(value: Array | Sequence[Array]) -> onnx.TypeProto:
    array = np.asarray(value)
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device

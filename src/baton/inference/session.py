"""`baton.InferenceSession`."""

import copy
import os
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from baton.base import dtypes, files
from baton.base.errors import ArgumentError, BatonError, FormatError
from baton.base.precision import precision_of
from baton.export.model_cache import OnnxSource
from baton.inference.errors import MissingInputError, error, translated
from baton.inference.options import SessionOptions, overridden, threads_of
from baton.inference.values import IOBinding, Value, redirect_bindings, tensor_type, unwrapped
from baton.inference.variants import Variants
from baton.runtime import CompiledModel
from baton.runtime.interface import Declared, DeclaredShape

_PROVIDER = "CPUExecutionProvider"
_HARMLESS = (_PROVIDER, "AzureExecutionProvider")  # What onnxruntime's own package for CPUs calls available.

Providers = Sequence[str | tuple[str, dict[Any, Any]]]


@dataclass(frozen=True)
class NodeArg:
    name: str
    type: str
    _shape: DeclaredShape

    @property
    def shape(self) -> DeclaredShape:
        """A new list each time, since programs fill in the open sizes."""
        return list(self._shape)

    def __repr__(self) -> str:
        return f"NodeArg(name={self.name!r}, type={self.type!r}, shape={self._shape})"


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


class InferenceSession:
    """An ONNX model, compiled for this machine, with the arguments and methods of onnxruntime's class.

    Of `sess_options`, the threads and the free-dimension overrides are obeyed. `precision` and `exact` are those of
    `baton.compile`. Any number of threads may call `run` at once.
    """

    def __init__(
        self,
        path_or_bytes: files.PathLike | bytes,
        sess_options: Any = None,
        providers: Providers | None = None,
        provider_options: Sequence[dict[Any, Any]] | None = None,
        *,
        precision: str = "float32",
        exact: bool = False,
        **kwargs: Any,
    ) -> None:
        if not isinstance(path_or_bytes, str | os.PathLike | bytes):
            raise ArgumentError(f"a model is a path or bytes, not {type(path_or_bytes).__name__}")
        self.set_providers(providers, provider_options)
        redirect_bindings(InferenceSession)
        # Libraries read these private attributes of onnxruntime's class, and the properties below.
        self._providers, self._provider_options = self.get_providers(), self.get_provider_options()
        self._model_bytes = path_or_bytes if isinstance(path_or_bytes, bytes) else None
        self._model_path = None if isinstance(path_or_bytes, bytes) else os.fspath(path_or_bytes)
        self._sess_options = SessionOptions() if sess_options is None else sess_options
        asked, source = precision_of(exact, precision), _opened(path_or_bytes)
        self._interface = interface = source.interface
        fixed = overridden(self._sess_options, interface)
        try:
            self._variants = Variants(source, fixed, asked, threads_of(self._sess_options))
        except BatonError as failure:
            raise translated(failure) from failure
        self._inputs = {value.name: value for value in (*interface.inputs, *interface.defaults)}
        self._dtypes = [
            (x.name, dtypes.to_numpy(x.dtype) if x.dtype in dtypes.ALL else np.dtype(object)) for x in interface.inputs
        ]
        self._names = [value.name for value in interface.outputs]
        if optimized := getattr(self._sess_options, "optimized_model_filepath", ""):
            _save(source, optimized)

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: Any = None
    ) -> list[Any]:
        """The outputs of these names, or all of them. A sequence is a list, and a map is a dict."""
        if run_options is not None:
            _check_not_terminated(run_options)
        if len(input_feed) != len(self._dtypes):
            input_feed = self._checked(input_feed)
        else:
            for name, dtype in self._dtypes:
                if type(array := input_feed.get(name)) is not np.ndarray or array.dtype != dtype:
                    input_feed = self._checked(input_feed)
                    break
        try:
            outputs = self._variants.run(input_feed)
        except BatonError as failure:
            raise translated(failure) from failure
        try:
            return list(map(outputs.__getitem__, output_names or self._names))
        except KeyError as unknown:
            raise self._no_output(unknown.args[0]) from None

    def run_with_ort_values(
        self, output_names: Sequence[str] | None, input_dict_ort_values: Mapping[str, Any], run_options: Any = None
    ) -> list[Value]:
        return list(map(Value, self.run(output_names, input_dict_ort_values, run_options)))

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: Any = None,
    ) -> None:
        """Run on another thread, which then calls `callback(outputs, user_data, message)`. Success has no message."""
        feed = self._checked(input_feed)

        def work() -> None:
            try:
                outputs, message = self.run(output_names, feed, run_options), ""
            except BatonError as failure:
                outputs, message = [], str(failure)
            callback(outputs, user_data, message)

        threading.Thread(target=work).start()

    def io_binding(self) -> IOBinding:
        return IOBinding()

    def run_with_iobinding(self, iobinding: IOBinding, run_options: Any = None) -> None:
        _check_not_terminated(run_options)
        if unknown := [name for name in iobinding.outputs if name not in self._names]:
            raise self._no_output(unknown[0])
        if not iobinding.outputs:
            raise error("InvalidArgument", "no output is bound")
        feed = self._checked(iobinding.inputs)
        out = {name: unwrapped(place) for name, place in iobinding.outputs.items() if place is not None}
        try:
            outputs = self._variants.run(feed, out)
        except BatonError as failure:
            raise translated(failure) from failure
        iobinding.results = [outputs[name] for name in iobinding.outputs]

    def get_inputs(self) -> list[NodeArg]:
        shapes = self._variants.shapes
        return [NodeArg(x.name, x.type, list(shapes.get(x.name, x.shape) or ())) for x in self._interface.inputs]

    def get_outputs(self) -> list[NodeArg]:
        return list(self._outputs)

    @cached_property
    def _outputs(self) -> list[NodeArg]:
        """What the model declares, and what compiling it has found out besides."""
        usual = self._variants.usual
        found = {info.name: info for info in usual.outputs} if isinstance(usual, CompiledModel) else {}
        named = {size for shape in self._variants.shapes.values() for size in shape or ()}
        outputs = []
        for value in self._interface.outputs:
            type_, shape = value.type, list(value.shape or ())
            if (info := found.get(value.name)) and (value.dtype or not type_):
                type_, shape = type_ or tensor_type(info.dtype), _merged(value.shape, info.shape, named)
            outputs.append(NodeArg(value.name, type_, shape))
        return outputs

    def get_overridable_initializers(self) -> list[NodeArg]:
        return [NodeArg(x.name, x.type, list(x.shape or ())) for x in self._interface.defaults]

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata(**copy.deepcopy(self._interface.metadata))

    def get_session_options(self) -> Any:
        return self._sess_options

    def get_providers(self) -> list[str]:
        return [_PROVIDER]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {_PROVIDER: {}}

    def set_providers(
        self, providers: Providers | None = None, provider_options: Sequence[dict[Any, Any]] | None = None
    ) -> None:
        """Baton runs on the CPU, and warns of any other provider."""
        if providers is not None and provider_options is not None and len(providers) != len(provider_options):
            raise ValueError("providers and provider_options must have the same length")
        for provider in [providers] if isinstance(providers, str) else providers or ():
            if (name := provider if isinstance(provider, str) else provider[0]) not in _HARMLESS:
                warnings.warn(f"the provider {name!r} is not available: Baton runs on the CPU", stacklevel=2)

    def disable_fallback(self) -> None:
        """There is no other provider to fall back on."""

    enable_fallback = disable_fallback

    def end_profiling(self) -> str:
        """The name of the profile, and there is none. `baton bench` times the layers."""
        return ""

    def __getstate__(self) -> dict[str, Any]:
        """onnxruntime's options cannot be pickled."""
        return vars(self) | {"_sess_options": SessionOptions(threads_of(self._sess_options) or 0)}

    _inputs_meta = property(get_inputs)
    _outputs_meta = property(get_outputs)
    _model_meta = property(get_modelmeta)

    def _no_output(self, name: str) -> BatonError:
        return error("InvalidArgument", f"Invalid output name: {name}; the outputs are {', '.join(self._names)}")

    def _checked(self, feed: Mapping[str, Any]) -> dict[str, Any]:
        """As onnxruntime does, convert lists, but no array of another type."""
        given = {name: unwrapped(value) for name, value in feed.items() if value is not None}
        required = (value.name for value in self._interface.inputs if not value.type.startswith("optional"))
        if missing := [name for name in required if name not in given]:
            raise MissingInputError(f"Required inputs ({missing}) are missing from input feed ({list(given)}).")
        for name, value in given.items():
            if name not in self._inputs:
                raise error("InvalidArgument", f"Invalid input name: {name}; the inputs are {', '.join(self._inputs)}")
            _check_type(self._inputs[name], value)
        return given


def _opened(model: files.PathLike | bytes) -> OnnxSource:
    try:
        return OnnxSource(model)
    except FormatError as failure:
        is_missing = isinstance(failure.__cause__, FileNotFoundError)
        raise error("NoSuchFile" if is_missing else "InvalidProtobuf", str(failure)) from failure


def _save(source: OnnxSource, path: str) -> None:
    """A program that asks for the optimized model opens it next. The model as it is serves, and the cache has it."""
    content = source.read().SerializeToString() if source.interface.side_files else source.model
    with files.writing(path) as file:
        file.write(content if isinstance(content, bytes) else content.read_bytes())


def _check_type(declared: Declared, value: Any) -> None:
    if isinstance(value, np.ndarray) and declared.dtype in dtypes.ALL and value.dtype.name != declared.dtype:
        raise error(
            "InvalidArgument",
            f"Unexpected input data type for {declared.name}. "
            f"Actual: ({tensor_type(value.dtype.name)}) , expected: ({declared.type})",
        )


def _check_not_terminated(run_options: Any) -> None:
    if getattr(run_options, "terminate", False):
        raise error("Fail", "the run options have `terminate` set")


def _merged(declared: DeclaredShape | None, found: Sequence[int | str | None], named: set[Any]) -> DeclaredShape:
    """`named` are the sizes in the inputs' shapes."""
    if declared is None or (not declared and found):
        declared = [None] * len(found)
    if len(declared) != len(found):
        return list(declared)
    return [
        b if isinstance(b, int) else a if a is not None else b if b in named else None
        for a, b in zip(declared, found, strict=True)
    ]

"""A session's options: onnxruntime's, or these for a program that lacks it."""

import threading
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

from baton.base.errors import BatonError
from baton.inference.errors import error
from baton.runtime.interface import DeclaredShape, Interface

_borrowing = threading.Lock()


@dataclass
class SessionOptions:
    """What Baton obeys of onnxruntime's class. Other attributes may be set, and have no effect."""

    intra_op_num_threads: int = 0  # For every core.
    inter_op_num_threads: int = 0
    optimized_model_filepath: str = ""
    _sizes: dict[str, int] = field(default_factory=dict, init=False)
    _entries: dict[str, str] = field(default_factory=dict, init=False)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self._sizes[name] = size

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        if key not in self._entries:
            raise BatonError(f"the options have no entry {key!r}")
        return self._entries[key]


def overridden(options: Any, interface: Interface) -> dict[str, DeclaredShape]:
    """The shapes of the inputs that the free-dimension overrides of `options` change."""
    inputs = {value.name: value.shape for value in interface.inputs if value.dtype and value.shape}
    if all(isinstance(size, int) for shape in inputs.values() for size in shape):
        return {}
    if isinstance(options, SessionOptions):
        sizes: dict[Any, int] = options._sizes
        shapes = {name: [sizes.get(size, size) for size in shape] for name, shape in inputs.items()}
    elif any(base.__module__.startswith("onnxruntime.") for base in type(options).__mro__):
        shapes = _asked_of_onnxruntime(options, interface)
    else:
        return {}
    return {name: shapes[name] for name in inputs if shapes[name] != inputs[name]}


def _asked_of_onnxruntime(options: Any, interface: Interface) -> dict[str, DeclaredShape]:
    """Its options do not tell their overrides, so it is given the model's outline, and asked for the shapes."""
    original = import_module("onnxruntime.capi.onnxruntime_inference_collection").InferenceSession
    quiet = {"optimized_model_filepath": "", "enable_profiling": False}
    with _borrowing:
        before = {name: getattr(options, name) for name in quiet}
        try:
            for name, value in quiet.items():
                setattr(options, name, value)
            outline = original(bytes.fromhex(interface.outline), options, enable_fallback=0)
        except Exception as failure:
            raise error("InvalidArgument", f"the session options do not suit the model: {failure}") from failure
        finally:
            for name, value in before.items():
                setattr(options, name, value)
    return {interface.inputs[int(value.name)].name: value.shape for value in outline.get_inputs()[1:]}


def threads_of(options: Any) -> int | None:
    count = getattr(options, "intra_op_num_threads", 0)
    return count if count > 0 else None

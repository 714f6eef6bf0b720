"""Tensors as onnxruntime's `OrtValue` shows them, and its `IOBinding`."""

import ctypes
import math
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from baton.base import dtypes
from baton.base.dtypes import Array
from baton.inference.errors import error


def tensor_type(dtype: str) -> str:
    return f"tensor({ {'float32': 'float', 'float64': 'double', 'object': 'string'}.get(dtype, dtype) })"


class Value:
    def __init__(self, array: Array) -> None:
        self._array = array

    def numpy(self) -> Array:
        return self._array

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def data_type(self) -> str:
        return tensor_type(self._array.dtype.name)

    def data_ptr(self) -> int:
        return self._array.ctypes.data

    def device_name(self) -> str:
        return "cpu"

    def is_tensor(self) -> bool:
        return isinstance(self._array, np.ndarray)

    def has_value(self) -> bool:
        return self._array is not None


def unwrapped(value: Any) -> Any:
    """The array of a `Value` or of an `OrtValue`, in the same memory. Anything else is left as it is."""
    return value.numpy() if hasattr(value, "device_name") else value


class IOBinding:
    """Inputs and outputs that stay in their places from run to run."""

    def __init__(self) -> None:
        self.inputs: dict[str, Any] = {}
        self.outputs: dict[str, Any] = {}  # None for one that gets a new array from each run.
        self.results: list[Any] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        self.inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: Any) -> None:
        self.inputs[name] = ortvalue

    def bind_input(
        self, name: str, device_type: str, device_id: int, element_type: Any, shape: Sequence[int], buffer_ptr: int
    ) -> None:
        _check_device(name, device_type)
        self.inputs[name] = _array_at(name, buffer_ptr, shape, element_type)

    def bind_ortvalue_output(self, name: str, ortvalue: Any) -> None:
        self.outputs[name] = ortvalue

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        _check_device(name, device_type)
        if buffer_ptr is None:
            self.outputs[name] = None
        elif element_type is None or shape is None:
            raise ValueError(f"the buffer for {name!r} needs its element_type and its shape")
        else:
            self.outputs[name] = _array_at(name, buffer_ptr, shape, element_type)

    def get_outputs(self) -> list[Value]:
        return list(map(Value, self.results))

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [result.copy() for result in self.results]

    def clear_binding_inputs(self) -> None:
        self.inputs = {}

    def clear_binding_outputs(self) -> None:
        self.outputs, self.results = {}, []

    def synchronize_inputs(self) -> None:
        """A CPU has nothing to wait for."""

    synchronize_outputs = synchronize_inputs


def redirect_bindings(session_class: type) -> None:
    """Have `onnxruntime.IOBinding(session)` give ours for a session of this class. optimum makes one for each model.

    Theirs needs their native session, and does not tell what is bound to it. For their sessions nothing changes.
    """

    def new(cls: type, session: Any = None, *_: Any, **__: Any) -> Any:
        return IOBinding() if isinstance(session, session_class) else object.__new__(cls)

    if theirs := getattr(sys.modules.get("onnxruntime"), "IOBinding", None):
        theirs.__new__ = staticmethod(new)


def _check_device(name: str, device: str) -> None:
    if device != "cpu":
        raise error("InvalidArgument", f"{name!r} is bound to the device {device!r}, and Baton runs on 'cpu'")


def _array_at(name: str, address: int, shape: Sequence[int], element_type: Any) -> Array:
    """The `element_type` is NumPy's, or ONNX's number for it."""
    if isinstance(element_type, int):
        from baton.frontends.onnx import reader

        element_type = reader.element_type(element_type)
    dtype = dtypes.to_numpy(dtypes.name_of(element_type))
    if not (size := math.prod(shape) * dtype.itemsize):
        return np.empty(shape, dtype)
    if not address:
        raise error("InvalidArgument", f"the buffer for {name!r} is a null pointer")
    return np.frombuffer(memoryview((ctypes.c_char * size).from_address(address)), dtype).reshape(shape)

"""`tvm.runtime`."""

from collections.abc import Mapping
from typing import Any

from baton.base import dtypes as _dtypes
from baton.base.dims import immediate
from baton.compat._api.runtime.container import ShapeTuple, String
from baton.compat._api.runtime.module import BenchmarkResult, Module, load_module, num_threads
from baton.compat._api.runtime.ndarray import Device, NDArray, cpu, cuda, device
from baton.ir import Node as Object
from baton.ir.te.variables import const
from baton.relay.param_dict import load_param_dict, load_param_dict_from_file, save_param_dict, save_param_dict_to_file


class DataType(str):
    """An element type's name, which also tells its width."""

    lanes = 1

    @property
    def bits(self) -> int:
        return 1 if self == "bool" else 8 * self.itemsize()

    def itemsize(self) -> int:
        return _dtypes.itemsize(_dtypes.name_of(str(self)))


def convert(value: Any, span: object = None) -> Any:
    """`value` as a node would hold it."""
    if isinstance(value, list | tuple):
        return tuple(map(convert, value))
    if isinstance(value, Mapping):
        return {key: convert(item) for key, item in value.items()}
    return immediate(value) if type(value) is int else value


def enabled(target: str) -> bool:
    return target.split()[0] in ("cpu", "llvm")

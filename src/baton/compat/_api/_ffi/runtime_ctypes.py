"""`tvm._ffi.runtime_ctypes`."""

from baton.compat._api.runtime import DataType, Device

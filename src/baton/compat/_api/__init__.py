"""`tvm`. The modules here mirror TVM's paths and hold wrappers and older spellings, with no algorithm of their own."""

from baton.base.errors import BatonError as TVMError
from baton.compat._api import _shadows, ir
from baton.compat._api._registry import get_global_func, register_func
from baton.compat._api.ir import container, instrument, transform
from baton.compat._api.runtime import DataType, Object
from baton.compat._api.runtime import ndarray as nd
from baton.compat._api.runtime.ndarray import cl, context, cpu, cuda, device, gpu, metal, opencl, rocm, vulkan
from baton.ir import IRModule
from baton.te.building import build
from baton.te.lowering import lower

__version__ = "0.18.0"  # The release whose behaviour this follows.

_shadows.allow()

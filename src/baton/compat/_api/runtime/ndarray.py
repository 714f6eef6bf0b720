"""`tvm.nd`."""

from functools import partial
from typing import Any

from baton.base.errors import UnsupportedError
from baton.runtime import ndarray as _ours
from baton.runtime.ndarray import CPU, Device, NDArray, cpu, from_dlpack

_DEVICE_TYPES = {"cuda": 2, "nvptx": 2, "opencl": 4, "vulkan": 7, "metal": 8, "rocm": 10, "ext_dev": 12}
_DEVICE_TYPES |= {"vpi": 9, "webgpu": 15, "hexagon": 16, "aocl": 32, "sdaccel": 33}
_DEVICE_TYPES |= dict.fromkeys(("cpu", "llvm", "c", "stackvm"), CPU)


def device(dev_type: int | str, dev_id: int = 0) -> Device:
    """Programs may name any device, and ask whether it exists. Only the CPU does."""
    if isinstance(dev_type, int):
        return Device(dev_type, dev_id)
    kind = str(dev_type).partition(" ")[0]
    if kind not in _DEVICE_TYPES:
        raise UnsupportedError(f"there is no kind of device named {kind!r}; Baton runs on 'cpu'")
    return Device(_DEVICE_TYPES[kind], dev_id)


def array(
    arr: Any, device: Device | None = None, mem_scope: str | None = None, *, ctx: Device | None = None
) -> NDArray:
    """`ctx` is an older `device`, here and in `empty`."""
    return _ours.array(arr, device or ctx)


def empty(
    shape: Any,
    dtype: Any = "float32",
    device: Device | None = None,
    mem_scope: str | None = None,
    *,
    ctx: Device | None = None,
) -> NDArray:
    return _ours.empty(shape, dtype, device or ctx)


cuda, metal, opencl, rocm, vulkan = (partial(device, kind) for kind in ("cuda", "metal", "opencl", "rocm", "vulkan"))
context, gpu, cl = device, cuda, opencl

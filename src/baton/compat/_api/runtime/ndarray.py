"""`tvm.nd`."""

from baton.errors import UnsupportedError
from baton.runtime.ndarray import CPU, Device, NDArray, array, cpu, empty, from_dlpack

_DEVICE_TYPES = {"cuda": 2, "nvptx": 2, "opencl": 4, "vulkan": 7, "metal": 8, "rocm": 10, "ext_dev": 12}
_DEVICE_TYPES |= dict.fromkeys(("cpu", "llvm", "c", "stackvm"), CPU)


def device(dev_type: int | str, dev_id: int = 0) -> Device:
    """Programs may name any device, and ask whether it exists. Only the CPU does."""
    if isinstance(dev_type, int):
        return Device(dev_type, dev_id)
    kind = str(dev_type).partition(" ")[0]
    if kind not in _DEVICE_TYPES:
        raise UnsupportedError(f"there is no kind of device named {kind!r}; Baton runs on 'cpu'")
    return Device(_DEVICE_TYPES[kind], dev_id)


def cuda(dev_id: int = 0) -> Device:
    return device("cuda", dev_id)


context, gpu = device, cuda

"""`tvm.contrib.dlpack`."""

from collections.abc import Callable
from typing import Any

from baton.runtime.ndarray import from_dlpack


def convert_func(tvm_func: Callable[..., Any], tensor_type: type, to_dlpack_func: object = None) -> Callable[..., Any]:
    """A kernel that takes another library's tensors, and shares their memory."""
    return lambda *args: tvm_func(*(from_dlpack(arg) if isinstance(arg, tensor_type) else arg for arg in args))


def to_pytorch_func(tvm_func: Callable[..., Any]) -> Callable[..., Any]:
    import torch

    return convert_func(tvm_func, torch.Tensor)

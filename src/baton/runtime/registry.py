"""Python functions by global name, for partitioned graphs and kernels to call."""

from collections.abc import Callable
from typing import Any

global_functions: dict[str, Callable[..., Any]] = {}  # `tvm.register_func` fills it.

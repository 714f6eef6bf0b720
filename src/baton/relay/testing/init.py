"""Random parameters for a network. A parameter's name says what it is."""

import math
from typing import Any

import numpy as np

from baton import ir
from baton.base import dtypes
from baton.base.dtypes import Array
from baton.base.errors import BatonError
from baton.runtime import ndarray

__all__ = ["Constant", "Initializer", "Workload", "Xavier", "create_workload"]

Workload = tuple[ir.IRModule, dict[str, ndarray.NDArray]]

_NEUTRAL = {"bias": 0, "gamma": 1, "beta": 0, "mean": 0, "var": 1}


class Initializer:
    """Fills an array in place. A subclass defines `_init_weight`, and may define `_init_bias`, `_init_gamma`, ..."""

    def __call__(self, desc: str, arr: Array) -> None:
        kind = next((kind for kind in ("weight", *_NEUTRAL) if desc.endswith(kind)), "default")
        if method := getattr(self, f"_init_{kind}", None):
            method(desc, arr)
        else:
            arr[...] = _NEUTRAL[kind]

    def _init_weight(self, name: str, arr: Array) -> None:
        raise NotImplementedError

    def _init_default(self, name: str, arr: Array) -> None:
        raise BatonError(f"cannot tell what {name!r} is: its name should end in weight, {', '.join(_NEUTRAL)}")


class Xavier(Initializer):
    """Weights laid out [outputs, inputs, ...], scaled so that a layer keeps the variance of what passes through it."""

    def __init__(self, rnd_type: str = "uniform", factor_type: str = "avg", magnitude: float = 3) -> None:
        if rnd_type not in ("uniform", "gaussian") or factor_type not in ("avg", "in", "out"):
            raise BatonError("rnd_type must be uniform or gaussian, and factor_type avg, in or out")
        self.rnd_type, self.factor_type, self.magnitude = rnd_type, factor_type, float(magnitude)

    def _init_weight(self, name: str, arr: Array) -> None:
        if arr.ndim < 2:
            raise BatonError(f"the weight {name!r} has shape {list(arr.shape)}, and needs at least 2 axes")
        outputs, inputs, *window = arr.shape
        channels = {"in": inputs, "out": outputs, "avg": (inputs + outputs) / 2}[self.factor_type]
        scale = math.sqrt(self.magnitude / (math.prod(window) * (1 if "depthwise" in name else channels)))
        uniform = self.rnd_type == "uniform"
        arr[...] = np.random.uniform(-scale, scale, arr.shape) if uniform else np.random.normal(0, scale, arr.shape)


class Constant(Initializer):
    """Equal weights that add up to 1."""

    def _init_weight(self, name: str, arr: Array) -> None:
        arr[...] = 1 / arr.size


def create_workload(net: ir.Expr, initializer: Any = None, seed: int = 0) -> Workload:
    """`net` as a typed module, and a value for each of its parameters but `data`. Seeds NumPy's global generator."""
    module = ir.infer_types(ir.IRModule.from_expr(net))
    initializer = initializer or Xavier()
    np.random.seed(seed)
    params = {}
    for var in module["main"].params:
        if var.name_hint != "data":
            value = np.zeros(var.tensor_type.concrete_shape, dtypes.to_numpy(var.tensor_type.dtype))
            initializer(var.name_hint, value)
            params[var.name_hint] = ndarray.array(value)
    return module, params

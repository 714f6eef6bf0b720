"""What a user can choose."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from numbers import Integral, Real

from baton.base import dtypes
from baton.base.errors import ArgumentError

_CHOICES = {
    "dtype_input": ("int8", "uint8", "int16", "int32"),
    "dtype_weight": ("int8", "int16", "int32"),
    "dtype_activation": ("int16", "int32", "int64"),
    "calibrate_mode": ("global_scale", "kl_divergence", "percentile"),
    "weight_scale": ("power2", "max"),
    "rounding": ("UPWARD", "TONEAREST"),
    "partition_conversions": ("disabled", "enabled", "fully_integral"),
}


_EXAMPLES = {"skip_conv_layers": [0], "debug_enabled_ops": ["nn.conv2d"]}


class Kind(IntEnum):
    """The part that a tensor plays. An activation is a layer's sum, before it is narrowed to be an input."""

    IDENTITY = 0
    INPUT = 1
    WEIGHT = 2
    ACTIVATION = 3


@dataclass(frozen=True)
class Settings:
    nbit_input: int = 8
    nbit_weight: int = 8
    nbit_activation: int = 32
    dtype_input: str = "int8"
    dtype_weight: str = "int8"
    dtype_activation: str = "int32"
    calibrate_mode: str = "global_scale"
    global_scale: float = 8.0
    weight_scale: str = "power2"
    skip_dense_layer: bool = True
    skip_conv_layers: Sequence[int] | None = (0,)
    do_simulation: bool = False
    round_for_shift: bool = True
    debug_enabled_ops: Sequence[str] | None = None
    rounding: str = "UPWARD"
    calibrate_chunk_by: int = -1  # Changes nothing: calibration streams, and keeps no tensor.
    partition_conversions: str = "disabled"
    store_lowbit_output: bool = True

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            if (value := getattr(self, name)) not in choices:
                raise ArgumentError(f"{name} is {value!r}; pass one of {', '.join(choices)}")
        for kind in Kind.INPUT, Kind.WEIGHT, Kind.ACTIVATION:
            bits, dtype = self.get_nbit_by_kind(kind), self.get_dtype_by_kind(kind)
            most = 8 * dtypes.itemsize(dtype)
            if not isinstance(bits, Integral) or not 2 <= bits <= most:
                raise ArgumentError(f"nbit_{kind.name.lower()} is {bits!r}, and must be from 2 to {most} for {dtype}")
        if not isinstance(self.global_scale, Real) or not 0 < self.global_scale < math.inf:
            raise ArgumentError(f"global_scale is {self.global_scale!r}, and must be a positive number")
        for name, kind_of_item in ("skip_conv_layers", Integral), ("debug_enabled_ops", str):
            if (items := getattr(self, name)) is None:
                continue
            if (
                isinstance(items, str)
                or not hasattr(items, "__len__")
                or not all(isinstance(x, kind_of_item) for x in items)
            ):
                raise ArgumentError(f"{name} is {items!r}, and must be a list such as {_EXAMPLES[name]}, or None")
            object.__setattr__(self, name, list(items))

    def get_nbit_by_kind(self, kind: int) -> int:
        bits: int = getattr(self, f"nbit_{Kind(kind).name.lower()}")
        return bits

    def get_dtype_by_kind(self, kind: int) -> str:
        return str(getattr(self, f"dtype_{Kind(kind).name.lower()}"))

    def levels(self, kind: Kind) -> tuple[int, int]:
        """The least and the greatest integer. A range covers one step more than the greatest."""
        bits = self.get_nbit_by_kind(kind)
        if self.get_dtype_by_kind(kind) in dtypes.UNSIGNED:
            return 0, 2**bits - 1
        return 1 - 2 ** (bits - 1), 2 ** (bits - 1) - 1

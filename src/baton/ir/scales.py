"""What the integers of a quantized model's inputs and outputs stand for. Two attributes of `main` list it."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from baton.base import dtypes
from baton.base.dtypes import Array
from baton.base.errors import ArgumentError, FormatError
from baton.ir.functional import Function
from baton.ir.module import IRModule

SCALES = ("input_scales", "output_scales")  # Their entries are `[name, scale, zero point]`.
INTEGER_ONLY = "integer_only"  # The attribute that marks what the quantizer made with no floats.


class TensorScale(NamedTuple):
    """The integer `q` stands for `scale * (q - zero_point)`."""

    scale: float
    zero_point: int

    def quantize(self, values: ArrayLike, dtype: str = "int8") -> Array:
        steps = np.rint(np.asarray(values, np.float32) / np.float32(self.scale)) + self.zero_point
        return np.asarray(np.fmin(np.fmax(steps, dtypes.lowest(dtype)), dtypes.highest(dtype)), dtype)

    def dequantize(self, steps: ArrayLike) -> Array:
        return np.asarray((np.asarray(steps, np.float32) - self.zero_point) * np.float32(self.scale))


class Scales(NamedTuple):
    """By name. A tensor that is missing holds its own values."""

    inputs: Mapping[str, TensorScale]
    outputs: Mapping[str, TensorScale]

    def quantize(self, inputs: Mapping[str, ArrayLike]) -> dict[str, Array]:
        """Float inputs as the int8 that the model takes."""
        known = self.inputs
        return {name: known[name].quantize(x) if name in known else np.asarray(x) for name, x in inputs.items()}

    def dequantize(self, outputs: Mapping[str, Array]) -> dict[str, Array]:
        """The model's outputs as floats."""
        return {name: self.outputs[name].dequantize(x) if name in self.outputs else x for name, x in outputs.items()}


def read_scale(entry: object) -> tuple[str, TensorScale]:
    match entry:
        case [str(name), float(scale) | int(scale), int(zero_point)] if 0 < scale <= dtypes.highest("float32"):
            return name, TensorScale(float(np.float32(scale)), zero_point)
    raise FormatError(f"the scale of a tensor must be given as [name, scale, zero point], not {entry!r}")


def scales_of(main: Function) -> Scales:
    return Scales(*(dict(map(read_scale, main.attrs.get(key, ()))) for key in SCALES))


def tensor_scales(module: IRModule) -> Scales:
    """Of the quantized inputs and outputs of a model that is integer-only, or came from a TFLite file."""
    if not isinstance(module, IRModule):
        raise ArgumentError(f"tensor_scales takes an IRModule, not {type(module).__name__}")
    return scales_of(module["main"])


def with_scales(main: Function, scales: Scales) -> Function:
    for key, table in zip(SCALES, scales, strict=True):
        if table:
            main = main.with_attr(key, tuple((name, *scale) for name, scale in table.items()))
    return main

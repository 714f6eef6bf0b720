"""What quantizing a model gave, and what it cost."""

from dataclasses import dataclass

from baton.ir import IRModule
from baton.transforms.quantization.observing import Sample


@dataclass(frozen=True, kw_only=True)
class LayerOutcome:
    """A convolution, a matrix product or an embedding table."""

    name: str
    operator: str
    is_int8: bool  # With `weights`, whether they are quantized, to whichever width.
    is_int16: bool = False  # On a device that has it, in place of int8. Such a layer `is_int8` too.
    error: float | None  # Of the model's outputs, with this layer alone in int8. None if it was not tried.
    reason: str  # Why it stayed float.
    multiply_adds: float  # For an average sample.


@dataclass(frozen=True, kw_only=True)
class Outcome:
    original: IRModule
    module: IRModule
    layers: tuple[LayerOutcome, ...]
    bits: int | None  # If the weights alone are quantized.
    error: float | None  # None if it was not measured.
    scores: tuple[float, float] | None  # By the user's metric: of the float model, and of this one.
    tolerance: float
    samples: int  # That the error was measured on.
    example: Sample | None
    threads: int

"""ONNX in. Importing the converters' modules registers them."""

from baton.formats.onnx import (
    attention,
    elementwise,
    indexing,
    layers,
    microsoft,
    quantization,
    recurrent,
    reductions,
    resizing,
    sampling,
    selection,
    signals,
    tensors,
    warping,
    windows,
)
from baton.formats.onnx.graph import from_onnx
from baton.formats.onnx.reader import read

__all__ = [
    "attention",
    "elementwise",
    "from_onnx",
    "indexing",
    "layers",
    "microsoft",
    "quantization",
    "read",
    "recurrent",
    "reductions",
    "resizing",
    "sampling",
    "selection",
    "signals",
    "tensors",
    "warping",
    "windows",
]

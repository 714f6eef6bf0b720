"""ONNX in. Importing the converters' modules registers them."""

from baton.frontends.onnx import (
    attention,
    elementwise,
    flow,
    indexing,
    layers,
    microsoft,
    ml,
    quantization,
    recurrent,
    reductions,
    resizing,
    sampling,
    selection,
    sequences,
    signals,
    tensors,
    warping,
    windows,
)
from baton.frontends.onnx.graph import from_onnx
from baton.frontends.onnx.reader import read, read_apart

__all__ = [
    "attention",
    "elementwise",
    "flow",
    "from_onnx",
    "indexing",
    "layers",
    "microsoft",
    "ml",
    "quantization",
    "read",
    "read_apart",
    "recurrent",
    "reductions",
    "resizing",
    "sampling",
    "selection",
    "sequences",
    "signals",
    "tensors",
    "warping",
    "windows",
]

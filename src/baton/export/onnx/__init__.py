"""ONNX out. Importing the converters' modules registers them."""

from baton.export.onnx import blocks, elementwise, layers, quantized, recurrent, tensors
from baton.export.onnx.model import objection, save_onnx, to_onnx

__all__ = ["blocks", "elementwise", "layers", "objection", "quantized", "recurrent", "save_onnx", "tensors", "to_onnx"]

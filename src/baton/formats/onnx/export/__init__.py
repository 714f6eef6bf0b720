"""ONNX out. Importing the converters' modules registers them."""

from baton.formats.onnx.export import elementwise, layers, tensors
from baton.formats.onnx.export.model import objection, to_onnx

__all__ = ["elementwise", "layers", "objection", "tensors", "to_onnx"]

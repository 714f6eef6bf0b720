"""ONNX in. Importing the converters' modules registers them."""

from baton.formats.onnx import elementwise, layers, reductions, tensors
from baton.formats.onnx.graph import from_onnx
from baton.formats.onnx.reader import read

__all__ = ["elementwise", "from_onnx", "layers", "read", "reductions", "tensors"]

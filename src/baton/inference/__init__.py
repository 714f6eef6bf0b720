"""onnxruntime's `InferenceSession`, on compiled code. It needs no onnxruntime."""

from baton.inference.options import SessionOptions
from baton.inference.session import InferenceSession

__all__ = ["InferenceSession", "SessionOptions"]

"""The fused operators that onnxruntime's optimizers write, in the domain com.microsoft."""

from baton.frontends.onnx.microsoft import attention, fused, normalization, quantized

__all__ = ["attention", "fused", "normalization", "quantized"]

"""The fused operators that onnxruntime's optimizers write, in the domain com.microsoft."""

from baton.frontends.onnx.microsoft import attention, fused, normalization, quantized, quantized_blocks

__all__ = ["attention", "fused", "normalization", "quantized", "quantized_blocks"]

"""The scheme behind `relay.quantize`: one step size for each tensor, no zero points, and shifts between layers."""

from baton.quantization.symmetric.conversions import NotIntegralError, partition_conversions
from baton.quantization.symmetric.layers import quantize_layers
from baton.quantization.symmetric.settings import Kind, Settings

__all__ = ["Kind", "NotIntegralError", "Settings", "partition_conversions", "quantize_layers"]

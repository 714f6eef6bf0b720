"""The scheme behind `relay.quantize`: one step size for each tensor, no zero points, and shifts between layers."""

from baton.relay.quantize.symmetric.conversions import NotIntegralError, partition_conversions
from baton.relay.quantize.symmetric.layers import quantize_layers
from baton.relay.quantize.symmetric.settings import Kind, Settings

__all__ = ["Kind", "NotIntegralError", "Settings", "partition_conversions", "quantize_layers"]

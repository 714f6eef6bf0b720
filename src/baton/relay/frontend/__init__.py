"""Other tools' models as Relay modules."""

from baton.relay.frontend.onnx import from_onnx

__all__ = ["from_onnx"]

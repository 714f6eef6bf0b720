"""Other tools' models as Relay modules."""

from baton.relay.frontend.onnx import from_onnx
from baton.relay.frontend.pytorch import from_pytorch

__all__ = ["from_onnx", "from_pytorch"]

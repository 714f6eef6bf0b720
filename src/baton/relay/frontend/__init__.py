"""Other tools' models as Relay modules."""

from baton.relay.frontend.onnx import from_onnx
from baton.relay.frontend.pytorch import from_pytorch
from baton.relay.frontend.tflite import from_tflite

__all__ = ["from_onnx", "from_pytorch", "from_tflite"]

"""TensorFlow Lite files. Importing the converters' modules registers them."""

from baton.errors import UnsupportedError

try:
    import tflite  # noqa: F401
except ImportError as error:
    raise UnsupportedError(
        f"TFLite models need the tflite package: pip install 'baton-compiler[tflite]' ({error})"
    ) from error

from baton.formats.tflite import (  # noqa: F401
    activations,
    arithmetic,
    control,
    conversions,
    detection,
    images,
    layers,
    recurrent,
    reductions,
    tensors,
)
from baton.formats.tflite.graph import from_tflite
from baton.formats.tflite.reader import parse, read

__all__ = ["from_tflite", "parse", "read"]

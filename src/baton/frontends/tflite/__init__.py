"""TensorFlow Lite files. Importing the converters' modules registers them."""

from baton.base.errors import UnsupportedError

try:
    import tflite  # noqa: F401
except ImportError as error:
    raise UnsupportedError(
        f"TFLite models need the tflite package: pip install 'baton-compiler[tflite]' ({error})"
    ) from error

from baton.frontends.tflite import (  # noqa: F401  Importing a family registers its converters.
    activations,
    arithmetic,
    control,
    conversions,
    detection,
    images,
    layers,
    recurrent,
    reductions,
    svdf,
    tensors,
)
from baton.frontends.tflite.graph import from_tflite
from baton.frontends.tflite.reader import parse, read

__all__ = ["from_tflite", "parse", "read"]

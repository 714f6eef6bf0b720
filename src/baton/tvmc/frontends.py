"""The first step."""

from collections.abc import Mapping, Sequence

from baton import frontends as formats
from baton.base.errors import UnsupportedError
from baton.base.files import PathLike
from baton.te.ignored import warn_ignored
from baton.tvmc.model import TVMCModel


def get_frontend_names() -> list[str]:
    return ["onnx", "pytorch", "relay", "tflite"]


def load_model(
    path: PathLike,
    model_format: str | None = None,
    shape_dict: Mapping[str, Sequence[int]] | None = None,
    *,
    freeze_params: bool = True,
) -> TVMCModel:
    """Read any file that `baton.load` does. Its content tells its format, and its weights always become constants."""
    if model_format not in (None, *get_frontend_names()):
        raise UnsupportedError(
            f"Baton does not read {model_format!r} models; it reads {', '.join(get_frontend_names())}"
        )
    warn_ignored("the weights always become constants", freeze_params=not freeze_params)
    return TVMCModel(formats.load(path, shape_dict))

"""The first step."""

from collections.abc import Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar

from baton import frontends as formats
from baton.base import files
from baton.base.errors import ArgumentError, FormatError, UnsupportedError
from baton.base.files import PathLike
from baton.frontends import relay_files
from baton.ir import IRModule
from baton.relay import Any as AnySize
from baton.relay.backend.output_names import imported
from baton.relay.frontend import from_pytorch
from baton.te.ignored import warn_ignored
from baton.tvmc.model import TVMCModel

Shapes = Mapping[str, Sequence[Any]]
Loaded = tuple[IRModule, dict[str, Any]]


class Frontend:
    _suffixes: ClassVar[str]

    @classmethod
    def name(cls) -> str:
        return cls.__name__.removesuffix("Frontend").lower()

    @classmethod
    def suffixes(cls) -> list[str]:
        return cls._suffixes.split()

    def load(self, path: PathLike, shape_dict: Shapes | None = None, **kwargs: Any) -> Loaded:
        """What `baton.load` reads, so the content tells the format. A size of -1 is left open."""
        frozen = kwargs.pop("freeze_params", True)
        warn_ignored("the weights always become constants", freeze_params=not frozen)
        warn_ignored("call the importer in relay.frontend to give it options", **kwargs)
        return as_imported(formats.load(path, _opened(shape_dict)), path), {}


class OnnxFrontend(Frontend):
    _suffixes = "onnx"


class TFLiteFrontend(Frontend):
    _suffixes = "tflite"


class RelayFrontend(Frontend):
    _suffixes = "relay json"


class PyTorchFrontend(Frontend):
    _suffixes = "pth pt zip pt2"

    def load(self, path: PathLike, shape_dict: Shapes | None = None, **kwargs: Any) -> Loaded:
        """But for a .pt2 file it is TorchScript, which PyTorch opens. That runs code, so trust it as a program."""
        if formats.loading.is_pt2(path):
            return super().load(path, shape_dict, **kwargs)
        if not shape_dict:
            raise ArgumentError(f"TorchScript does not hold the shapes of its inputs; give {path} a shape_dict")
        import_module("baton.frontends.torch")  # It says how to install PyTorch.
        import torch

        with files.reading(path) as file:
            try:
                script = torch.jit.load(file, "cpu")
            except RuntimeError as error:
                raise FormatError(f"{path} is not what torch.jit.save writes: {error}") from error
        return from_pytorch(script.eval(), list(shape_dict.items()), **kwargs)


ALL_FRONTENDS = [OnnxFrontend, PyTorchFrontend, RelayFrontend, TFLiteFrontend]


def get_frontend_names() -> list[str]:
    return [frontend.name() for frontend in ALL_FRONTENDS]


def get_frontend_by_name(name: str) -> Frontend:
    if name not in (names := get_frontend_names()):
        raise UnsupportedError(f"Baton does not read {name!r} models; it reads {', '.join(names)}")
    return ALL_FRONTENDS[names.index(name)]()


def guess_frontend(path: PathLike) -> Frontend:
    if (frontend := _by_suffix(path)) is None:
        raise UnsupportedError(f"the name {path} is not that of a format among {', '.join(get_frontend_names())}")
    return frontend


def load_model(
    path: PathLike, model_format: str | None = None, shape_dict: Shapes | None = None, **kwargs: Any
) -> TVMCModel:
    frontend = get_frontend_by_name(model_format) if model_format else _by_suffix(path) or Frontend()
    return TVMCModel(*frontend.load(path, shape_dict, **kwargs))


def as_imported(module: IRModule, path: PathLike) -> IRModule:
    """What was read from `path`, with outputs that an archive names as if Relay's importer had read it."""
    if formats.loading.is_tflite(path):
        return imported(module, keeps_names=True)
    return module if not formats.loading.is_pt2(path) and relay_files.is_relay(path) else imported(module)


def _by_suffix(path: PathLike) -> Frontend | None:
    suffix = Path(path).suffix.lower().lstrip(".")
    return next((frontend() for frontend in ALL_FRONTENDS if suffix in frontend.suffixes()), None)


def _opened(shapes: Shapes | None) -> Shapes | None:
    try:
        return {name: [AnySize() if size == -1 else size for size in shape] for name, shape in (shapes or {}).items()}
    except (TypeError, AttributeError):
        return shapes  # For `load` to say what is wrong with them.

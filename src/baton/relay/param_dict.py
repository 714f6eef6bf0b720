"""Parameters as bytes and as files."""

from collections.abc import Mapping

from numpy.typing import ArrayLike

from baton.base.files import PathLike
from baton.frontends import parameters
from baton.runtime.ndarray import NDArray

__all__ = ["load_param_dict", "load_param_dict_from_file", "save_param_dict", "save_param_dict_to_file"]


def save_param_dict(params: Mapping[str, ArrayLike]) -> bytearray:
    """The bytes of a parameter file, as TVM's runtimes read it."""
    return parameters.encode(params)


def save_param_dict_to_file(params: Mapping[str, ArrayLike], path: PathLike) -> None:
    """A parameter file, or safetensors if `path` ends in .safetensors."""
    parameters.write(path, params)


def load_param_dict(param_bytes: bytes | bytearray) -> dict[str, NDArray]:
    """Read the bytes of a parameter file or of safetensors."""
    return {name: NDArray(array) for name, array in parameters.decode(param_bytes).items()}


def load_param_dict_from_file(path: PathLike) -> dict[str, NDArray]:
    """Read a parameter file, safetensors or an .npz file."""
    return {name: NDArray(array) for name, array in parameters.read(path).items()}

"""What the steps hand to one another."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import IO, Any

from baton.base import archives, files
from baton.base.dtypes import Array
from baton.base.errors import ArgumentError, BatonError, FormatError, InputError
from baton.frontends import parameters, relay_json
from baton.ir import IRModule
from baton.relay.backend.preparation import as_module
from baton.runtime import artifact, npz
from baton.runtime.ndarray import NDArray
from baton.te.timing import BenchmarkResult

TVMCException = BatonError

_PROGRAM, _PARAMETERS, _RECORDS, _PACKAGE = "model.json", "model.params", "tuning_records", "model_package.tar"


class TVMCModel:
    """A module and its parameters, or what `save` wrote at `model_path`."""

    def __init__(
        self,
        mod: IRModule | None = None,
        params: Mapping[str, Any] | None = None,
        model_path: files.PathLike | None = None,
    ) -> None:
        if model_path is not None:
            self.load(model_path)
        elif mod is None:
            raise ArgumentError("a TVMCModel needs either mod and params, or model_path")
        else:
            self.mod, self.params = as_module(mod), dict(params or {})

    @cached_property
    def _folder(self) -> Path:
        weakref.finalize(self, shutil.rmtree, folder := tempfile.mkdtemp(prefix="baton-"), ignore_errors=True)
        return Path(folder)

    def default_tuning_records_path(self) -> str:
        """In a folder that lasts as long as this object."""
        return str(self._folder / _RECORDS)

    def default_package_path(self) -> str:
        """In a folder that lasts as long as this object."""
        return str(self._folder / _PACKAGE)

    def save(self, model_path: files.PathLike) -> None:
        """Write a tar file of the program, the parameters, and what `tune` and `compile` left at the default paths."""
        members = {
            _PROGRAM: relay_json.save_json(self.mod).encode(),
            _PARAMETERS: bytes(parameters.encode(self.params)),
        }
        made = (self._folder / name for name in (_RECORDS, _PACKAGE))
        archives.write(model_path, members | {path.name: path.read_bytes() for path in made if path.exists()})

    def load(self, model_path: files.PathLike) -> None:
        members = archives.read(model_path)
        if not members.keys() >= {_PROGRAM, _PARAMETERS}:
            raise FormatError(f"{model_path} is not what TVMCModel.save writes: it lacks {_PROGRAM} or {_PARAMETERS}")
        arrays = parameters.decode(members[_PARAMETERS], f"{_PARAMETERS} in {model_path}")
        self.mod = as_module(relay_json.load_json(members[_PROGRAM]))
        self.params = {name: NDArray(array) for name, array in arrays.items()}
        for name in members.keys() & {_RECORDS, _PACKAGE}:
            (self._folder / name).write_bytes(members[name])

    def summary(self, file: IO[str] | None = None) -> None:
        print(self.mod, file=file)


class TVMCPackage:
    """A file that `compile` wrote. Its `type` is "classic" if `run` takes it, and otherwise "mlf" or "so"."""

    _owner: TVMCModel | None = None  # In whose folder the file is.

    def __init__(self, package_path: files.PathLike, project_dir: files.PathLike | None = None) -> None:
        self.project_dir = project_dir
        self.import_package(package_path)

    def import_package(self, package_path: files.PathLike) -> None:
        with files.reading(package_path) as file:
            is_library = file.read(4) == b"\x7fELF"
        if is_library or artifact.is_artifact(package_path):
            self.type = "so" if is_library else "classic"
        elif "metadata.json" in archives.read(package_path):
            self.type = "mlf"
        else:
            raise FormatError(f"{package_path} was not compiled by Baton; compile the model again")
        self.package_path = os.fspath(package_path)


class TVMCResult:
    """The outputs, as "output_0" and so on, and the times if they were measured."""

    def __init__(self, outputs: Mapping[str, Array], times: BenchmarkResult | None) -> None:
        self.outputs, self.times = dict(outputs), times

    def format_times(self) -> str:
        return str(self.times) if self.times else "The run was not timed; pass benchmark=True."

    def get_output(self, name: str) -> Array:
        if name not in self.outputs:
            raise InputError(f"there is no output {name!r}; the outputs are {', '.join(self.outputs)}")
        return self.outputs[name]

    def save(self, output_path: files.PathLike) -> None:
        """Write the outputs as an .npz file. That suffix is added if it is missing."""
        npz.write(os.fspath(output_path).removesuffix(".npz") + ".npz", self.outputs)

    def __str__(self) -> str:
        return f"{self.format_times()}\nOutputs: {', '.join(self.outputs)}"

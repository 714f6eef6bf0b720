"""The tensors that cross the boundaries of subgraphs, as they are."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from baton import ir
from baton.base import files
from baton.base.dtypes import Array
from baton.base.errors import BatonError, InputError, abridged
from baton.compiler.vm.assembly import layout
from baton.ir import GlobalVar, IRModule, TensorType
from baton.runtime import npz
from baton.runtime.artifact import TensorSpec
from baton.runtime.inputs import solve
from baton.runtime.model import thread_count
from baton.runtime.values import from_public
from baton.transforms.offload.calibration import probing
from baton.transforms.offload.calibration.survey import Site, Survey

Crossings = dict[GlobalVar, dict[str, list[Array]]]


class Log:
    """What crosses in one run."""

    def __init__(self, survey: Survey) -> None:
        self._boundaries, self._wanted = survey.boundaries, set(survey.boundary_sites)
        self._values: defaultdict[Site, list[Array]] = defaultdict(list)

    def add(self, site: Site, value: Array) -> None:
        if site in self._wanted:
            self._values[site].append(value)

    def take(self) -> Crossings:
        """The "inputs" and "outputs" of each subgraph: those of its first call, then of its second, and so on."""
        values, self._values = self._values, defaultdict(list)
        return {
            name: {
                side: [array for call in zip(*(values[site] for site in sites), strict=True) for array in call]
                for side, sites in zip(("inputs", "outputs"), sides, strict=True)
            }
            for name, sides in self._boundaries.items()
        }


def record(module: IRModule, inputs: Mapping[str, Any]) -> Crossings:
    """Run `main` once. Of `inputs`, it takes those that it has parameters for."""
    survey = Survey(ir.infer_types(module))
    if not survey.boundaries:
        return {}
    arguments, sites, log = _arguments(survey.module["main"], inputs), survey.boundary_sites, Log(survey)
    probing.tapped(survey.module, sites, lambda number, x: log.add(sites[number], x), thread_count(None))(arguments)
    return log.take()


def _arguments(main: ir.Function, inputs: Mapping[str, Any]) -> list[Any]:
    if not isinstance(inputs, Mapping):
        raise InputError(f"the data must be a dict from name to array, not {type(inputs).__name__}")
    inputs = {getattr(name, "name_hint", name): value for name, value in inputs.items()}
    if missing := [param.name_hint for param in main.params if param.name_hint not in inputs]:
        listed = abridged(list(map(repr, missing)))
        raise InputError(f"the data lacks {listed}; it needs every parameter of main, weights too")
    arguments = [from_public(inputs[p.name_hint], layout(p.checked_type), p.name_hint) for p in main.params]
    tensors = [
        pair for pair in zip(main.params, arguments, strict=True) if isinstance(pair[0].checked_type, TensorType)
    ]
    specs = [TensorSpec(param.name_hint, param.tensor_type.shape, param.tensor_type.dtype) for param, _ in tensors]
    solve(specs, [array.shape for _, array in tensors])
    return arguments


class Folder:
    """Writes a file for each sample, whose arrays have names like `SUBGRAPH.inputs.0`."""

    def __init__(self, path: files.PathLike) -> None:
        self._path, self._count = files.make_folder(Path(path)), 0
        if any(self._path.glob("*.npz")):
            raise BatonError(f"{path} already holds .npz files; choose a new or empty folder for the tensors")

    def write(self, crossings: Crossings) -> None:
        arrays = {
            f"{name.name_hint}.{side}.{position}": array.astype(np.float32) if array.dtype.name == "bfloat16" else array
            for name, sides in crossings.items()
            for side, values in sides.items()
            for position, array in enumerate(values)
        }
        npz.write(self._path / f"{self._count:06}.npz", arrays)
        self._count += 1

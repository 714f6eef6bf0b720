"""A compiled pipeline as data, and the folder that stores it."""

from __future__ import annotations

import json
import re
import secrets
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from baton.base import files
from baton.base.dtypes import Array
from baton.base.errors import BatonError, FormatError
from baton.frontends import parameters
from baton.runtime import container, storage
from baton.runtime.storage import Compiled

_FORMAT, _VERSION = "baton.pipeline", 1
_PART = re.compile(r"stage\d+-[0-9a-f]+\.(baton|params)")

Output = tuple[int, int]  # A stage, and the position among its outputs.


@dataclass(frozen=True)
class StagePlan:
    compiled: Compiled
    sources: dict[str, str | Output]  # For each connected input, the pipeline's input or an earlier stage's output.
    defaults: dict[str, Array]  # For the other inputs, which `set_params` sets.
    cpus: frozenset[int]


@dataclass(frozen=True)
class Plan:
    stages: Sequence[StagePlan]
    inputs: dict[str, list[tuple[int, str]]]  # The stages that take each, and their names for it.
    groups: dict[str, list[int]]
    outputs: Sequence[Output]


def write(plan: Plan, folder: Path) -> Path:
    """The parts get new names and the index is replaced last, so a failure leaves an earlier export whole."""
    if not folder.is_dir():
        raise BatonError(f"cannot export the pipeline to {folder}: there is no such folder")
    index, token, superseded = folder / "config", secrets.token_hex(4), []
    with suppress(BatonError, LookupError, TypeError):
        superseded = [_part(index, s[key]) for s in _index(index)["stages"] for key in ("model", "params") if s[key]]
    stages, written = [], []
    try:
        for number, stage in enumerate(plan.stages):
            model, params = f"stage{number}-{token}.baton", f"stage{number}-{token}.params" if stage.defaults else None
            written += [folder / name for name in (model, params) if name]
            storage.write(stage.compiled, folder / model)
            if params:
                parameters.write(folder / params, stage.defaults)
            stages.append({"model": model, "params": params, "sources": stage.sources, "cpus": sorted(stage.cpus)})
        wiring = {"inputs": plan.inputs, "groups": plan.groups, "outputs": plan.outputs}
        with files.writing(index) as file:
            text = json.dumps({"format": _FORMAT, "version": _VERSION, "stages": stages, **wiring}, indent=1)
            file.write(f"{text}\n".encode())
    except BaseException:
        superseded = written
        raise
    finally:
        for path in superseded:
            with suppress(OSError):
                path.unlink()
    return index


def read(path: Path) -> Plan:
    """`path` is the index, or its folder."""
    index = path / "config" if path.is_dir() else path
    stored = _index(index)
    with container.interpreting(index):
        stages = [
            StagePlan(
                storage.read(_part(index, stage["model"])),
                {name: s if isinstance(s, str) else _output(s) for name, s in dict(stage["sources"]).items()},
                parameters.read(_part(index, stage["params"])) if stage["params"] else {},
                frozenset(map(int, stage["cpus"])),
            )
            for stage in stored["stages"]
        ]
        plan = Plan(
            stages,
            inputs={name: [(int(n), own) for n, own in users] for name, users in dict(stored["inputs"]).items()},
            groups={name: list(map(int, members)) for name, members in dict(stored["groups"]).items()},
            outputs=list(map(_output, stored["outputs"])),
        )
        _check(plan)
    return plan


def _index(path: Path) -> dict[str, Any]:
    return files.read_json(path, _FORMAT, _VERSION, "a pipeline")


def _part(index: Path, name: str) -> Path:
    if not _PART.fullmatch(name):
        raise FormatError(f"{index} is damaged: {name!r} is not the name of a stage's file")
    return index.with_name(name)


def _output(stored: Sequence[int]) -> Output:
    stage, position = map(int, stored)
    return stage, position


def _check(plan: Plan) -> None:
    """Raises ValueError unless everything that is named exists by the time that it is needed."""
    ready: set[str | Output] = set(plan.inputs)
    for number, stage in enumerate(plan.stages):
        names = {spec.name for spec in stage.compiled.inputs}
        if not names.issuperset([*stage.sources, *stage.defaults]) or not ready.issuperset(stage.sources.values()):
            raise ValueError(f"the connections of stage {number} do not suit it")
        ready.update((number, position) for position in range(len(stage.compiled.outputs)))
    takers = {(source, n, name) for n, stage in enumerate(plan.stages) for name, source in stage.sources.items()}
    if not all(users and takers.issuperset((name, *user) for user in users) for name, users in plan.inputs.items()):
        raise ValueError("an input leads to no stage")
    if not all(members and set(members) <= set(range(len(plan.stages))) for members in plan.groups.values()):
        raise ValueError("a group of parameters leads to no stage")
    if not plan.outputs or not ready.issuperset(plan.outputs):
        raise ValueError("an output comes from no stage")

"""A subgraph that a back end compiled: as data, and as a region that the machine calls."""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from baton.base import dims, dtypes, system
from baton.base.dims import Size, Symbol
from baton.base.dtypes import Array
from baton.base.errors import BackendError, BatonError
from baton.runtime import artifact
from baton.runtime.artifact import Requirement, Step, TensorSpec
from baton.runtime.backends import Backend, LoadContext, Runner, find_backend
from baton.runtime.region import checked_sizes

_locks: dict[str, Any] = {}  # A lock for each back end: all models share its device.
system.after_fork(_locks.clear)


@dataclass(frozen=True)
class Offloaded:
    name: str
    backend: str
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    requirements: tuple[Requirement, ...]
    flops: Size
    compiled: bytes

    @property
    def steps(self) -> tuple[Step, ...]:
        return (Step((self.name,), (self.backend,), self.flops, ()),)

    def find(self) -> Backend:
        try:
            return find_backend(self.backend)
        except BatonError as error:
            raise BackendError(f"subgraph {self.name!r} needs its back end, and {error}") from error.__cause__

    @contextmanager
    def blamed(self, action: str) -> Iterator[None]:
        """Whatever the back end raises reaches the caller with the subgraph's name."""
        try:
            yield
        except Exception as error:
            cause = str(error) if isinstance(error, BatonError) else f"{type(error).__name__}: {error}"
            raise BackendError(
                f"the back end {self.backend!r} failed to {action} subgraph {self.name!r}: {cause}"
            ) from error


def describe(subgraph: Offloaded) -> dict[str, Any]:
    return {
        "name": subgraph.name,
        "backend": subgraph.backend,
        "inputs": artifact.describe_tensors(subgraph.inputs),
        "outputs": artifact.describe_tensors(subgraph.outputs),
        "requirements": artifact.describe_requirements(subgraph.requirements),
        "flops": dims.to_json(subgraph.flops),
        "compiled_bytes": len(subgraph.compiled),
    }


def from_description(description: dict[str, Any], compiled: bytes) -> Offloaded:
    return Offloaded(
        name=str(description["name"]),
        backend=str(description["backend"]),
        inputs=artifact.read_tensors(description["inputs"]),
        outputs=artifact.read_tensors(description["outputs"]),
        requirements=artifact.read_requirements(description["requirements"]),
        flops=dims.from_json(description["flops"]),
        compiled=compiled,
    )


class OffloadedRegion:
    """Neither side is trusted: the back end sees only inputs that suit, and kernels only outputs that do."""

    def __init__(self, subgraph: Offloaded, threads: int) -> None:
        self.artifact, self._backend = subgraph, subgraph.find()
        self._context = LoadContext(
            name=subgraph.name, inputs=subgraph.inputs, outputs=subgraph.outputs, threads=threads
        )
        self._runner: Runner | None = None

    def fitted(self, arrays: Sequence[Array]) -> "OffloadedRegion":
        return self

    def sizes(self, arrays: Sequence[Array]) -> dict[Symbol, int]:
        return checked_sizes(self.artifact.inputs, self.artifact.requirements, arrays)

    def __call__(self, arrays: Sequence[Array], times: Array | None = None) -> list[Array]:
        sizes, inputs = self.sizes(arrays), [array.view() for array in arrays]
        for view in inputs:
            view.flags.writeable = False
        run, start = self._runner or self._load(), time.perf_counter_ns()
        with self.artifact.blamed("run"):
            if self._backend.thread_safe:
                outputs = self._checked(run(inputs), sizes, copy=False)
            else:
                with self._device_lock():
                    outputs = self._checked(run(inputs), sizes, copy=True)
        if times is not None:
            times[:] = start, time.perf_counter_ns()
        return outputs

    def _device_lock(self) -> Any:
        return _locks.get(self.artifact.backend) or _locks.setdefault(self.artifact.backend, threading.RLock())

    def _load(self) -> Runner:
        """On first use, so that a machine without the device can still compile and save."""
        with self._device_lock(), self.artifact.blamed("load"):
            if self._runner is None:
                if not callable(runner := self._backend.load(self.artifact.compiled, self._context)):
                    raise BatonError(f"load() must give a function, and gave {type(runner).__name__}")
                self._runner = runner
        return self._runner

    def _checked(self, results: object, sizes: dict[Symbol, int], *, copy: bool) -> list[Array]:
        specs = self.artifact.outputs
        if not isinstance(results, list | tuple):
            raise BatonError(f"it must give a list of arrays, and gave {type(results).__name__}")
        if len(results) != len(specs):
            raise BatonError(f"it gave {len(results)} outputs, and should give {len(specs)}")
        outputs = []
        for number, (spec, result) in enumerate(zip(specs, results, strict=True)):
            if not isinstance(result, np.ndarray | np.generic):
                raise BatonError(f"output {number} is of type {type(result).__name__}, and should be an array")
            found = dict(enumerate(result.shape))
            shape = [found.get(i, n) if n is dims.ANY else dims.evaluate(n, sizes) for i, n in enumerate(spec.shape)]
            if result.shape != tuple(shape) or result.dtype != dtypes.to_numpy(spec.dtype):
                raise BatonError(
                    f"output {number} is {result.dtype}{dims.format_shape(result.shape)}, "
                    f"and should be {spec.dtype}{dims.format_shape(shape)}"
                )
            outputs.append(np.array(result, order="C", copy=True if copy or not result.flags.aligned else None))
        return outputs

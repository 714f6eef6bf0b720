"""A compiled model, ready to run."""

import ctypes
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from baton import dims, dtypes, files, target
from baton.dims import Symbol
from baton.dtypes import Array
from baton.errors import BatonError, InputError
from baton.runtime import abi, artifact, memory, native
from baton.runtime.abi import Context
from baton.runtime.artifact import Artifact, Step, TensorSpec
from baton.runtime.inputs import gather, solve
from baton.runtime.pool import shared_pool

_MAX_THREADS = 1024
_MAX_PLANS = 1024
_ENTRY_TYPE = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p)  # A call releases the GIL.


@dataclass(frozen=True)
class _Plan:
    """All that follows from the shapes of the inputs."""

    sizes: dict[Symbol, int]
    output_shapes: list[tuple[int, ...]]
    arena_bytes: int
    thread_bytes: int


class _Workspace:
    """The memory of one call."""

    def __init__(self, size: int, words: int) -> None:
        self.arena = memory.allocate(size)
        self.address = self.arena.ctypes.data
        self.context = (ctypes.c_int64 * Context.WORDS)()
        self.words = (ctypes.c_int64 * words)()


class CompiledModel:
    """Native code and its weights. Any number of threads may call `run` at once.

    `baton.compile` and `baton.load_compiled` make one.
    """

    def __init__(self, program: Artifact, threads: int | None = None) -> None:
        self._artifact = program
        self._threads = thread_count(threads)
        self._plans: dict[tuple[tuple[int, ...], ...], _Plan] = {}
        self._workspaces: list[_Workspace] = []
        self._weights = program.weights.ctypes.data
        self._obstacle = target.obstacle(program.target)  # A model for another machine can still be saved.
        if not self._obstacle:
            self._pool = shared_pool()
            self._library = native.link(program.objects, [abi.ENTRY])
            self._entry = _ENTRY_TYPE(self._library[abi.ENTRY])

    @property
    def input_names(self) -> tuple[str, ...]:
        return tuple(spec.name for spec in self._artifact.inputs)

    @property
    def output_names(self) -> tuple[str, ...]:
        return tuple(spec.name for spec in self._artifact.outputs)

    @property
    def threads(self) -> int:
        return self._threads

    def run(self, inputs: Mapping[str, ArrayLike]) -> dict[str, Array]:
        """Compute the outputs, by name and in the model's order. They are new arrays, the caller's to keep."""
        return self._call(inputs)

    def save(self, path: files.PathLike) -> None:
        """Write a `.baton` file, for `baton.load_compiled`."""
        artifact.write(self._artifact, path)

    def __repr__(self) -> str:
        def listed(specs: tuple[TensorSpec, ...]) -> str:
            return ", ".join(f"{spec.name}: {spec}" for spec in specs)

        return f"<CompiledModel ({listed(self._artifact.inputs)}) -> ({listed(self._artifact.outputs)})>"

    def _call(self, inputs: Mapping[str, ArrayLike], times: Array | None = None) -> dict[str, Array]:
        if self._obstacle:
            raise BatonError(f"this model cannot run here: {self._obstacle}")
        program, pool, threads = self._artifact, self._pool, self._threads
        arrays = gather(program.inputs, inputs)
        plan = self._plan(tuple(array.shape for array in arrays))
        outputs = {s.name: _empty(s, shape) for s, shape in zip(program.outputs, plan.output_shapes, strict=True)}
        addresses = [array.ctypes.data for array in (*arrays, *outputs.values())]
        workspace = self._workspace(plan.arena_bytes + threads * plan.thread_bytes)
        timing = 0 if times is None else times.ctypes.data
        workspace.words[:] = [*addresses, self._weights, workspace.address, timing, *plan.sizes.values(), bool(timing)]
        team, context = pool.acquire(threads), workspace.context
        context[:] = [pool.launch, pool.clock, 0, 0, team, workspace.address + plan.arena_bytes, plan.thread_bytes]
        try:
            if status := self._entry(context, workspace.words):
                step = program.steps[context[Context.FAULT_STEP]]
                fault = step.faults[status - 1].format(context[Context.FAULT_VALUE])
                raise InputError(f"{fault}, in {', '.join(map(repr, step.layers or step.operators))}")
        finally:
            pool.release(threads, team)
            self._workspaces.append(workspace)
        return outputs

    def _plan(self, shapes: tuple[tuple[int, ...], ...]) -> _Plan:
        if plan := self._plans.get(shapes):
            return plan
        program = self._artifact
        sizes = solve(program.inputs, shapes)
        for requirement in program.requirements:
            if not requirement.condition.holds(sizes):
                known = ", ".join(f"{symbol} = {value}" for symbol, value in sizes.items())
                raise InputError(
                    f"the input shapes do not suit {requirement.layer}: it needs {requirement.condition}, and {known}"
                )
        if len(self._plans) >= _MAX_PLANS:
            self._plans.clear()
        plan = self._plans[shapes] = _Plan(
            sizes={symbol: sizes[symbol] for symbol in program.symbols},
            output_shapes=[tuple(dims.evaluate(size, sizes) for size in spec.shape) for spec in program.outputs],
            arena_bytes=dims.evaluate(program.arena_bytes, sizes),
            thread_bytes=dims.evaluate(program.thread_bytes, sizes),
        )
        return plan

    def _workspace(self, size: int) -> _Workspace:
        try:
            workspace = self._workspaces.pop()
            if workspace.arena.size >= size:
                return workspace
        except IndexError:
            pass
        program = self._artifact
        return _Workspace(size, len(program.inputs) + len(program.outputs) + 3 + len(program.symbols) + 1)


def _empty(spec: TensorSpec, shape: tuple[int, ...]) -> Array:
    try:
        return np.empty(shape, dtypes.to_numpy(spec.dtype))
    except (MemoryError, ValueError) as error:
        raise BatonError(
            f"output {spec.name!r}, of shape {dims.format_shape(shape)}, is too large for memory"
        ) from error


def thread_count(threads: int | None) -> int:
    if threads is None:
        return target.available_cores()
    if not isinstance(threads, int | np.integer) or not 1 <= threads <= _MAX_THREADS:
        raise BatonError(f"threads must be a whole number from 1 to {_MAX_THREADS}, not {threads!r}")
    return int(threads)


def load_compiled(path: files.PathLike, threads: int | None = None) -> CompiledModel:
    """Open a `.baton` file. It holds native code, so trust it as you would a shared library."""
    program = artifact.read(path)
    if obstacle := target.obstacle(program.target):
        raise BatonError(f"{path} cannot run here: {obstacle}; compile the model again on this machine")
    return CompiledModel(program, threads)


def time_steps(model: CompiledModel, inputs: Mapping[str, ArrayLike], runs: int) -> list[tuple[Step, int, float]]:
    """Each step of `model`, with its floating-point operations and its median time in seconds."""
    program = model._artifact
    sizes = solve(program.inputs, [array.shape for array in gather(program.inputs, inputs)])
    times = np.zeros((runs, len(program.steps) + 1), np.int64)
    for row in times:
        model._call(inputs, row)
    seconds = np.median(np.diff(times), axis=0) / 1e9
    return [(s, dims.evaluate(s.flops, sizes), float(t)) for s, t in zip(program.steps, seconds, strict=True)]

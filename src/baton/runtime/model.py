"""A compiled model, ready to run."""

import io
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pkgutil import resolve_name
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from baton.base import dims, files, limits, target
from baton.base.dtypes import Array
from baton.base.errors import BatonError, InputError
from baton.runtime import destinations, machine, profiling, storage
from baton.runtime.artifact import Artifact, Step, TensorSpec
from baton.runtime.binding import Binder, Binding, binder
from baton.runtime.bytecode import Program
from baton.runtime.caches import CachingRegion
from baton.runtime.coding import Coder
from baton.runtime.defaults import Run, replacing
from baton.runtime.dlpack import shareable
from baton.runtime.inputs import gather, solve
from baton.runtime.machine import AnyRegion, Caller
from baton.runtime.origin import Shapes, refitting
from baton.runtime.region import Region
from baton.runtime.session import Session, Snapshot, given_inputs, returned_outputs
from baton.runtime.storage import Compiled
from baton.runtime.values import leaves

_REPEATS_TO_BIND = 32
_REFITTER = "baton.export.compiling:build_origin"  # Imported only for shapes that need it.


class TensorInfo(NamedTuple):
    """An input or output. An open size is the name or the formula of it, or None if it has neither."""

    name: str
    shape: tuple[int | str | None, ...]
    dtype: str


def _info(spec: TensorSpec) -> TensorInfo:
    shape = tuple(size if isinstance(size, int) else None if size is dims.ANY else str(size) for size in spec.shape)
    return TensorInfo(spec.name, shape, spec.dtype)


class CompiledModel:
    """Native code and its weights. Any number of threads may call `run` at once; on one state, they take turns.

    `baton.compile` and `baton.load_compiled` make one. It can be pickled, to send it to another process.
    """

    def __new__(cls, program: Compiled, threads: int | None = None) -> "CompiledModel":
        return object.__new__(_CodedModel if program.coding else cls)

    def __init__(self, program: Compiled, threads: int | None = None) -> None:
        self._artifact, self._threads_asked = program, threads
        self._threads = thread_count(threads)
        self._inputs, self._outputs = given_inputs(program), returned_outputs(program)
        self._output_names = tuple(spec.name for spec in self._outputs)
        self._bind: Binder | None = None
        # A model for another machine can still be saved.
        self._incompatibility = target.incompatibility(program.target)
        self._defaults = frozenset(() if self._incompatibility else program.defaults)
        self._replacing = replacing(program, self._threads) if self._defaults and program.origin else None
        if not self._incompatibility:
            self._regions = _open(program, self._threads)
            self._main = _main(program, self._regions)
            self._caching = self._main if isinstance(self._main, CachingRegion) else None
            self._bind = binder(program, self._regions, self._threads)
            if program.origin and program.origin.refits:
                self._main = refitting(self._main, partial(_refitted_run, program, self._threads))
        self._session = Session(program, self._bind) if program.state else None
        self._bindings: list[Binding] = []  # Those that no call is using.
        self._is_open = not all(dims.is_fixed(spec.shape) for spec in program.inputs)
        self._may_bind = not program.state
        self._latest: list[tuple[int, ...]] = []  # The shapes of the last call that had no binding.
        self._repeats = 0

    @property
    def input_names(self) -> tuple[str, ...]:
        return tuple(spec.name for spec in self._inputs)

    @property
    def output_names(self) -> tuple[str, ...]:
        return self._output_names

    @property
    def inputs(self) -> tuple[TensorInfo, ...]:
        return tuple(map(_info, self._inputs))

    @property
    def outputs(self) -> tuple[TensorInfo, ...]:
        return tuple(map(_info, self._outputs))

    @property
    def metadata(self) -> dict[str, str]:
        """The `metadata_props` of an ONNX model."""
        return dict(self._artifact.metadata)

    @property
    def threads(self) -> int:
        return self._threads

    def run(self, inputs: Mapping[str, ArrayLike], out: Mapping[str, Array] | None = None) -> dict[str, Array]:
        """Compute the outputs, by name and in the model's order. They are new arrays, the caller's to keep.

        An ONNX input that has an initializer may be left out. The first run that gives it compiles the model again.
        A model with state neither takes nor gives it, and a run that fails leaves it as it was.
        The outputs that `out` names are written into its arrays, and those are given back in place of new ones.
        """
        if out is not None:
            return self._run_into(inputs, out)
        run_bound = self._session.run_bound if self._session else self._run_bound
        if (named := run_bound(inputs)) is not None:
            return named
        if self._replacing and isinstance(inputs, Mapping) and not self._defaults.isdisjoint(inputs):
            return self._run_replacing(self._replacing, inputs)
        arrays = self._gather(inputs)
        if self._session and self._bind:  # They may only have needed converting.
            named = run_bound(dict(zip(self.input_names, arrays, strict=True)))
        if named is not None:
            return named
        outputs = self._session.call(self._main, arrays, self._caching) if self._session else self._main(arrays)
        if self._may_bind and self._bind:
            self._bind_if_due(self._bind, arrays)
        return dict(zip(self._output_names, map(shareable, outputs)))  # noqa: B905 (a keyword costs a tenth of a call)

    def reset(self) -> None:
        """Put the state back to what it was before the first run."""
        self._restore(None)

    def session(self) -> "CompiledModel":
        """A model that shares the code and the weights, and has a fresh state of its own."""
        other = object.__new__(type(self))
        vars(other).update(vars(self), _session=self._session and Session(self._artifact, self._bind))
        return other

    def save(self, path: files.PathLike) -> None:
        """Write a `.baton` file, for `baton.load_compiled`. What that opens has a fresh state."""
        storage.write(self._artifact, path)

    def __reduce__(self) -> tuple[Any, ...]:
        """Unless a number of threads was asked for, the process that gets it uses the cores that it has."""
        storage.dump(self._artifact, file := io.BytesIO())
        return _unpickled, (file.getvalue(), self._threads_asked, self._snapshot())

    def __deepcopy__(self, _: object = None) -> "CompiledModel":
        """The code and the weights never change, so the two share them. Each carries on from the state so far."""
        other = self.session()
        other._restore(self._snapshot())
        return other

    __copy__ = __deepcopy__

    def __repr__(self) -> str:
        def listed(specs: tuple[TensorSpec, ...]) -> str:
            return ", ".join(f"{spec.name}: {spec}" for spec in specs)

        return f"<CompiledModel ({listed(self._inputs)}) -> ({listed(self._outputs)})>"

    def _bind_if_due(self, bind: Binder, arrays: Sequence[Array]) -> None:
        """Open shapes get a binding once they have come often enough to pay for it, and it replaces any other."""
        if self._is_open:
            shapes = [array.shape for array in arrays]
            self._latest, self._repeats = shapes, self._repeats + 1 if shapes == self._latest else 1
            if self._repeats % _REPEATS_TO_BIND == 0:
                self._bindings[:] = filter(None, [bind(arrays, {})])
        elif not self._bindings:
            self._bindings += filter(None, [binding := bind(arrays, {})])
            self._may_bind = binding is not None

    def _run_bound(self, inputs: Mapping[str, ArrayLike]) -> dict[str, Array] | None:
        if not self._bindings:
            return None
        try:
            binding = self._bindings.pop()
        except IndexError:  # Another thread has just taken it.
            return None
        outputs = binding.run(inputs)
        self._bindings.append(binding)
        return outputs

    def _gather(self, inputs: Mapping[str, ArrayLike]) -> list[Array]:
        if self._incompatibility:
            raise BatonError(f"this model cannot run here: {self._incompatibility}")
        if self._session and isinstance(inputs, Mapping) and len(inputs) > len(self._inputs):
            for state in self._artifact.state:
                if state.input in inputs:
                    raise InputError(f"{state.input!r} is state, which the model keeps; leave it out of the inputs")
        return gather(self._inputs, inputs, self._defaults)

    def _run_into(self, inputs: Mapping[str, ArrayLike], out: Mapping[str, Array]) -> dict[str, Array]:
        destinations.check_names(self._outputs, out)
        is_settled, origin = False, self._artifact.origin
        if not isinstance(inputs, Mapping) or self._defaults.isdisjoint(inputs):
            arrays = self._gather(inputs)
            region = self._regions[0] if isinstance(self._artifact, Artifact) and not self._session else None
            if type(region) is Region and region.takes(arrays):
                return destinations.fill(destinations.run_in_place(region, arrays, out), out)
            inputs = dict(zip(self.input_names, arrays, strict=True))
            if self._session and not (origin and origin.refits):  # This spares a copy of the state.
                is_settled = destinations.check(self._outputs, out, solve(self._inputs, [x.shape for x in arrays]))
        before = None if is_settled else self._snapshot()
        outputs = self.run(inputs)
        try:
            return destinations.fill(outputs, out)
        except InputError:
            self._restore(before)
            raise

    def _run_replacing(self, run: Run, inputs: Mapping[str, ArrayLike]) -> dict[str, Array]:
        if not self._session:
            return run(inputs)
        replaced = {name: value for name, value in inputs.items() if name in self._defaults}
        arrays = self._gather({name: value for name, value in inputs.items() if name not in replaced})
        names = [spec.name for spec in self._artifact.inputs]
        outputs = self._session.call(
            lambda every: [*run(replaced | dict(zip(names, every, strict=True))).values()], arrays
        )
        return dict(zip(self._output_names, outputs, strict=True))

    def _snapshot(self) -> Snapshot | None:
        return self._session.snapshot() if self._session else None

    def _restore(self, snapshot: Snapshot | None) -> None:
        if self._session:
            self._session.restore(snapshot)


class _CodedModel(CompiledModel):
    """A model that takes or gives strings or maps. As a class of its own, it costs other models' calls nothing."""

    def __init__(self, program: Compiled, threads: int | None = None) -> None:
        super().__init__(program, threads)
        assert program.coding
        self._coding, self._coder = program.coding, Coder(program.coding)

    @property
    def inputs(self) -> tuple[TensorInfo, ...]:
        return tuple(x._replace(dtype="object") if x.name in self._coding.inputs else x for x in super().inputs)

    @property
    def outputs(self) -> tuple[TensorInfo, ...]:
        texts = (x._replace(dtype="object") if x.name in self._coding.outputs else x for x in super().outputs)
        return tuple(TensorInfo(x.name, x.shape[:1], "object") if x.name in self._coding.maps else x for x in texts)

    def run(self, inputs: Mapping[str, ArrayLike], out: Mapping[str, Array] | None = None) -> dict[str, Array]:
        encoded, words = self._coder.encode(inputs)
        outputs = self._coder.decode(CompiledModel.run(self, encoded), words)
        if out is None:
            return outputs
        destinations.check_names([spec for spec in self._outputs if spec.name not in self._coding.maps], out)
        return destinations.fill(outputs, out)


def _unpickled(content: bytes, threads: int | None, snapshot: Snapshot | None = None) -> CompiledModel:
    model = CompiledModel(storage.load(io.BytesIO(content), "the pickled model"), threads)
    model._restore(snapshot)
    return model


def _open(compiled: Compiled, threads: int) -> list[AnyRegion]:
    if isinstance(compiled, Program):
        return machine.open_regions(compiled, threads)
    region = (CachingRegion if compiled.caches else Region)(compiled, threads)
    _ = region.entry  # So that the first run is as quick as the rest.
    return [region]


def _main(compiled: Compiled, regions: Sequence[Caller]) -> Caller:
    if isinstance(compiled, Artifact):
        return regions[0]
    main = machine.link(compiled, regions)["main"]

    def run(arrays: Sequence[Array]) -> list[Array]:
        solve(compiled.inputs, [array.shape for array in arrays])
        outputs: dict[int, Array] = {}
        for leaf in leaves(machine.call(main, list(map(machine.read_only, arrays)))):
            own = leaf if leaf.flags.writeable and id(leaf) not in outputs else leaf.copy()
            outputs[id(own)] = own
        return list(outputs.values())

    weakref.finalize(run, machine.unlink, main).atexit = False
    return run


def _refitted(compiled: Compiled, threads: int, shapes: Shapes) -> CompiledModel:
    solve(compiled.inputs, shapes)
    named = {spec.name: shape for spec, shape in zip(compiled.inputs, shapes, strict=True)}
    return CompiledModel(resolve_name(_REFITTER)(compiled.origin, compiled.target, named), threads)


def _refitted_run(compiled: Compiled, threads: int, shapes: Shapes) -> Caller:
    return _refitted(compiled, threads, shapes)._main


def _serving(model: CompiledModel, arrays: Sequence[Array]) -> CompiledModel:
    """`model`, or what it compiles for these inputs if its own program refuses them."""
    compiled = model._artifact
    if not (compiled.origin and compiled.origin.refits):
        return model
    try:
        _main(compiled, model._regions)(arrays)
    except InputError:
        return _refitted(compiled, model.threads, tuple(array.shape for array in arrays))
    return model


def thread_count(threads: int | None) -> int:
    if threads is None:
        return target.available_cores()
    if not isinstance(threads, int | np.integer) or not 1 <= threads <= limits.THREADS:
        raise BatonError(f"threads must be a whole number from 1 to {limits.THREADS}, not {threads!r}")
    return int(threads)


def load_compiled(path: files.PathLike, threads: int | None = None) -> CompiledModel:
    """Open a `.baton` file. It holds native code, so trust it as you would a shared library."""
    program = storage.read(path)
    if reason := target.incompatibility(program.target):
        raise BatonError(f"{path} cannot run here: {reason}; compile the model again on this machine")
    if isinstance(program, Program) and not program.is_model:
        raise BatonError(
            f"{path} holds a Relay program that takes or gives more than tensors; open it with load_module"
        )
    return CompiledModel(program, threads)


def program_of(model: CompiledModel) -> Compiled:
    """What the compiler made. This is not a method, since those are public."""
    return model._artifact


def note_frozen(model: CompiledModel, frozen: Mapping[str, str]) -> CompiledModel:
    """Have a model that was just compiled keep, and save, the digests of its bound parameters."""
    model._artifact = replace(model._artifact, frozen=frozen)
    return model


def unchecked_run(model: CompiledModel) -> Caller:
    """`run` on a list of arrays that are known to fit. It takes and gives the state too."""
    return model._main


def in_numbers(model: CompiledModel, inputs: Mapping[str, Any]) -> Mapping[str, Any]:
    """`inputs` as the code takes them, with a number for each string."""
    return model._coder.encode(inputs)[0] if isinstance(model, _CodedModel) else inputs


def time_steps(model: CompiledModel, inputs: Mapping[str, ArrayLike], runs: int) -> list[tuple[Step, int, float]]:
    """Each step of `model` that runs, with its floating-point operations and its median time in seconds.

    Both are totals over one run, in which a loop may take a step many times. The state stays as it is.
    """
    given = model._gather(in_numbers(model, inputs))
    arguments = model._session.arguments(given) if model._session else given
    model = _serving(model, arguments)
    return profiling.time_regions(lambda regions: _main(model._artifact, regions)(arguments), model._regions, runs)

"""The values that a model with state keeps from one call to the next.

The compiled program is a pure function of its inputs and its state. A session adds the state to each call's inputs, and
takes it out of the outputs again.
"""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from baton.base import dims
from baton.base.dims import Symbol
from baton.base.dtypes import Array
from baton.base.errors import BatonError, InputError
from baton.runtime.artifact import Artifact, StateSpec, TensorSpec
from baton.runtime.binding import Binder, Binding
from baton.runtime.caches import CachingRegion, ContextError, Family, Held
from baton.runtime.inputs import solve
from baton.runtime.machine import Caller
from baton.runtime.storage import Compiled


def given_inputs(program: Compiled) -> tuple[TensorSpec, ...]:
    """Those that a caller gives: all but the state."""
    kept = {state.input for state in program.state}
    return tuple(spec for spec in program.inputs if spec.name not in kept)


def returned_outputs(program: Compiled) -> tuple[TensorSpec, ...]:
    kept = {state.output for state in program.state}
    return tuple(spec for spec in program.outputs if spec.name not in kept)


class _Slot:
    """One tensor of the state: where the program reads and writes it, and how it starts."""

    def __init__(self, spec: StateSpec, inputs: Mapping[str, int], outputs: Mapping[str, int]) -> None:
        self.spec, self.input, self.output = spec, inputs[spec.input], outputs[spec.output]

    def start(self, sizes: Mapping[Symbol, int]) -> Array:
        spec, shape = self.spec, tuple(dims.evaluate(size, sizes) for size in self.spec.start)
        try:
            if not any(spec.initial.tobytes()):  # The system gives zeros for nothing.
                return np.zeros(shape, spec.initial.dtype)
            return np.full(shape, spec.initial, spec.initial.dtype)
        except (ValueError, MemoryError) as error:
            raise BatonError(f"the state {spec.input!r} cannot start with shape {list(shape)}: {error}") from error


@dataclass(frozen=True)
class Snapshot:
    """The state between two calls. No call writes to these arrays, so sessions may share them."""

    values: Sequence[Any]  # Arrays. Only the session's own snapshot has caches that are `Held`.
    sizes: Mapping[Symbol, int]  # Those that it took from the first call's inputs, such as the batch.


class Session:
    """Calls take turns, and one that fails leaves the state as it was."""

    def __init__(self, program: Compiled, binder: Binder | None = None) -> None:
        inputs = {spec.name: number for number, spec in enumerate(program.inputs)}
        outputs = {spec.name: number for number, spec in enumerate(program.outputs)}
        self._slots = [_Slot(spec, inputs, outputs) for spec in program.state]
        self._specs = given_inputs(program)
        self._symbols = {symbol for spec in program.state for size in spec.start for symbol in dims.symbols(size)}
        places = [*(inputs[spec.name] for spec in self._specs), *(slot.input for slot in self._slots)]
        self._order = sorted(range(len(places)), key=places.__getitem__)
        self._kept = [slot.output for slot in self._slots]
        self._returned = [outputs[spec.name] for spec in returned_outputs(program)]
        self._caches = {cache.input: cache for cache in (program.caches if isinstance(program, Artifact) else ())}
        self._risks_loss = any(cache.risks_loss for cache in self._caches.values())
        self._memory: list[Family] = []  # Of the caches. It outlasts a reset.
        self._lock = threading.Lock()
        self._now: Snapshot | None = None  # None until a call has given the sizes.
        self._bind, self._feeds = binder, {slot.input: slot.output for slot in self._slots}
        self._shapes: list[tuple[int, ...]] = []  # Of the latest call that was not bound,
        self._repeats = 0  # and how many in a row before it had them too.
        self._binding: Binding | None = None
        self._is_bound = False  # Whether the binding holds the state, and `_now` only its sizes.

    def run_bound(self, inputs: Mapping[str, Any]) -> dict[str, Array] | None:
        """The quick way, for inputs like those of the call before."""
        with self._lock:
            return self._binding.run(inputs) if self._is_bound and self._binding else None

    def _unbind(self) -> None:
        if self._is_bound and self._binding and self._now:
            self._now, self._is_bound = Snapshot([x.copy() for x in self._binding.state], self._now.sizes), False

    def _rebind(self, bind: Binder, given: Sequence[Array], now: Snapshot) -> None:
        """Once two calls in a row have had the same shapes, more are likely to."""
        arrays = self._merged(given, now)
        shapes, before = [array.shape for array in arrays], self._shapes
        self._shapes, self._repeats = shapes, self._repeats + 1 if shapes == before else 0
        if self._repeats == 1 and not (self._binding and self._binding.shapes == shapes):
            self._binding = bind(arrays, self._feeds)
        if self._binding and self._binding.shapes == shapes:
            for place, value in zip(self._binding.state, now.values, strict=True):
                place[...] = value
            self._now, self._is_bound = Snapshot([], now.sizes), True

    def call(self, main: Caller, given: Sequence[Array], region: CachingRegion | None = None) -> list[Array]:
        """`region` is what `main` runs, if that can leave the caches in place."""
        with self._lock:
            self._unbind()
            now = self._now or self._start(given)
            if self._risks_loss or not region:
                now = self._plain(now)
                self._now = self._now and now
            try:
                outputs = self._extend(main, region, given, now) if region else main(self._merged(given, now))
            except InputError as error:
                self._explain(error, given, now)
                raise
            self._now = Snapshot([outputs[number] for number in self._kept], now.sizes)
            if self._bind:
                self._rebind(self._bind, given, self._now)
        return [outputs[number] for number in self._returned]

    def _extend(self, main: Caller, region: CachingRegion, given: Sequence[Array], now: Snapshot) -> list[Array]:
        self._memory = self._memory or region.new_memory()
        try:
            return region.extend(self._merged(given, now), self._memory)
        except InputError as error:
            if main is region or isinstance(error, ContextError):
                raise
        return main(self._merged(given, self._plain(now)))  # It may compile the model again for these shapes.

    def _plain(self, now: Snapshot) -> Snapshot:
        """With a copy of each cache that is held."""
        pairs = zip(self._slots, now.values, strict=True)
        values = [value.array(self._caches[slot.input]) if isinstance(value, Held) else value for slot, value in pairs]
        return Snapshot(values, now.sizes)

    def arguments(self, given: Sequence[Array]) -> list[Array]:
        """All that the next call would pass to the program."""
        return self._merged(given, self.snapshot() or self._start(given))

    def snapshot(self) -> Snapshot | None:
        with self._lock:
            self._unbind()
            return self._now and self._plain(self._now)

    def restore(self, snapshot: Snapshot | None) -> None:
        """None starts afresh."""
        with self._lock:
            starts = [slot.spec.start for slot in self._slots]
            if not snapshot and self._is_bound and self._binding and starts == [x.shape for x in self._binding.state]:
                for slot, place in zip(self._slots, self._binding.state, strict=True):
                    place[...] = slot.spec.initial
            else:
                self._now, self._is_bound = snapshot, False

    def _sizes(self, given: Sequence[Array]) -> dict[Symbol, int]:
        sizes = solve(self._specs, [array.shape for array in given])
        return {symbol: sizes[symbol] for symbol in self._symbols}

    def _start(self, given: Sequence[Array]) -> Snapshot:
        sizes = self._sizes(given)
        return Snapshot([slot.start(sizes) for slot in self._slots], sizes)

    def _merged(self, given: Sequence[Array], now: Snapshot) -> list[Array]:
        both = [*given, *now.values]
        return [both[number] for number in self._order]

    def _explain(self, error: InputError, given: Sequence[Array], now: Snapshot) -> None:
        for symbol, size in self._sizes(given).items():
            if size != now.sizes[symbol]:
                raise InputError(
                    f"{symbol} is {size} in these inputs, and {now.sizes[symbol]} in the state that earlier calls "
                    "left; call reset() first, or use another session()"
                ) from error

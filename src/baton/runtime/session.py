"""The values that a model with state keeps from one call to the next.

The compiled program is a pure function of its inputs and its state. A session adds the state to each call's inputs, and
takes it out of the outputs again.
"""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from baton.base import dims
from baton.base.dims import Symbol
from baton.base.dtypes import Array
from baton.base.errors import BatonError, InputError
from baton.runtime.artifact import StateSpec, TensorSpec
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
            return np.full(shape, spec.initial, spec.initial.dtype)
        except (ValueError, MemoryError) as error:
            raise BatonError(f"the state {spec.input!r} cannot start with shape {list(shape)}: {error}") from error


@dataclass(frozen=True)
class Snapshot:
    """The state between two calls. No call writes to these arrays, so sessions may share them."""

    values: Sequence[Array]
    sizes: Mapping[Symbol, int]  # Those that it took from the first call's inputs, such as the batch.


class Session:
    """Calls take turns, and one that fails leaves the state as it was."""

    def __init__(self, program: Compiled) -> None:
        inputs = {spec.name: number for number, spec in enumerate(program.inputs)}
        outputs = {spec.name: number for number, spec in enumerate(program.outputs)}
        self._slots = [_Slot(spec, inputs, outputs) for spec in program.state]
        self._specs = given_inputs(program)
        self._symbols = {symbol for spec in program.state for size in spec.start for symbol in dims.symbols(size)}
        places = [*(inputs[spec.name] for spec in self._specs), *(slot.input for slot in self._slots)]
        self._order = sorted(range(len(places)), key=places.__getitem__)
        self._returned = [outputs[spec.name] for spec in returned_outputs(program)]
        self._lock = threading.Lock()
        self._now: Snapshot | None = None  # None until a call has given the sizes.

    def call(self, main: Caller, given: Sequence[Array]) -> list[Array]:
        with self._lock:
            now = self._now or self._start(given)
            try:
                outputs = main(self._merged(given, now))
            except InputError as error:
                self._explain(error, given, now)
                raise
            self._now = Snapshot([outputs[slot.output] for slot in self._slots], now.sizes)
        return [outputs[number] for number in self._returned]

    def arguments(self, given: Sequence[Array]) -> list[Array]:
        """All that the next call would pass to the program."""
        return self._merged(given, self.snapshot() or self._start(given))

    def snapshot(self) -> Snapshot | None:
        with self._lock:
            return self._now

    def restore(self, snapshot: Snapshot | None) -> None:
        """None starts afresh."""
        with self._lock:
            self._now = snapshot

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

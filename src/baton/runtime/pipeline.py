"""Running stages on threads of their own, so that each works on a different input at the same time."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from queue import Empty, SimpleQueue

from numpy.typing import ArrayLike

from baton.base import system
from baton.base.dtypes import Array
from baton.base.errors import BatonError, InputError, warn
from baton.runtime import pool
from baton.runtime.artifact import TensorSpec
from baton.runtime.inputs import gather
from baton.runtime.model import CompiledModel

Values = dict[Hashable, Array]

DEPTH = 2  # How many inputs may wait in front of a stage.


@dataclass(frozen=True)
class Stage:
    """A model, and the keys under which it finds its inputs and leaves its outputs among the values of a run."""

    model: CompiledModel
    reads: Mapping[str, Hashable]
    writes: Sequence[Hashable]
    cpus: frozenset[int] = frozenset()  # Where it may run; anywhere, if empty.


class _Channel:
    """A bounded queue that can be closed. It takes no Python lock, as the garbage collector may close it anywhere."""

    def __init__(self, capacity: int | None) -> None:
        self._items: SimpleQueue[Values | BaseException | None] = SimpleQueue()
        self._places: SimpleQueue[None] = SimpleQueue()
        self._bounded, self._closed = capacity is not None, False
        for _ in range(capacity or 0):
            self._places.put(None)

    def put(self, item: Values | BaseException) -> None:
        if self._bounded:
            self._places.get()
        if self._closed:
            self._places.put(None)  # For the next thread that waits.
        else:
            self._items.put(item)

    def get(self, block: bool = True) -> Values | BaseException | None:
        """None once it is closed. Without `block`, raises Empty rather than wait."""
        item = self._items.get(block)
        if self._closed:
            self._items.put(None)
            return None
        if self._bounded:
            self._places.put(None)
        return item

    def close(self) -> None:
        self._closed = True
        self._items.put(None)
        self._places.put(None)


class _Worker(threading.Thread):
    """It holds no reference to its `PipelineRunner`, so that one can be collected."""

    def __init__(self, stage: Stage, number: int, kept: Sequence[Hashable], source: _Channel, sink: _Channel) -> None:
        super().__init__(name=f"baton-stage-{number}", daemon=True)
        self._stage, self._number, self._kept, self._source, self._sink = stage, number, kept, source, sink
        self._cpus = _usable(stage.cpus, number)
        self.finished = 0

    def run(self) -> None:
        if self._cpus:
            with suppress(OSError):  # The process lost them after `_usable` looked.
                pool.pin(self._cpus)
        while (item := self._source.get()) is not None:
            item = item if isinstance(item, BaseException) else self._process(item)
            self.finished += 1
            self._sink.put(item)
            del item  # Once raised, an error refers to the frames of the caller, and so to the runner.

    def _process(self, values: Values) -> Values | BaseException:
        try:
            outputs = self._stage.model.run({name: values[key] for name, key in self._stage.reads.items()})
            values.update(zip(self._stage.writes, outputs.values(), strict=True))
            return {key: values[key] for key in self._kept if key in values}
        except BaseException as error:  # Even SystemExit: a thread that ended would leave the caller waiting.
            error.add_note(f"raised in stage {self._number} of the pipeline")
            return error


def _usable(cpus: frozenset[int], number: int) -> frozenset[int]:
    if cpus and not system.CAN_PIN:
        warn(f"stage {number} asks for CPUs {sorted(cpus)}, and only Linux can pin it to them")
        return frozenset()
    allowed = cpus & system.allowed_cpus()
    if allowed != cpus:
        warn(f"stage {number} asks for CPUs {sorted(cpus - allowed)}, which this process lacks")
    return allowed


def _stop(channels: Sequence[_Channel], workers: Sequence[_Worker]) -> None:
    for channel in channels:
        channel.close()
    for worker in workers:
        if worker.is_alive() and worker is not threading.current_thread():
            worker.join()


class PipelineRunner:
    """Takes the values of each run through the stages in turn. Its threads end with `close`, with it, or at exit."""

    def __init__(self, stages: Sequence[Stage], results: Sequence[Hashable]) -> None:
        channels = [*(_Channel(DEPTH) for _ in stages), _Channel(None)]  # The caller bounds `pending`.
        workers = []
        for number, stage in enumerate(stages):
            kept = [*results, *(key for later in stages[number + 1 :] for key in later.reads.values())]
            workers.append(_Worker(stage, number, kept, channels[number], channels[number + 1]))
        self._entrance, self._exit, self._last = channels[0], channels[-1], workers[-1]
        self._tickets: SimpleQueue[None] = SimpleQueue()  # One for each run whose result nobody has claimed.
        self._process = os.getpid()
        self._finalizer = weakref.finalize(self, _stop, channels, workers)
        for worker in workers:
            worker.start()

    @property
    def pending(self) -> int:
        """How many runs have been submitted and not collected."""
        return self._tickets.qsize()

    @property
    def finished(self) -> int:
        """How many runs have left the last stage."""
        return self._last.finished

    def submit(self, values: Values) -> None:
        """Waits while the first stage is behind. Nobody may write to the arrays afterwards."""
        self._check_open()
        self._entrance.put(values)
        self._check_open()
        self._tickets.put(None)

    def collect(self, wait: bool = True) -> Values | None:
        """The results of the oldest run, or the error that it met. None if there is no run, or none to be had now."""
        self._check_open()
        try:
            self._tickets.get_nowait()
        except Empty:
            return None
        try:
            item = self._exit.get(wait)
        except BaseException as error:  # After Ctrl-C too, the run is still there to be collected.
            self._tickets.put(None)
            if isinstance(error, Empty):
                return None
            raise
        if item is None:
            raise BatonError("the pipeline is closed")
        if isinstance(item, BaseException):
            try:
                raise item
            finally:
                del item  # Its traceback holds this frame.
        return item

    def close(self) -> None:
        """Drop the runs that are under way, and wait for the stages to return from the ones that they are at."""
        self._finalizer()

    def _check_open(self) -> None:
        if not self._finalizer.alive:
            raise BatonError("the pipeline is closed")
        if os.getpid() != self._process:
            raise BatonError("the pipeline's threads did not survive a fork; make the pipeline in the child process")


class Pipeline:
    """A model in stages, which work on successive inputs at the same time. `baton.pipeline` makes one."""

    def __init__(self, inputs: Sequence[TensorSpec], stages: Sequence[Stage]) -> None:
        self._inputs, self._stages = inputs, stages

    @property
    def input_names(self) -> tuple[str, ...]:
        return tuple(spec.name for spec in self._inputs)

    @property
    def output_names(self) -> tuple[str, ...]:
        return self._stages[-1].model.output_names

    @property
    def stages(self) -> int:
        return len(self._stages)

    def map(self, inputs: Iterable[Mapping[str, ArrayLike]]) -> Iterator[dict[str, Array]]:
        """The outputs for each dict of inputs, in order. An error is raised in its turn, after all earlier results.

        It reads at most two inputs ahead for each stage, on the caller's thread, and copies them. The threads start
        with the iteration and end with it.
        """
        if isinstance(inputs, Mapping) or not isinstance(inputs, Iterable):
            raise InputError(f"a pipeline takes an iterable of input dicts, not a {type(inputs).__name__}")
        return self._stream(iter(inputs))

    def __repr__(self) -> str:
        return f"<Pipeline of {self.stages} ({', '.join(self.input_names)}) -> ({', '.join(self.output_names)})>"

    def _stream(self, inputs: Iterator[Mapping[str, ArrayLike]]) -> Iterator[dict[str, Array]]:
        keys = dict(zip(self.output_names, self._stages[-1].writes, strict=True))
        with closing(PipelineRunner(self._stages, list(keys.values()))) as runner:

            def results(leave: int) -> Iterator[dict[str, Array]]:
                while (values := runner.collect(wait=runner.pending > leave)) is not None:
                    yield {name: values[key] for name, key in keys.items()}

            while True:
                try:
                    arrays = gather(self._inputs, next(inputs))
                except StopIteration:
                    break
                except Exception:
                    yield from results(leave=0)
                    raise
                runner.submit({name: array.copy() for name, array in zip(self.input_names, arrays, strict=True)})
                yield from results(leave=DEPTH * self.stages - 1)
            yield from results(leave=0)

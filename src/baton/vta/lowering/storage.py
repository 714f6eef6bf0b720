"""Where each buffer of a kernel lies: in DRAM, or in one of the memories on the chip."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from baton.te import tir
from baton.vta.environment import Environment
from baton.vta.errors import BufferOverflowError, LoweringError
from baton.vta.instructions import Instruction, Memory


class Place(NamedTuple):
    """In blocks of a memory on the chip; or where that is None, in bytes of DRAM."""

    memory: Memory | None
    start: int
    stop: int


class PendingInstruction(NamedTuple):
    """An instruction that has neither tokens nor a place for its micro-ops yet."""

    instruction: Instruction
    reads: tuple[Place, ...] = ()
    writes: tuple[Place, ...] = ()
    uops: bytes = b""


def memory_of(buffer: Any, env: Environment) -> Memory | None:
    scopes = {"global": None, env.inp_scope: Memory.INP, env.wgt_scope: Memory.WGT, env.acc_scope: Memory.ACC}
    if buffer.scope() not in scopes:
        raise LoweringError(f"{buffer.name} has the scope {buffer.scope()!r}, and VTA has {', '.join(scopes)}")
    return scopes[buffer.scope()]


def lanes_of(memory: Memory, env: Environment) -> int:
    """The values in one block."""
    return (env.BLOCK_OUT if memory == Memory.WGT else env.BATCH) * env.BLOCK_IN


class Storage:
    """Each memory on the chip is a stack. `shared` maps a buffer to the one that it overwrites in place."""

    def __init__(self, function: tir.PrimFunc, env: Environment, shared: Mapping[tir.Buffer, tir.Buffer]) -> None:
        self._env, self._shared = env, shared
        self._depths = {Memory.INP: env.INP_BUFF_DEPTH, Memory.WGT: env.WGT_BUFF_DEPTH, Memory.ACC: env.ACC_BUFF_DEPTH}
        self._places: dict[tir.Buffer, Place] = {}
        self.tops = dict.fromkeys(self._depths, 0)
        self.peaks = dict(self.tops)
        self.dram_bytes = 0
        self.arguments: dict[tir.Buffer, int] = {}
        for param in function.params:
            if not isinstance(param, tir.Buffer):
                raise LoweringError(f"a kernel for VTA takes only tensors, and {param} is a number")
            self.arguments[param] = self._in_dram(param).start

    def __getitem__(self, buffer: tir.Buffer) -> Place:
        while buffer in self._shared:
            buffer = self._shared[buffer]
        return self._places[buffer]

    @contextmanager
    def holding(self, buffer: tir.Buffer) -> Iterator[None]:
        memory, before = memory_of(buffer, self._env), dict(self.tops)
        if memory is None:
            self._in_dram(buffer)
        elif buffer not in self._shared:
            self._on_chip(buffer, memory)
        yield
        self.tops = before

    def _in_dram(self, buffer: tir.Buffer) -> Place:
        if buffer not in self._places:
            # An address counts blocks, so each buffer starts where one of any kind could.
            unit, start = max(self._env.WGT_ELEM_BYTES, self._env.ACC_ELEM_BYTES), self.dram_bytes
            self.dram_bytes += -(-math.prod(shape_of(buffer)) * np.dtype(buffer.dtype).itemsize // unit) * unit
            self._places[buffer] = Place(None, start, self.dram_bytes)
        return self._places[buffer]

    def _on_chip(self, buffer: tir.Buffer, memory: Memory) -> None:
        start, blocks = self.tops[memory], -(-math.prod(shape_of(buffer)) // lanes_of(memory, self._env))
        if start + blocks > self._depths[memory]:
            raise BufferOverflowError(
                f"{buffer.name} needs {blocks} blocks of the {memory.name.lower()} buffer, which has "
                f"{self._depths[memory] - start} of its {self._depths[memory]} left; compute it in smaller tiles"
            )
        self._places[buffer] = Place(memory, start, start + blocks)
        self.tops[memory] += blocks
        self.peaks[memory] = max(self.peaks[memory], self.tops[memory])


def shape_of(buffer: tir.Buffer) -> tuple[int, ...]:
    if len(shape := tuple(int(size) for size in buffer.shape if isinstance(size, int))) != buffer.ndim:
        raise LoweringError(f"{buffer.name} has the shape {list(buffer.shape)}, and VTA needs fixed sizes")
    return shape

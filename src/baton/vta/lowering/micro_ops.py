"""A nest of loops as the two that the hardware has, around micro-ops for the rest."""

from collections.abc import Iterator, Sequence
from copy import copy
from typing import Any

import numpy as np

from baton.te import tir
from baton.vta.environment import Environment
from baton.vta.instructions import MOST_ITERATIONS, MOST_SIZE, Array, Encoding, Gemm, Load, Loops, Memory
from baton.vta.lowering.nests import Access, Nest, Values
from baton.vta.lowering.storage import PendingInstruction, Storage

_UOP_BYTES = 4


class Sweep:
    """`model` in every iteration of `nest`, in any order. `accesses` are its dst, and any src and wgt."""

    def __init__(self, model: Loops, nest: Nest, accesses: Sequence[Access], env: Environment, encoding: Encoding):
        self._model, self._nest, self._accesses, self._encoding = model, nest, accesses, encoding
        self._most_uops = min(env.UOP_BUFF_DEPTH, MOST_SIZE)
        self._context = nest.context(accesses)
        self._known: dict[tuple[int, ...], list[tuple[Loops, bytes]]] = {}

    def steps(self, values: Values, storage: Storage) -> Iterator[PendingInstruction]:
        places = tuple(storage[access.buffer] for access in self._accesses)
        starts = [p.start + tir.evaluate(a.start, values) for p, a in zip(places, self._accesses, strict=True)]
        if (key := (*starts, *(values[variable] for variable in self._context))) not in self._known:
            self._known[key] = list(self._instructions(starts, values))
        for instruction, uops in self._known[key]:
            yield PendingInstruction(copy(instruction), places[1:], places[:1], uops)

    def _instructions(self, starts: Sequence[int], values: Values) -> Iterator[tuple[Loops, bytes]]:
        addresses = np.zeros((*self._nest.shape, 3), np.int64)
        for column, (start, access) in enumerate(zip(starts, self._accesses, strict=True)):
            addresses[..., column] = start + self._nest.over(access.offset, values)
        if not (taken := self._nest.holds(self._nest.guards, values)).any():
            return
        box = tuple(slice(along.min(), along.max() + 1) for along in np.argwhere(taken).T)
        addresses = addresses[box] if taken[box].all() else addresses[taken]
        instruction = copy(self._model)
        for level in ("out", "in"):
            addresses, iterations, factors = _longest_loop(addresses)
            setattr(instruction, f"iter_{level}", iterations)
            for name, factor in zip(("dst", "src", "wgt")[: 2 + isinstance(instruction, Gemm)], factors, strict=False):
                setattr(instruction, f"{name}_factor_{level}", factor)
        words = self._encoding.encode_uops(addresses)
        for first in range(0, len(words), self._most_uops):
            yield instruction, words[first : first + self._most_uops].tobytes()


def _longest_loop(addresses: Array) -> tuple[Array, int, list[int]]:
    """Of the runs of axes along which the addresses rise evenly, take out the one with the most iterations."""
    best: tuple[Any, ...] = addresses, 1, [0, 0, 0]
    for first in range(addresses.ndim - 1):
        for stop in range(first + 1, addresses.ndim):
            merged = addresses.reshape(*addresses.shape[:first], -1, *addresses.shape[stop:])
            if best[1] < (iterations := merged.shape[first]) <= MOST_ITERATIONS:
                steps = np.diff(merged, axis=first).reshape(-1, 3)
                if steps[0].min() < 0 or (steps != steps[0]).any():
                    break
                best = merged.take(0, first), iterations, steps[0].tolist()
    return best[0], best[1], best[2]


def with_uop_loads(
    steps: Sequence[PendingInstruction], address: int, env: Environment
) -> tuple[list[PendingInstruction], bytes]:
    """Also gives the micro-ops, to be put at `address`. They stay on the chip until its buffer is full."""
    result, table, top = [], bytearray(), 0
    in_dram: dict[bytes, int] = {}
    on_chip: dict[bytes, int] = {}
    for step in steps:
        if isinstance(instruction := step.instruction, Loops):
            count = len(step.uops) // _UOP_BYTES
            if step.uops not in in_dram:
                in_dram[step.uops] = (address + len(table)) // _UOP_BYTES
                table += step.uops
            if step.uops not in on_chip:
                if top + count > env.UOP_BUFF_DEPTH:
                    on_chip, top = {}, 0
                row: dict[str, Any] = {"y_size": 1, "x_size": count, "x_stride": count}
                result.append(
                    PendingInstruction(Load(memory_type=Memory.UOP, sram_base=top, dram_base=in_dram[step.uops], **row))
                )
                on_chip[step.uops], top = top, top + count
            instruction.uop_bgn, instruction.uop_end = on_chip[step.uops], on_chip[step.uops] + count
        result.append(step)
    return result, bytes(table)

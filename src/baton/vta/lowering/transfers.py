"""Stages with the DMA pragma, as loads and stores."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from baton.te import tir
from baton.vta.environment import Environment
from baton.vta.errors import LoweringError
from baton.vta.instructions import MOST_PADDING, MOST_SIZE, Array, Load, Memory, Store
from baton.vta.lowering.nests import Nest, Values
from baton.vta.lowering.storage import PendingInstruction, Storage, lanes_of, memory_of
from baton.vta.simulator.cycles import element_bytes


class _Run(NamedTuple):
    """Blocks that follow one another on the chip, and in DRAM too unless they are zeros."""

    chip: int
    dram: int | None
    length: int


class Copy:
    def __init__(self, nest: Nest, store: tir.BufferStore, env: Environment) -> None:
        source, self._conditions = _source(store)
        self._is_store = memory_of(store.buffer, env) is None
        chip, dram = (source, store) if self._is_store else (store, source)
        self._memory = _memory_type(chip.buffer, dram.buffer, self._is_store, env)
        if self._is_store and self._conditions:
            raise LoweringError(f"{store.buffer.name} has padding, which only a load can add")
        lanes, self._block_bytes = lanes_of(self._memory, env), element_bytes(self._memory, env)
        self._nest = nest.in_blocks(lanes, store.buffer.name, self._conditions)
        self._accesses = [self._nest.element(each.buffer, each.indices, lanes) for each in (chip, dram)]
        self._context = self._nest.context(self._accesses, self._conditions)
        self._patterns: dict[tuple[int, ...], list[dict[str, Any]]] = {}

    def steps(self, values: Values, storage: Storage) -> Iterator[PendingInstruction]:
        if (key := tuple(values[variable] for variable in self._context)) not in self._patterns:
            nest, taken = self._nest, self._nest.holds(self._nest.guards, values)
            on_chip, in_dram = (nest.over(access.offset, values)[taken] for access in self._accesses)
            is_data = nest.holds(self._conditions, values)[taken]
            self._patterns[key] = list(_rectangles(_runs(on_chip, in_dram, is_data)))
        chip, dram = (storage[access.buffer] for access in self._accesses)
        chip_start, dram_start = (tir.evaluate(access.start, values) for access in self._accesses)
        for fields in self._patterns[key]:
            transfer = (Store if self._is_store else Load)(memory_type=self._memory, **fields)
            transfer.sram_base += chip.start + chip_start
            transfer.dram_base += dram.start // self._block_bytes + dram_start if transfer.y_size else 0
            yield (
                PendingInstruction(transfer, (chip,), (dram,))
                if self._is_store
                else PendingInstruction(transfer, (dram,), (chip,))
            )


def _is_zero(value: tir.Expr) -> bool:
    return isinstance(value, tir.Const) and value.value == 0


def _source(store: tir.BufferStore) -> tuple[Any, list[tir.Expr]]:
    """The element that is copied, and the conditions under which it is; otherwise the value is zero."""
    value, conditions = store.value, []
    while not isinstance(value, tir.BufferLoad):
        match value:
            case tir.Apply(operation="cast", args=[inner]) if value.dtype == store.buffer.dtype:
                value = inner
            case (
                tir.Branch(condition=test, then=yes, otherwise=no) | tir.Apply(operation="select", args=[test, yes, no])
            ) if _is_zero(yes) or _is_zero(no):
                conditions.append(test if _is_zero(no) else ~test)
                value = yes if _is_zero(no) else no
            case _:
                raise LoweringError(
                    f"{store.buffer.name} is {store.value}, and DMA only copies, casts and pads with zeros"
                )
    return value, conditions


def _memory_type(chip: tir.Buffer, dram: tir.Buffer, is_store: bool, env: Environment) -> Memory:
    loads = {
        (Memory.INP, env.inp_dtype, env.inp_dtype): Memory.INP,
        (Memory.WGT, env.wgt_dtype, env.wgt_dtype): Memory.WGT,
        (Memory.ACC, env.acc_dtype, env.acc_dtype): Memory.ACC,
        (Memory.ACC, env.acc_dtype, env.out_dtype): Memory.ACC_8BIT,
        (Memory.ACC, env.out_dtype, env.out_dtype): Memory.ACC_8BIT,
    }
    stores = {(Memory.ACC, dtype, env.out_dtype): Memory.OUT for dtype in (env.acc_dtype, env.out_dtype)}
    route: Any = memory_of(chip, env), chip.dtype, dram.dtype
    if memory_of(dram, env) is None and route in (possible := stores if is_store else loads):
        if possible[route] == Memory.ACC_8BIT and not env.design.widens_loads:
            raise LoweringError(
                f"{dram.name} holds {dram.dtype}, and the TARGET {env.TARGET} loads accumulators only from "
                f"{env.acc_dtype}; pass it as that"
            )
        return possible[route]
    source, target = (f"{each.name} ({each.dtype}, {each.scope()})" for each in (dram, chip)[:: -1 if is_store else 1])
    raise LoweringError(
        f"no transfer goes from {source} to {target}: VTA loads {env.inp_dtype} inputs, {env.wgt_dtype} weights and "
        f"{env.acc_dtype} or {env.out_dtype} accumulators from DRAM, and stores accumulators as {env.out_dtype}"
    )


def _runs(chip: Array, dram: Array, is_data: Array) -> list[_Run]:
    order = np.argsort(chip, kind="stable")
    chip, dram, is_data = chip[order], dram[order], is_data[order]
    goes_on = (np.diff(chip) == 1) & (is_data[1:] == is_data[:-1]) & ((np.diff(dram) == 1) | ~is_data[1:])
    starts = [0, *(np.flatnonzero(~goes_on) + 1).tolist()] if chip.size else []
    return [
        _Run(int(chip[first]), int(dram[first]) if is_data[first] else None, min(stop - first, MOST_SIZE))
        for start, stop in zip(starts, [*starts[1:], chip.size], strict=False)
        for first in range(start, stop, MOST_SIZE)
    ]


def _rectangles(runs: list[_Run]) -> Iterator[dict[str, int]]:
    """Few transfers that cover the runs: each takes as many evenly spaced rows as it can, and the zeros around them."""
    rows = [run for run in runs if run.dram is not None]
    # The zeros that no transfer has taken yet, by where they start and by where they stop.
    starting = {run.chip: run.length for run in runs if run.dram is None}
    stopping = {start + length: length for start, length in starting.items()}
    done = 0
    while done < len(rows):
        first, (count, gap, stride) = rows[done], _evenly_spaced(rows, done, starting)
        before, pitch = stopping.pop(first.chip, 0), first.length + gap
        starting.pop(first.chip - before, None)
        left = min(before % pitch if count > 1 else before, MOST_PADDING, gap if count > 1 else before)
        if count > 1 and not gap - left <= min(starting.get(first.chip + count * pitch - gap, 0), MOST_PADDING):
            count, left = count - 1 if gap <= MOST_PADDING else 1, 0  # The last row lacks its zeros on the right.
        for row in rows[done : done + count - 1]:
            stopping.pop(row.chip + pitch, None)
            starting.pop(row.chip + row.length, None)
        end = rows[done + count - 1].chip + first.length
        after = starting.pop(end, 0)
        right = gap - left if count > 1 else min(after, MOST_PADDING)
        pitch = left + first.length + right
        above, below = (min(zeros // pitch, MOST_PADDING) for zeros in (before - left, after - right))
        base = first.chip - left - above * pitch
        yield from _zeros(first.chip - before, base)
        yield {
            "sram_base": base,
            "dram_base": first.dram or 0,
            "y_size": count,
            "x_size": first.length,
            "x_stride": stride,
            "y_pad_0": above,
            "y_pad_1": below,
            "x_pad_0": left,
            "x_pad_1": right,
        }
        if after:
            left_over = after - right - below * pitch
            starting[end + after - left_over] = stopping[end + after] = left_over
        done += count
    for start, length in starting.items():
        yield from _zeros(start, start + length)


def _evenly_spaced(rows: list[_Run], first: int, zeros: dict[int, int]) -> tuple[int, int, int]:
    """How many rows from `first` on are alike, the zeros between two of them, and their distance in DRAM."""

    def step(number: int) -> tuple[int, int] | None:
        row, following = rows[number : number + 2]
        gap, stride = following.chip - row.chip - row.length, (following.dram or 0) - (row.dram or 0)
        fits = following.length == row.length and 0 <= stride <= MOST_SIZE
        return (gap, stride) if fits and zeros.get(row.chip + row.length, 0) == gap else None

    if first + 1 == len(rows) or (spacing := step(first)) is None:
        return 1, 0, rows[first].length
    count = 2
    while first + count < len(rows) and count < MOST_SIZE and step(first + count - 1) == spacing:
        count += 1
    return count, *spacing


def _zeros(start: int, stop: int) -> Iterator[dict[str, int]]:
    for base in range(start, stop, MOST_SIZE):
        yield {"sram_base": base, "x_size": min(stop - base, MOST_SIZE), "y_pad_0": 1}

"""A lowered schedule as a function that Python can call."""

from __future__ import annotations

import ctypes
import itertools
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from baton.base import dims, dtypes
from baton.base import target as machines
from baton.base.dims import Dim, Symbol
from baton.base.dtypes import Array
from baton.base.errors import BatonError, InputError, ScheduleError
from baton.compiler.codegen.llvm.emit import emit
from baton.compiler.native import cache
from baton.compiler.native.assembler import Assembler
from baton.ir import loops
from baton.ir.te.kernel import KernelBuilder
from baton.ir.te.variables import VSCALE
from baton.runtime import abi, memory, native
from baton.runtime.abi import Context
from baton.runtime.ndarray import NDArray, from_dlpack
from baton.runtime.pool import Teams, shared_pool
from baton.te.buffers import Buffer
from baton.te.native import Emitter
from baton.te.outcalls import RAISED, Outcalls
from baton.te.statements import PrimFunc

_ENTRY = "baton_kernel"
_MOST_PLANS = 256


class Procedure(native.Bound):
    """Takes an array or a number for each parameter, and writes the outputs in place. Threads may share it."""

    def __init__(self, function: PrimFunc, target: machines.Target, threads: int | None = None) -> None:
        self.function, self.target, self._threads = function, target, threads or machines.available_cores()
        self._buffers = [param for param in function.params if isinstance(param, Buffer)]
        sizes = [size for param in function.params for size in (param.shape if isinstance(param, Buffer) else [param])]
        self._symbols = list({symbol: None for size in sizes for symbol in sorted(dims.symbols(size), key=str)})
        self._check_conditions({})

        kernel = KernelBuilder(target)
        flat = [loops.Buffer(buffer.name, buffer.dtype, dims.product(buffer.shape)) for buffer in self._buffers]
        emitter = Emitter(kernel, {b: kernel.view(each, b.shape) for b, each in zip(self._buffers, flat, strict=True)})
        emitter.run(function.body)
        self._code = kernel.finish(flat, self._symbols)
        source = emit(self._code, target)
        self.source, self._faults = source.named(_ENTRY), source.faults
        self._outcalls = Outcalls(emitter.outcalls, function.body)
        self._objects = Assembler().finish({cache.key(self.source): self.source})
        self._plans: dict[Any, tuple[list[int], list[int], int]] = {}
        self._arenas: list[Array] = []

    @cached_property
    def _entry(self) -> tuple[Callable[..., int], native.Library]:
        if reason := machines.incompatibility(self.target):
            raise BatonError(f"{self.function.name} cannot run here: {reason}")
        library = native.link([*self._objects, *self._outcalls.units], [_ENTRY], self._outcalls.imports)
        return abi.FUNCTION(library[_ENTRY]), library

    @cached_property
    def _teams(self) -> Teams:
        return shared_pool().teams(self._threads)

    def __deepcopy__(self, _: object) -> Procedure:
        return self  # Nothing about it changes.

    def __call__(self, *args: Any) -> None:
        function, pool, (entry, _library) = self.function, shared_pool(), self._entry
        if len(args) != len(function.params):
            names = ", ".join(param.name for param in function.params)
            raise InputError(f"{function.name} takes {len(function.params)} arguments ({names}), not {len(args)}")
        pairs = list(zip(function.params, args, strict=True))
        arrays = self._apart([self._array(param, arg) for param, arg in pairs if isinstance(param, Buffer)])
        numbers = {param: _whole(param, arg) for param, arg in pairs if isinstance(param, Symbol)}
        sizes, offsets, thread_bytes = self._plan(arrays, numbers)
        arena = self._arena(offsets[-1] + self._threads * thread_bytes)
        *scratch, end = (arena.ctypes.data + offset for offset in offsets)
        words = [*(array.ctypes.data for array in arrays), *scratch, *sizes]
        team = self._teams.acquire()
        context = (ctypes.c_int64 * Context.WORDS)(pool.launch, pool.clock, 0, 0, team.address, end, thread_bytes)
        try:
            status = entry(context, (ctypes.c_int64 * len(words))(*words))
        finally:
            self._teams.release(team)
            self._arenas.append(arena)
        if status == RAISED:
            raise self._outcalls.raised(ctypes.addressof(context))
        if status:
            raise InputError(f"{self._faults[status - 1].format(context[Context.FAULT_VALUE])}, in {function.name}")

    def _array(self, param: Buffer, arg: Any) -> Array:
        is_output, wanted = param in self.function.outputs, dtypes.to_numpy(param.dtype)
        where = f"the argument {param.name} of {self.function.name}"
        if isinstance(arg, int | float | np.generic) and not param.ndim and not is_output:
            return np.array(arg, wanted)
        if not hasattr(arg, "__dlpack__"):
            raise InputError(f"{where} must be an array, not {type(arg).__name__}")
        array = np.asarray(arg if isinstance(arg, np.ndarray | NDArray) else from_dlpack(arg))
        if array.dtype != wanted:
            raise InputError(f"{where} holds {array.dtype} values, and must hold {param.dtype}")
        is_plain = array.flags.c_contiguous and array.flags.aligned
        if is_output and not (is_plain and array.flags.writeable):
            raise InputError(f"{where} is an output, so it must be contiguous and writable")
        return array if is_plain else np.array(array, order="C")

    def _apart(self, arrays: list[Array]) -> list[Array]:
        """The kernel takes its outputs to overlap nothing, so an input that does is copied."""
        for written, other in itertools.permutations(range(len(arrays)), 2):
            if self._buffers[written] in self.function.outputs and np.may_share_memory(arrays[written], arrays[other]):
                if self._buffers[other] in self.function.outputs:
                    raise InputError(
                        f"the outputs {self._buffers[written].name} and {self._buffers[other].name} overlap"
                    )
                arrays[other] = arrays[other].copy()
        return arrays

    def _plan(self, arrays: Sequence[Array], numbers: dict[Symbol, int]) -> tuple[list[int], list[int], int]:
        """The values of the symbols, where each scratch buffer starts and the last ends, and a thread's bytes."""
        key = tuple(array.shape for array in arrays), tuple(numbers.values())
        if plan := self._plans.get(key):
            return plan
        known = _solve(self._buffers, key[0], numbers)
        self._check_conditions(known)
        values = {symbol: known[symbol] for symbol in self._symbols}
        needs = (max(dims.evaluate(buffer.bytes, values), 0) for buffer in self._code.scratch)
        offsets = [0, *itertools.accumulate(-(-need // abi.ALIGNMENT) * abi.ALIGNMENT for need in needs)]
        thread_bytes = max(dims.evaluate(self._code.thread_bytes, values), 0)
        if len(self._plans) >= _MOST_PLANS:
            self._plans.clear()
        plan = self._plans[key] = list(values.values()), offsets, thread_bytes
        return plan

    def _check_conditions(self, known: dict[Symbol, int]) -> None:
        values = {VSCALE: self.target.vector_bytes // 16, **known}
        for condition in self.function.conditions:
            iterations, extent = (dims.substitute(size, values) for size in (condition.left, condition.right))
            if isinstance(iterations - extent, int) and iterations != extent:
                raise ScheduleError(
                    f"a split with disable_predication makes {iterations} iterations over an axis of {extent}"
                )

    def _arena(self, size: int) -> Array:
        try:
            arena = self._arenas.pop()
        except IndexError:
            return memory.allocate(size)
        return arena if arena.size >= size else memory.allocate(size)


def _whole(param: Symbol, arg: Any) -> int:
    dtype = getattr(param, "dtype", "int64")
    if not isinstance(arg, int | np.integer) or not dtypes.lowest(dtype) <= arg <= dtypes.highest(dtype):
        raise InputError(f"the argument {param.name} must be a whole number that {dtype} holds, not {arg!r}")
    return int(arg)


def _solve(buffers: Sequence[Buffer], shapes: Sequence[tuple[int, ...]], given: dict[Symbol, int]) -> dict[Symbol, int]:
    """The values of the symbols that give the buffers these shapes. A size such as `n + 2` tells one too."""
    known = dict(given)
    pairs = [p for b, s in zip(buffers, shapes, strict=True) if b.ndim == len(s) for p in zip(b.shape, s, strict=True)]
    for size, actual in sorted(pairs, key=lambda pair: not isinstance(pair[0], Symbol)) * 2:
        if isinstance(rest := dims.substitute(size, known), Dim) and len(rest.symbols) == 1:
            [symbol] = rest.symbols
            if isinstance(slope := dims.coefficient(rest, symbol), int):
                known[symbol] = max(dims.evaluate(actual - rest + slope * symbol, {}) // slope, 0)
    for buffer, shape in zip(buffers, shapes, strict=True):
        expected = tuple(dims.substitute(size, known) for size in buffer.shape)
        used = sorted({symbol for size in buffer.shape for symbol in dims.symbols(size)}, key=str)
        if len(shape) == buffer.ndim and (open_ := [s for s in used if known.get(s, -1) < 0]):
            raise InputError(
                f"{open_[0]} is in the shape of {buffer.name}: list it among the arguments, and pass a size"
            )
        if expected != shape:
            values = "".join(f"; {symbol} is {known[symbol]}" for symbol in used if symbol in known)
            raise InputError(
                f"the argument {buffer.name} has shape {dims.format_shape(shape)}, "
                f"and must have {dims.format_shape(buffer.shape)}{values}"
            )
    return known

"""What each instruction does to the memories, a whole instruction at a time."""

from collections import Counter, defaultdict
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from baton import BatonError
from baton.vta.environment import Environment
from baton.vta.instructions import Alu, Array, Encoding, Gemm, Load, Loops, Memory, Operation, Store, Transfer
from baton.vta.simulator.cycles import element_bytes
from baton.vta.simulator.hazards import Guard
from baton.vta.simulator.queues import Executed

_OPERATIONS: dict[int, Callable[[Array, Array], Array]] = {
    Operation.MIN: np.minimum,
    Operation.MAX: np.maximum,
    Operation.ADD: np.add,
    Operation.SHR: lambda value, amount: value >> np.maximum(amount, 0) << np.maximum(-amount, 0),
    Operation.MUL: np.multiply,
}
_MOST_PLANS = 64


class _Product(NamedTuple):
    """Accumulators that all take the same sequence of weights, so that one matrix product serves them."""

    sums: Array
    inputs: Array  # A row of addresses for each sum.
    weights: Array


class _Plan(NamedTuple):
    touched: list[Array]  # The distinct addresses of the accumulators, inputs and weights.
    products: list[_Product]


class Machine:
    def __init__(self, env: Environment, encoding: Encoding, dram: Array) -> None:
        self._env, self._encoding, self._dram = env, encoding, dram
        self._buffers = {
            Memory.UOP: np.zeros(env.UOP_BUFF_DEPTH, "<u4"),
            Memory.WGT: np.zeros((env.WGT_BUFF_DEPTH, env.BLOCK_OUT, env.BLOCK_IN), env.wgt_dtype),
            Memory.INP: np.zeros((env.INP_BUFF_DEPTH, env.BATCH, env.BLOCK_IN), env.inp_dtype),
            Memory.ACC: np.zeros((env.ACC_BUFF_DEPTH, env.BATCH, env.BLOCK_OUT), env.acc_dtype),
        }
        self._guards = {
            memory: Guard(f"the {memory.name.lower()} buffer", len(cells)) for memory, cells in self._buffers.items()
        }
        self._grain = min(element_bytes(memory, env) for memory in Memory)
        self._dram_guard = Guard(f"the DRAM, in words of {self._grain} bytes", dram.size // self._grain)
        self._plans: dict[tuple[object, ...], _Plan] = {}
        self.counters = Counter[str]()

    def execute(self, executed: Executed) -> None:
        match instruction := executed.instruction:
            case Load() if instruction.x_size:
                self._load(executed, instruction)
            case Store() if instruction.x_size:
                self._store(executed, instruction)
            case Gemm() if instruction.iterations:
                self._gemm(executed, instruction)
            case Alu() if instruction.iterations:
                self._alu(executed, instruction)

    def _load(self, executed: Executed, load: Load) -> None:
        is_narrow = load.memory_type == Memory.ACC_8BIT
        if not is_narrow and load.memory_type not in self._buffers:
            raise BatonError(f"there is no memory {load.memory_type} to load")
        memory = Memory.ACC if is_narrow else Memory(load.memory_type)
        cells = self._on_chip(executed, load, memory)
        blocks, places = self._in_dram(executed, load, self._env.out_dtype if is_narrow else cells.dtype)
        cells[...] = 0
        inside = cells[load.y_pad_0 :, load.x_pad_0 :][: load.y_size, : load.x_size]
        inside[...] = blocks[places].reshape(inside.shape)
        self.counters[f"{memory.name.lower()}_load_nbytes"] += places.size * element_bytes(load.memory_type, self._env)

    def _store(self, executed: Executed, store: Store) -> None:
        if store.memory_type != Memory.OUT or store.padded_shape != (store.y_size, store.x_size):
            raise BatonError("a store takes the memory OUT, and no padding")
        cells = self._on_chip(executed, store, Memory.ACC)
        blocks, places = self._in_dram(executed, store, self._env.out_dtype)
        blocks[places] = cells.reshape(*places.shape, blocks.shape[1]).astype(blocks.dtype)
        self.counters["out_store_nbytes"] += places.size * self._env.OUT_ELEM_BYTES

    def _on_chip(self, executed: Executed, transfer: Transfer, memory: Memory) -> Array:
        (rows, columns), buffer, guard = transfer.padded_shape, self._buffers[memory], self._guards[memory]
        guard.check_range(stop := transfer.sram_base + rows * columns)
        guard.touch(executed, np.arange(transfer.sram_base, stop), writes=isinstance(transfer, Load))
        return buffer[transfer.sram_base : stop].reshape(rows, columns, *buffer.shape[1:])

    def _in_dram(self, executed: Executed, transfer: Transfer, dtype: str | np.dtype) -> tuple[Array, Array]:
        """The DRAM as blocks of this transfer's kind, and which of them it moves."""
        size = element_bytes(transfer.memory_type, self._env)
        rows = transfer.dram_base + transfer.x_stride * np.arange(transfer.y_size)
        places, grains = rows[:, None] + np.arange(transfer.x_size), size // self._grain
        self._dram_guard.touch(
            executed, places[..., None] * grains + np.arange(grains), writes=isinstance(transfer, Store)
        )
        return self._dram[: self._dram.size // size * size].reshape(-1, size).view(dtype), places

    def _uops(self, loops: Loops) -> Array:
        self._guards[Memory.UOP].check_range(loops.uop_end)
        return self._buffers[Memory.UOP][loops.uop_bgn : loops.uop_end]

    def _addresses(self, loops: Loops) -> Array:
        """Those of dst, src and wgt, for each iteration in order."""
        outer, inner = _factors(loops)
        steps = np.arange(loops.iter_out)[:, None, None] * outer + np.arange(loops.iter_in)[:, None] * inner
        return np.asarray(steps[:, :, None] + self._encoding.decode_uops(self._uops(loops))).reshape(-1, 3).T

    def _gemm(self, executed: Executed, gemm: Gemm) -> None:
        acc, inp, wgt = (self._buffers[memory] for memory in (Memory.ACC, Memory.INP, Memory.WGT))
        if gemm.reset_reg:
            self._guards[Memory.ACC].touch(executed, sums := self._addresses(gemm)[0], writes=True)
            acc[sums] = 0
            return
        key = self._uops(gemm).tobytes(), gemm.iter_out, gemm.iter_in, _factors(gemm)
        if key not in self._plans:
            if len(self._plans) >= _MOST_PLANS:
                self._plans.clear()
            self._plans[key] = _planned(self._addresses(gemm))
        for memory, addresses in zip((Memory.ACC, Memory.INP, Memory.WGT), self._plans[key].touched, strict=True):
            self._guards[memory].touch(executed, addresses, writes=memory == Memory.ACC)
        # Sums of products of such narrow integers are exact in float64, whose matrix product is the quick one.
        rows = inp.swapaxes(0, 1).astype(np.float64)
        for sums, inputs, weights in self._plans[key].products:
            left = rows.take(inputs, axis=1).reshape(self._env.BATCH, len(sums), -1)
            right = wgt[weights].swapaxes(1, 2).astype(np.float64).reshape(-1, self._env.BLOCK_OUT)
            acc[sums] += (left @ right).swapaxes(0, 1).astype(np.int64).astype(acc.dtype)
        self.counters["gemm_counter"] += gemm.iterations

    def _alu(self, executed: Executed, alu: Alu) -> None:
        if (operation := _OPERATIONS.get(alu.alu_opcode)) is None:
            raise BatonError(f"the ALU has no operation {alu.alu_opcode}")
        acc, (targets, sources, _) = self._buffers[Memory.ACC], self._addresses(alu)
        self._guards[Memory.ACC].touch(executed, targets, writes=True)
        if not alu.use_imm:
            self._guards[Memory.ACC].touch(executed, sources, writes=False)
        written = np.bincount(targets, minlength=len(acc))
        is_chained = written.max() > 1 or (not alu.use_imm and written[sources[sources != targets]].any())
        for part in range(len(targets)) if is_chained else [slice(None)]:
            operand = np.array(alu.imm, acc.dtype) if alu.use_imm else acc[sources[part]]
            acc[targets[part]] = operation(acc[targets[part]], operand)
        self.counters["alu_counter"] += alu.iterations


def _factors(loops: Loops) -> tuple[tuple[int, ...], ...]:
    outer, inner = (loops.wgt_factor_out, loops.wgt_factor_in) if isinstance(loops, Gemm) else (0, 0)
    return (loops.dst_factor_out, loops.src_factor_out, outer), (loops.dst_factor_in, loops.src_factor_in, inner)


def _planned(addresses: Array) -> _Plan:
    sums, inputs, weights = addresses[:, np.argsort(addresses[0], kind="stable")]
    starts = np.flatnonzero(np.diff(sums, prepend=-1))
    alike = defaultdict[bytes, list[int]](list)
    for start, stop in zip(starts.tolist(), [*starts[1:].tolist(), len(sums)], strict=True):
        alike[weights[start:stop].tobytes()].append(start)
    products = []
    for sequence, firsts in alike.items():
        taken = np.frombuffer(sequence, weights.dtype)
        products.append(_Product(sums[firsts], inputs[np.add.outer(firsts, np.arange(len(taken)))], taken))
    return _Plan([np.flatnonzero(np.bincount(each)) for each in addresses], products)

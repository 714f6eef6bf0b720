"""The instruction set, in the bit layout that apache/tvm-vta publishes.

An instruction has 128 bits and a micro-op 32. Fields count from the lowest bit in the order in which they are declared
here, and one that would straddle the two 64-bit halves starts the second.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, fields
from enum import IntEnum
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from baton import BatonError
from baton.vta.environment import Environment

__all__ = ["Alu", "Encoding", "Finish", "Gemm", "Instruction", "Load", "Memory", "Operation", "Queue", "Store"]

Array = NDArray[Any]

INSTRUCTION_BYTES = 16
MOST_PADDING, MOST_SIZE, MOST_ITERATIONS = 2**4 - 1, 2**16 - 1, 2**14 - 1
IMMEDIATES = range(-(2**15), 2**15)


class Memory(IntEnum):
    UOP = 0
    WGT = 1
    INP = 2
    ACC = 3
    OUT = 4  # The low bits of the accumulators, to store.
    ACC_8BIT = 5  # The accumulators, to load from values as narrow as the outputs.


class Operation(IntEnum):
    MIN = 0
    MAX = 1
    ADD = 2
    SHR = 3  # By a negative amount, it shifts left.
    MUL = 4


class Queue(IntEnum):
    """Tokens pass between neighbours."""

    LOAD = 0
    COMPUTE = 1
    STORE = 2


@dataclass(kw_only=True)
class Instruction:
    """It starts once it has a token from each queue that it pops. When it ends, each that it pushes gets one."""

    opcode: ClassVar[int]
    pop_prev_dep: bool = False
    pop_next_dep: bool = False
    push_prev_dep: bool = False
    push_next_dep: bool = False

    @property
    def queue(self) -> Queue:
        return Queue.COMPUTE


@dataclass(kw_only=True)
class Transfer(Instruction):
    """`y_size` rows of `x_size` elements, which start `x_stride` apart in DRAM. Both addresses count elements."""

    memory_type: int
    sram_base: int = 0
    dram_base: int = 0
    y_size: int = 0
    x_size: int = 0
    x_stride: int = 0
    y_pad_0: int = 0
    y_pad_1: int = 0
    x_pad_0: int = 0
    x_pad_1: int = 0

    @property
    def padded_shape(self) -> tuple[int, int]:
        """Of what it covers on the chip. Without columns it only passes tokens."""
        rows, columns = self.y_pad_0 + self.y_size + self.y_pad_1, self.x_pad_0 + self.x_size + self.x_pad_1
        return (rows, columns) if self.x_size else (0, 0)


@dataclass(kw_only=True)
class Load(Transfer):
    """It puts zeros around the rows."""

    opcode = 0

    @property
    def queue(self) -> Queue:
        return Queue.LOAD if self.memory_type in (Memory.INP, Memory.WGT) else Queue.COMPUTE


@dataclass(kw_only=True)
class Store(Transfer):
    opcode = 1

    @property
    def queue(self) -> Queue:
        return Queue.STORE


@dataclass(kw_only=True)
class Loops(Instruction):
    """Two loops around the micro-ops from `uop_bgn` up to `uop_end`. An iteration adds the factors to addresses."""

    reset_reg: bool = False
    uop_bgn: int = 0
    uop_end: int = 0
    iter_out: int = 1
    iter_in: int = 1
    dst_factor_out: int = 0
    dst_factor_in: int = 0
    src_factor_out: int = 0
    src_factor_in: int = 0

    @property
    def iterations(self) -> int:
        return self.iter_out * self.iter_in * max(self.uop_end - self.uop_bgn, 0)


@dataclass(kw_only=True)
class Gemm(Loops):
    """acc[dst] += inp[src] times the transpose of wgt[wgt]; or with `reset_reg`, acc[dst] = 0."""

    opcode = 2
    wgt_factor_out: int = 0
    wgt_factor_in: int = 0


@dataclass(kw_only=True)
class Finish(Instruction):
    opcode = 3


@dataclass(kw_only=True)
class Alu(Loops):
    """acc[dst] = operation(acc[dst], imm if use_imm else acc[src])."""

    opcode = 4
    alu_opcode: int
    use_imm: bool = False
    imm: int = 0


_KINDS: dict[int, type[Instruction]] = {kind.opcode: kind for kind in (Load, Store, Gemm, Finish, Alu)}
_OPCODE_BITS = 3
_BITS = {"memory_type": 3, "sram_base": 16, "dram_base": 32, "y_size": 16, "x_size": 16, "x_stride": 16}
_BITS |= {"y_pad": 4, "x_pad": 4, "iter": 14, "alu_opcode": 3, "imm": 16}


class _Field(NamedTuple):
    name: str
    start: int
    bits: int
    lowest: int


class Encoding:
    """The fields that address a buffer are as wide as it is deep, so the layout depends on the hardware."""

    def __init__(self, env: Environment) -> None:
        depths = env.UOP_BUFF_DEPTH, env.INP_BUFF_DEPTH, env.WGT_BUFF_DEPTH, env.ACC_BUFF_DEPTH
        uop, inp, wgt, acc = (depth.bit_length() - 1 for depth in depths)
        bits = _BITS | {"uop_bgn": uop, "uop_end": uop + 1, "dst_factor": acc, "wgt_factor": wgt}
        self._fields = {
            kind: _laid_out(kind, bits | {"src_factor": acc if kind is Alu else inp}) for kind in _KINDS.values()
        }
        widths = np.array([acc, max(acc, inp), wgt])
        self._uop_starts, self._uop_limits = widths.cumsum() - widths, 1 << widths
        if widths.sum() > 32 or any(each[-1].start + each[-1].bits > 128 for each in self._fields.values()):
            raise BatonError(
                f"the buffers of {env.MODEL} hold too many blocks for an instruction or a micro-op to address; "
                "lower a LOG_..._BUFF_SIZE"
            )

    def encode(self, instructions: Iterable[Instruction]) -> bytes:
        return b"".join(map(self._encoded, instructions))

    def _encoded(self, instruction: Instruction) -> bytes:
        word, values = instruction.opcode, vars(instruction)
        for name, start, bits, lowest in self._fields[type(instruction)]:
            if (value := int(values[name])) - lowest >> bits:
                raise BatonError(f"{name} of {type(instruction).__name__} has {bits} bits, and cannot hold {value}")
            word |= value % (1 << bits) << start
        return word.to_bytes(INSTRUCTION_BYTES, "little")

    def decode(self, stream: bytes) -> list[Instruction]:
        if len(stream) % INSTRUCTION_BYTES:
            raise BatonError(f"{len(stream)} bytes are not a whole number of {INSTRUCTION_BYTES}-byte instructions")
        instructions: list[Instruction] = []
        for offset in range(0, len(stream), INSTRUCTION_BYTES):
            word = int.from_bytes(stream[offset : offset + INSTRUCTION_BYTES], "little")
            if (kind := _KINDS.get(opcode := word % (1 << _OPCODE_BITS))) is None:
                raise BatonError(f"instruction {len(instructions)} has the unknown opcode {opcode}")
            values: dict[str, Any] = {
                name: ((word >> start) - lowest) % (1 << bits) + lowest
                for name, start, bits, lowest in self._fields[kind]
            }
            instructions.append(kind(**values))
        return instructions

    def encode_uops(self, uops: Array | list[tuple[int, int, int]]) -> Array:
        """A 32-bit word for each row of three addresses: dst, src and wgt."""
        rows = np.asarray(uops, np.int64).reshape(-1, 3)
        if ((rows < 0) | (rows >= self._uop_limits)).any():
            raise BatonError(f"the addresses of a micro-op must be below {self._uop_limits.tolist()}")
        return np.asarray((rows << self._uop_starts).sum(axis=1), "<u4")

    def decode_uops(self, words: Array) -> Array:
        return np.asarray((words.astype(np.int64)[:, None] >> self._uop_starts) % self._uop_limits)


def _laid_out(kind: type[Instruction], widths: dict[str, int]) -> list[_Field]:
    laid, start = [], _OPCODE_BITS
    for field in fields(kind):
        bits = widths.get(field.name) or widths.get(field.name.rpartition("_")[0], 1)
        start = 64 if start < 64 < start + bits else start
        laid.append(_Field(field.name, start, bits, IMMEDIATES.start if field.name == "imm" else 0))
        start += bits
    return laid

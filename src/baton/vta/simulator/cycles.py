"""How long an instruction takes. This is a model, and was fitted to no hardware; docs/vta.md states it."""

from baton.vta.environment import Environment
from baton.vta.instructions import Alu, Gemm, Instruction, Memory, Transfer

FETCH = 2  # 128 bits over the bus.
BUS_BYTES = 8
DMA_LATENCY, ROW_LATENCY = 32, 4
PIPELINE_DEPTH = 8
ALU_ITERATION = 2  # It reads two operands through one port.


def element_bytes(memory: int, env: Environment) -> int:
    """In DRAM."""
    sizes: dict[int, int] = {
        Memory.UOP: 4,
        Memory.WGT: env.WGT_ELEM_BYTES,
        Memory.INP: env.INP_ELEM_BYTES,
        Memory.ACC: env.ACC_ELEM_BYTES,
    }
    return sizes.get(memory, env.OUT_ELEM_BYTES)


def transfer_cycles(rows: int, row_bytes: int) -> int:
    return DMA_LATENCY + rows * (ROW_LATENCY + -(-row_bytes // BUS_BYTES))


def duration(instruction: Instruction, env: Environment) -> int:
    match instruction:
        case Transfer(y_size=rows, x_size=columns) if columns:
            zeros = instruction.padded_shape[0] * instruction.padded_shape[1] - rows * columns
            return transfer_cycles(rows, columns * element_bytes(instruction.memory_type, env)) + zeros
        case Gemm():
            return PIPELINE_DEPTH + instruction.iterations
        case Alu():
            return PIPELINE_DEPTH + ALU_ITERATION * instruction.iterations
    return 1

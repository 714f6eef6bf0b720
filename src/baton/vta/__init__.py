"""VTA, the open tensor accelerator, from a quantized network down to its instructions. See docs/vta.md.

It is built on Baton's public names alone, as a back end from outside would be.
"""

from baton.vta import instructions, simulator, testing, top
from baton.vta.build_module import build, build_config, estimate_cycles, lower, program_fpga, reconfig_runtime
from baton.vta.environment import Environment, get_env
from baton.vta.errors import BufferOverflowError, DeadlockError, LoweringError, MissingTokenError
from baton.vta.offload.backend import Backend
from baton.vta.program import Program

__all__ = [
    "Backend",
    "BufferOverflowError",
    "DeadlockError",
    "Environment",
    "LoweringError",
    "MissingTokenError",
    "Program",
    "build",
    "build_config",
    "estimate_cycles",
    "get_env",
    "instructions",
    "lower",
    "program_fpga",
    "reconfig_runtime",
    "simulator",
    "testing",
    "top",
]

"""From the loops of a schedule to a program.

The instruction set has no branch, so the outer loops are run here. Each innermost nest becomes transfers, or the two
hardware loops around micro-ops. Then come the loads of the micro-ops, and last the tokens.
"""

from baton.te import tir
from baton.vta.environment import Environment
from baton.vta.instructions import Encoding
from baton.vta.lowering.micro_ops import with_uop_loads
from baton.vta.lowering.storage import shape_of
from baton.vta.lowering.tokens import synchronized
from baton.vta.lowering.unrolling import Unroller
from baton.vta.program import Argument, Program


def assemble(function: tir.PrimFunc, env: Environment) -> Program:
    encoding = Encoding(env)
    unroller = Unroller(function, env, encoding)
    arguments = tuple(
        Argument(param.name, shape_of(param), param.dtype, param in function.outputs, address)
        for param, address in unroller.storage.arguments.items()
    )
    steps = unroller.steps(function.body, {}, "")
    steps, uops = with_uop_loads(steps, unroller.storage.dram_bytes, env)
    return Program(env, arguments, encoding.encode(synchronized(steps)), uops, unroller.storage.dram_bytes)

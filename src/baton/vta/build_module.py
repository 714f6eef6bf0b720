"""Building schedules for VTA."""

from collections.abc import Sequence
from typing import Any

from baton import BatonError, relay, te
from baton.relay.backend import Target
from baton.vta.environment import get_env
from baton.vta.lowering import assemble
from baton.vta.program import Program


def build(inputs: Any, args: Sequence[Any] | None = None, target: Any = None, *others: Any, **options: Any) -> Any:
    """As `te.build`, where "ext_dev" and no target at all mean VTA. The module's `entry_func` is a `Program`."""
    if target is None or (Target(target).kind.name == "ext_dev" and not Target(target).device_name):
        target = get_env().target
    return te.build(inputs, args, target, *others, **options)


def lower(*args: Any, **kwargs: Any) -> Any:
    """As `te.lower`: the loops, with their scopes and pragmas. For the instructions, print a `Program`."""
    return te.lower(*args, **kwargs)


def estimate_cycles(schedule: te.Schedule, tensors: Sequence[te.Tensor]) -> int:
    """What the simulator's model gives for a schedule. `autotvm.EstimateRunner` takes this function."""
    return assemble(te.lower(schedule, list(tensors))["main"], get_env()).cycles


def build_config(debug_flag: int = 0, **kwargs: Any) -> relay.transform.PassContext:
    """A `PassContext` with these options. Lowering for VTA needs no passes of its own, nor any `debug_flag`."""
    return relay.transform.PassContext(**kwargs)


def reconfig_runtime(remote: Any) -> None:
    """Each program carries its hardware description, so a simulated session needs nothing."""
    _require_simulator(remote)


def program_fpga(remote: Any, bitstream: str | None = None) -> None:
    """The simulator takes its shape from the environment. No board has a driver, so a bitstream is an error."""
    _require_simulator(remote)
    if bitstream is not None:
        raise BatonError(f"Baton cannot program an FPGA with {bitstream}; VTA runs on its simulator")


def _require_simulator(remote: Any) -> None:
    if not isinstance(remote, relay.backend.LocalSession):
        raise BatonError(f"VTA runs on its simulator, in a LocalSession, and not through {type(remote).__name__}")


te.register_target("vta", lambda function, _: assemble(function, get_env()), loader=Program.from_bytes)

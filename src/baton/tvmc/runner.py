"""The last step."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from baton.base.errors import ArgumentError, InputError, UnsupportedError
from baton.relay.backend.debug_executor import GraphModuleDebug
from baton.relay.backend.library import load_module
from baton.runtime.artifact import TensorSpec
from baton.runtime.inputs import filled
from baton.runtime.ndarray import Device
from baton.tvmc.model import TVMCPackage, TVMCResult


def run_module(
    tvmc_package: TVMCPackage,
    device: str = "cpu",
    hostname: str | None = None,
    port: int | str = 9090,
    rpc_key: str | None = None,
    inputs: Mapping[str, ArrayLike] | None = None,
    fill_mode: str = "random",
    benchmark: bool = False,
    repeat: int = 10,
    number: int = 10,
    profile: bool = False,
    end_to_end: bool = False,
    options: Mapping[str, Any] | None = None,
) -> TVMCResult:
    """Run a package on this machine. Inputs that are not given are "random", "zeros" or "ones"."""
    if not isinstance(tvmc_package, TVMCPackage):
        raise ArgumentError(f"run takes the TVMCPackage that compile gives, not a {type(tvmc_package).__name__}")
    if device != "cpu" or hostname or rpc_key:
        raise UnsupportedError("Baton runs a package on the CPU of the machine that it is on: it has no RPC or devices")
    if tvmc_package.type != "classic":
        raise UnsupportedError(f"{tvmc_package.package_path} is for a program in C to link; compile a package to run")
    if fill_mode not in ("random", "zeros", "ones"):
        raise ArgumentError(f'the fill mode is "random", "zeros" or "ones", not {fill_mode!r}')
    executor = GraphModuleDebug(load_module(tvmc_package.package_path)["default"](Device()), [Device()], "", None)
    arrays: dict[str, Any] = dict(inputs or {})
    (shapes, dtypes), random = executor.get_input_info(), np.random.default_rng(0)
    if unknown := arrays.keys() - shapes.keys():
        raise InputError(f"there is no input {min(unknown)!r}; the inputs are {', '.join(map(repr, shapes))}")
    for name in [name for name in shapes if name not in arrays]:
        shape = tuple(size if isinstance(size, int) else 1 for size in shapes[name])
        arrays[name] = filled(TensorSpec(name, shape, dtypes[name]), shape, fill_mode, random)
    for name, array in arrays.items():
        executor.set_input(name, array)
    executor.module["run"]()
    if profile:
        print(executor.profile())
    times = None
    if benchmark:
        times = executor.benchmark(Device(), repeat=repeat, number=number, end_to_end=end_to_end, **arrays)
    return TVMCResult({f"output_{n}": executor.get_output(n).numpy() for n in range(executor.get_num_outputs())}, times)

"""Compiling for the virtual machine."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from baton import ir
from baton.base.errors import BatonError
from baton.compiler.models import build_program
from baton.compiler.options import Options
from baton.compiler.state import plan_state
from baton.ir import Function, GlobalVar, IRModule
from baton.ir.state import state_of
from baton.relay.backend.executable import Executable
from baton.relay.backend.executors import VMExecutor
from baton.relay.backend.frozen import digests
from baton.relay.backend.preparation import as_module, current_precision, offloaded, prepare, with_entry
from baton.relay.backend.virtual_machine import VirtualMachine
from baton.runtime.ndarray import NDArray, array
from baton.te import targets

__all__ = ["Executable", "VMCompiler", "VMExecutor", "VirtualMachine", "compile"]


def compile(
    mod: IRModule | Function, target: Any = None, target_host: Any = None, params: Mapping[str, Any] | None = None
) -> Executable:
    """Compile `main`, with `params` as constants, and the functions that it reaches; without a `main`, all of them."""
    targets.check_host(target, target_host)
    machine, module = targets.resolve(targets.for_bytecode(target)), offloaded(_prepared(mod, target, params), target)
    entries = {name.name_hint: f for name, f in module.functions.items() if _is_entry(name, f)}
    program = build_program(module, entries, Options(machine, current_precision()))
    state = plan_state(program, state_of(module)) if "main" in module else ()
    return Executable(replace(program, frozen=digests(as_module(mod), params), state=state))


def _prepared(mod: IRModule | Function, target: Any, params: Mapping[str, Any] | None) -> IRModule:
    module = as_module(mod)
    with targets.describe(target):
        return ir.infer_types(prepare(with_entry(module, module["main"]) if "main" in module else module, params))


def _is_entry(name: GlobalVar, function: Function) -> bool:
    """The others become part of their callers."""
    return name.name_hint == "main" or not any(map(function.attrs.get, ("Inline", "Primitive", "Compiler")))


class VMCompiler:
    """`compile`, in steps."""

    def __init__(self) -> None:
        self._params: dict[str, NDArray] = {}
        self._executable: Executable | None = None

    def set_params(self, params: Mapping[str, Any]) -> None:
        self._params |= {name: array(v.value if isinstance(v, ir.Constant) else v) for name, v in params.items()}

    def get_params(self) -> dict[str, NDArray]:
        return dict(self._params)

    def lower(self, mod: IRModule | Function, target: Any = None, target_host: Any = None) -> None:
        self._executable = compile(mod, target, target_host, self._params)

    def codegen(self) -> None:
        """`lower` makes the machine code too, so this only checks that it was called."""
        self.get_exec()

    def optimize(
        self,
        mod: IRModule | Function,
        target: Any = None,
        target_host: Any = None,
        params: Mapping[str, Any] | None = None,
    ) -> tuple[IRModule, dict[str, NDArray]]:
        """The module as `lower` takes it: typed, with its parameters bound, and without what `main` cannot reach."""
        self.set_params(params or {})
        return _prepared(mod, target, self._params), self.get_params()

    def get_exec(self) -> Executable:
        if self._executable is None:
            raise BatonError("there is no executable until `lower` is called")
        return self._executable

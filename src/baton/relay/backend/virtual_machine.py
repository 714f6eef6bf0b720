"""Running an executable, with Relay's values for arguments and results."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from baton.base.errors import BatonError, InputError
from baton.relay.backend.executable import Executable
from baton.relay.backend.frozen import check_given
from baton.runtime import machine, values
from baton.runtime.bytecode import Routine
from baton.runtime.machine import Closure
from baton.runtime.model import CompiledModel, thread_count
from baton.runtime.native import Bound
from baton.runtime.ndarray import Device, NDArray, require_cpu
from baton.runtime.values import ADT
from baton.te.module import Module
from baton.te.timing import BenchmarkResult


class VirtualMachine(Bound):
    """A function keeps the inputs that it was last given. Its results are new arrays, the caller's to keep."""

    NAIVE_ALLOCATOR, POOLED_ALLOCATOR = 1, 2  # For `memory_cfg`. Each region has an arena either way.

    def __init__(
        self, exe: Executable | Module, device: Device | Sequence[Device] | None = None, memory_cfg: object = None
    ) -> None:
        for each in device if isinstance(device, Sequence) else [device]:
            require_cpu(each)
        self._executable = exe if isinstance(exe, Executable) else Executable(exe)
        program = self._executable._content.program
        self._entries = machine.link(program, machine.open_regions(program, thread_count(None)))
        self._stateful = CompiledModel(program) if program.state else None
        self._inputs: dict[str, dict[int, Any]] = {}
        self._result: Any = None
        methods = (self.invoke, self.invoke_stateful, self.set_input, self.set_one_input, self.get_input_index)
        self.module = Module({method.__name__: method for method in methods})

    def set_input(self, func_name: str, *args: Any, **kwargs: Any) -> None:
        """Those not given by name fill the other parameters in order. Names that the function lacks are passed over."""
        self._inputs[func_name] = self._given(func_name, args, kwargs, copy=True)

    def _given(self, func_name: str, args: Sequence[Any], kwargs: Mapping[str, Any], copy: bool) -> dict[int, Any]:
        routine = self._executable._routine(func_name)
        if func_name == "main":
            check_given(self._executable._content.program, routine.params, kwargs)
        return _arguments(routine, args, kwargs, copy)

    def set_one_input(self, func_name: str, *args: Any, **kwargs: Any) -> None:
        """Takes a parameter's name or position and then its value, or one value by name."""
        routine, given = self._executable._routine(func_name), [*filter(None, [args]), *kwargs.items()]
        if len(given) != 1 or len(given[0]) != 2:
            raise InputError("set_one_input takes a name or a position and a value, or one value by name")
        key, value = given[0]
        position = self.get_input_index(key, func_name) if isinstance(key, str) else key
        if position not in range(len(routine.params)):
            raise InputError(f"{func_name} has no input {key!r}; it takes ({', '.join(routine.params)})")
        self._inputs.setdefault(func_name, {})[position] = _argument(routine, position, value, copy=True)

    def get_input_index(self, input_name: str, func_name: str = "main") -> int:
        """-1 if there is no such input."""
        with suppress(ValueError):
            return self._executable.get_function_params(func_name).index(input_name)
        return -1

    def invoke(self, func_name: str, *args: Any, **kwargs: Any) -> Any:
        routine = self._executable._routine(func_name)
        inputs = self._inputs.get(func_name, {})
        if args or kwargs:
            inputs = self._inputs[func_name] = self._given(func_name, args, kwargs, copy=False)
        if missing := [name for position, name in enumerate(routine.params) if position not in inputs]:
            raise InputError(f"{func_name} has not been given {', '.join(map(repr, missing))}")
        if self._stateful and func_name == "main":
            return run_in_order(self._stateful, [inputs[position] for position in range(len(inputs))])
        return _call(self._entries[func_name], inputs)

    def run(self, *args: Any, **kwargs: Any) -> Any:
        return self.invoke("main", *args, **kwargs)

    def invoke_stateful(self, func_name: str, *args: Any, **kwargs: Any) -> None:
        """Keep the result for `get_outputs`."""
        self._result = self.invoke(func_name, *args, **kwargs)

    def get_outputs(self) -> list[Any]:
        if self._result is None:
            raise BatonError("there are no outputs until invoke_stateful is called")
        return list(self._result) if isinstance(self._result, ADT) else [self._result]

    def invoke_with_outputs(
        self, func_name: str, input_args: Mapping[str, Any], output_args: Sequence[NDArray]
    ) -> None:
        """Put the result, or each of its fields, in the caller's arrays."""
        self.invoke_stateful(func_name, **input_args)
        results = self.get_outputs()
        found, given = ([(x.dtype, x.shape) for x in xs if isinstance(x, NDArray)] for xs in (results, output_args))
        if found != given or not len(found) == len(results) == len(output_args):
            raise InputError(f"{func_name} gives the tensors {found}, and the arrays for them are {given}")
        for result, destination in zip(results, output_args, strict=True):
            destination.copyfrom(result)

    def benchmark(
        self,
        device: Device,
        *args: Any,
        func_name: str = "main",
        repeat: int = 5,
        number: int = 5,
        min_repeat_ms: float | None = None,
        limit_zero_time_iterations: int = 100,
        end_to_end: bool = False,
        cooldown_interval_ms: float = 0,
        repeats_to_cooldown: int = 1,
        **kwargs: Any,
    ) -> BenchmarkResult:
        """Time `repeat` batches of `number` calls. With `end_to_end`, each call also sets the inputs."""
        if args or kwargs:
            self.set_input(func_name, *args, **kwargs)
        inputs = {name: value for name, value in kwargs.items() if self.get_input_index(name, func_name) >= 0}

        def set_and_invoke(name: str) -> None:
            self.set_input(name, *args, **inputs)
            self.invoke(name)

        timed = Module({"invoke": set_and_invoke}) if end_to_end and (args or inputs) else self.module
        timing = number, repeat, min_repeat_ms or 0, limit_zero_time_iterations
        return timed.time_evaluator("invoke", device, *timing, cooldown_interval_ms, repeats_to_cooldown)(func_name)


class VMClosure:
    """A function that a program returned. Python can call it, or hand it back."""

    def __init__(self, closure: Closure) -> None:
        self._closure = closure

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return _call(self._closure, _arguments(self._closure.linked.routine, args, kwargs, copy=False))


def run_in_order(model: CompiledModel, arguments: Sequence[Any]) -> Any:
    """The one output, or a tuple of them."""
    outputs = tuple(model.run(dict(zip(model.input_names, arguments, strict=True))).values())
    return values.to_public(outputs[0] if len(outputs) == 1 else outputs)


def _arguments(routine: Routine, args: Sequence[Any], kwargs: Mapping[str, Any], copy: bool) -> dict[int, Any]:
    named = {position: kwargs[name] for position, name in enumerate(routine.params) if name in kwargs}
    rest = [position for position in range(len(routine.params)) if position not in named]
    if len(args) != len(rest):
        given = ", ".join([f"{len(args)} by position", *map(repr, kwargs)])
        raise InputError(f"{routine.name} takes ({', '.join(routine.params)}), and is given {given}")
    given_at = named | dict(zip(rest, args, strict=True))
    return {position: _argument(routine, position, value, copy) for position, value in given_at.items()}


def _argument(routine: Routine, position: int, value: Any, copy: bool) -> Any:
    """As in Relay, an `NDArray` is shared even if it is kept for later."""
    internal = values.from_public(value, routine.layouts[position], routine.params[position])
    copy = copy and not isinstance(value, NDArray)
    return values.map_tensors(internal, lambda array: machine.read_only(array.copy() if copy else array))


def _call(closure: Closure, inputs: Mapping[int, Any]) -> Any:
    result = machine.call(closure, [inputs[position] for position in range(len(inputs))])
    owned = values.map_tensors(result, lambda array: array if array.flags.writeable else array.copy())
    return values.to_public(owned, other=VMClosure)

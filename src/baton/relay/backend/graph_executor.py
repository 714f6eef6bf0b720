"""Relay's graph executor: a stateful face on a compiled model."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from baton import ir
from baton.base import dims, dtypes
from baton.base.dtypes import Array
from baton.base.errors import ArgumentError, BatonError, InputError, warn
from baton.base.files import PathLike
from baton.relay.backend.frozen import check_given
from baton.relay.backend.preparation import graph_lister
from baton.runtime import CompiledModel
from baton.runtime.artifact import Step, TensorSpec
from baton.runtime.inputs import checked
from baton.runtime.model import program_of, time_steps
from baton.runtime.ndarray import Device, NDArray, require_cpu
from baton.runtime.session import given_inputs, returned_outputs
from baton.te.module import Module
from baton.te.targets import Target
from baton.te.timing import BenchmarkResult


class _Session:
    """The inputs and outputs that an executor holds between calls."""

    def __init__(self, model: CompiledModel) -> None:
        self._model = model.session()
        self._specs = {spec.name: spec for spec in given_inputs(program_of(model))}
        self._inputs: dict[str, Array] = {}
        self._outputs: list[Array] = []
        self._destinations: dict[int, NDArray] = {}

    def _spec(self, key: int | str) -> TensorSpec:
        if not isinstance(key, int | np.integer | str):
            raise ArgumentError(f"an input has a name or a number, not a {type(key).__name__}; pass a dict as **inputs")
        name = list(self._specs)[key] if not isinstance(key, str) and 0 <= key < len(self._specs) else key
        if name not in self._specs:
            raise InputError(f"there is no input {key!r}; the inputs are {', '.join(map(repr, self._specs)) or 'none'}")
        return self._specs[str(name)]

    def set_input(self, key: int | str, value: ArrayLike) -> None:
        array = checked(spec := self._spec(key), value)
        if spec.name in self._inputs and (held := self._inputs[spec.name]).base is None and held.shape == array.shape:
            np.copyto(held, array)  # So that what `get_input` gave stays the input.
        else:
            self._inputs[spec.name] = array.copy()

    def set_input_zero_copy(self, key: int | str, value: ArrayLike) -> None:
        array = checked(spec := self._spec(key), value)
        if array.size and not np.shares_memory(array, np.asarray(value)):
            raise InputError(f"input {spec.name!r} must be a contiguous {spec.dtype} array to be used without a copy")
        self._inputs[spec.name] = array.view()

    def get_input(self, key: int | str) -> NDArray:
        if (spec := self._spec(key)).name not in self._inputs:
            self._inputs[spec.name] = _zeros(spec)
        return NDArray(self._inputs[spec.name])

    def get_input_index(self, name: str) -> int:
        return list(self._specs).index(name) if name in self._specs else -1

    def get_input_name(self, index: int) -> str:
        return self._spec(index).name

    def get_input_info(self) -> dict[str, dict[str, Any]]:
        specs = self._specs.values()
        return {"shape": {s.name: s.shape for s in specs}, "dtype": {s.name: s.dtype for s in specs}}

    def get_num_inputs(self) -> int:
        return len(self._specs)

    def get_num_outputs(self) -> int:
        return len(self._model.output_names)

    def _position(self, key: int | str) -> int:
        names = self._model.output_names
        if key not in (*names, *range(len(names))):
            raise InputError(f"there is no output {key!r}; the model has {len(names)}")
        return names.index(key) if isinstance(key, str) else key

    def set_output_zero_copy(self, key: int | str, value: NDArray) -> None:
        self._destinations[self._position(key)] = value

    def get_output(self, key: int | str, out: NDArray | None = None) -> NDArray:
        position = self._position(key)
        specs = returned_outputs(program_of(self._model))
        array = self._outputs[position] if self._outputs else _zeros(specs[position])
        return _delivered(NDArray(array), out)

    def check_frozen(self, params: Mapping[str, Any]) -> None:
        check_given(program_of(self._model), self._specs, params)

    def load_params(self, params_bytes: bytes) -> None:
        from baton.relay.param_dict import load_param_dict

        self.check_frozen(params := load_param_dict(params_bytes))
        for name, value in params.items():
            if name in self._specs:
                self.set_input(name, value)

    def run(self) -> None:
        for name in self._specs.keys() - self._inputs.keys():
            warn(f"input {name!r} was never set, so it is all zeros")
            self.get_input(name)
        self._outputs = list(self._model.run(self._inputs).values())
        for position, destination in self._destinations.items():
            destination.copyfrom(self._outputs[position])

    def reset(self) -> None:
        self._model.reset()

    def time_steps(self, runs: int) -> list[tuple[Step, int, float]]:
        return time_steps(self._model, {name: np.asarray(self.get_input(name)) for name in self._specs}, runs)


def _delivered(value: NDArray, out: NDArray | None) -> NDArray:
    if not isinstance(out, NDArray | None):
        raise ArgumentError(f"out must be an NDArray, such as nd.empty makes, not {type(out).__name__}")
    return value if out is None else out.copyfrom(value)


def _zeros(spec: TensorSpec) -> Array:
    if any(isinstance(size, dims.Dim) for size in spec.shape):
        raise InputError(f"{spec.name!r} has no value yet, and its shape, {dims.format_shape(spec.shape)}, is open")
    return np.zeros(ir.TensorType(spec.shape).concrete_shape, dtypes.to_numpy(spec.dtype))


def start(model: CompiledModel, *devices: Device) -> Module:
    for device in devices:
        require_cpu(device)
    session = _Session(model)
    return Module({name: getattr(session, name) for name in vars(_Session) if not name.startswith("_")})


def kernel_name(step: Step, number: int) -> str:
    return f"fused_{'_'.join(step.operators).replace('.', '_')}_{number}"


def graph_json(model: CompiledModel) -> str:
    """The inputs and kernels, in the shape of TVM's graph JSON. It is for reading: the library holds the real plan."""
    inputs, program = model.input_names, program_of(model)
    nodes: list[dict[str, Any]] = [{"op": "null", "name": name, "inputs": []} for name in inputs]
    for number, step in enumerate(getattr(program, "steps", ())):
        name = kernel_name(step, number)
        nodes.append({"op": "tvm_op", "name": name, "attrs": {"func_name": name}, "layers": step.layers})
    return json.dumps({"nodes": nodes, "arg_nodes": list(range(len(inputs)))}, indent=1)


def _start_debugging(model: CompiledModel, _name: str, *devices: Device) -> Module:
    return start(model, *devices)


def factory_of(model: CompiledModel, name: str = "default", **functions: Callable[..., Any]) -> Module:
    """No function of it is a lambda, so that it can be pickled."""
    makers: dict[str, Callable[..., Module]] = dict.fromkeys(("default", name), partial(start, model))
    makers["debug_create"] = partial(_start_debugging, model)
    return Module(
        {**makers, **functions, "get_graph_json": partial(graph_json, model), "get_graph_params": dict}, model
    )


class GraphExecutorFactoryModule:
    """What `relay.build` returns. It also unpacks as `graph, lib, params`; the parameters are inside `lib`."""

    def __init__(self, ir_mod: ir.IRModule, target: Target, model: CompiledModel, libmod_name: str) -> None:
        self.ir_mod, self.target, self.libmod_name = ir_mod, [target], libmod_name
        self.lib = self.module = factory_of(model, libmod_name, get_source=graph_lister(ir_mod, target))
        self.graph_json = graph_json(model)
        self.params: dict[str, NDArray] = {}

    def export_library(self, file_name: PathLike, *args: object, **kwargs: object) -> None:
        self.lib.export_library(file_name, *args, **kwargs)

    def get_graph_json(self) -> str:
        return self.graph_json

    get_executor_config = get_graph_json

    def get_lib(self) -> Module:
        return self.lib

    def get_params(self) -> dict[str, NDArray]:
        return self.params

    def __getitem__(self, name: str) -> Any:
        return self.lib[name]

    def __iter__(self) -> Iterator[Any]:
        return iter((self.graph_json, self.lib, self.params))


class GraphModule:
    """Set the inputs, run, and read the outputs. Each run gives new output arrays."""

    def __init__(self, module: Module) -> None:
        if not isinstance(module, Module) or not module.implements_function("run"):
            raise BatonError('a GraphModule wraps a running executor, which lib["default"](device) makes')
        self.module = module

    def set_input(self, key: int | str | None = None, value: ArrayLike | None = None, **params: ArrayLike) -> None:
        """Among `params`, one that was bound when the model was built has to have the value that it had then."""
        self._set("set_input", key, value, params)

    def set_input_zero_copy(self, key: int | str | None = None, value: Any = None, **params: Any) -> None:
        self._set("set_input_zero_copy", key, value, params)

    def _set(self, setter: str, key: int | str | None, value: Any, params: Mapping[str, Any]) -> None:
        self.module["check_frozen"](params)
        if key is not None:
            self.module[setter](key, value)
        for name, array in params.items():
            if self.get_input_index(name) >= 0:
                self.module[setter](name, array)

    def set_output_zero_copy(self, key: int | str, value: NDArray) -> None:
        self.module["set_output_zero_copy"](key, value)

    def run(self, **input_dict: ArrayLike) -> None:
        self._set("set_input", None, None, input_dict)
        self.module["run"]()

    def reset(self) -> None:
        """Put the model's state, if it has one, back to what it was before the first run."""
        self.module["reset"]()

    def get_num_inputs(self) -> int:
        return int(self.module["get_num_inputs"]())

    def get_num_outputs(self) -> int:
        return int(self.module["get_num_outputs"]())

    def get_input(self, index: int | str, out: NDArray | None = None) -> NDArray:
        return _delivered(self.module["get_input"](index), out)

    def get_input_index(self, name: str) -> int:
        return int(self.module["get_input_index"](name))

    def get_input_info(self) -> tuple[dict[str, Any], dict[str, str]]:
        """The shapes and the element types, by name."""
        info = self.module["get_input_info"]()
        return info["shape"], info["dtype"]

    def get_output(self, index: int | str, out: NDArray | None = None) -> NDArray:
        result: NDArray = self.module["get_output"](index, out)
        return result

    def load_params(self, params_bytes: bytes) -> None:
        self.module["load_params"](params_bytes)

    def share_params(self, other: GraphModule, params_bytes: bytes) -> None:
        """Use the memory in which `other` holds the parameters that `params_bytes` names."""
        from baton.relay.param_dict import load_param_dict

        self.module["check_frozen"](params := load_param_dict(params_bytes))
        names = [name for name in params if other.get_input_index(name) >= 0]
        self._set("set_input_zero_copy", None, None, {name: other.get_input(name) for name in names})

    def benchmark(
        self,
        device: Device,
        func_name: str = "run",
        repeat: int = 5,
        number: int = 5,
        min_repeat_ms: float | None = None,
        limit_zero_time_iterations: int = 100,
        end_to_end: bool = False,
        cooldown_interval_ms: float = 0,
        repeats_to_cooldown: int = 1,
        **kwargs: ArrayLike,
    ) -> BenchmarkResult:
        """With `end_to_end`, the time includes setting the inputs in `kwargs`."""
        self._set("set_input", None, None, kwargs)
        inputs = {name: value for name, value in kwargs.items() if self.get_input_index(name) >= 0}
        timed = Module({func_name: partial(self.run, **inputs)}) if end_to_end else self.module
        timing = number, repeat, min_repeat_ms or 0, limit_zero_time_iterations
        return timed.time_evaluator(func_name, device, *timing, cooldown_interval_ms, repeats_to_cooldown)()

    def __getitem__(self, key: str) -> Any:
        return self.module[key]


def create(
    graph_json_str: str, libmod: Module, device: Device | list[Device] | None = None, *, ctx: Device | None = None
) -> GraphModule:
    """`ctx` is an older `device`."""
    if not isinstance(graph_json_str, str | bytes) or not isinstance(libmod, Module | GraphExecutorFactoryModule):
        raise ArgumentError("create takes the graph's JSON, the library and a device, in that order")
    device = device or ctx or Device()
    return GraphModule(libmod["default"](*(device if isinstance(device, list | tuple) else [device])))

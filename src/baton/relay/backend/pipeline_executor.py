"""Relay's pipeline executor: build the modules of a `PipelineConfig`, and run each on a thread of its own."""

from __future__ import annotations

import threading
from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import Any, Self

from numpy.typing import ArrayLike

from baton.base import target
from baton.base.dtypes import Array
from baton.base.errors import BatonError, InputError
from baton.base.files import PathLike
from baton.relay import build_module
from baton.relay.backend import pipeline_plan
from baton.relay.backend.graph_executor import GraphExecutorFactoryModule
from baton.relay.backend.pipeline_config import ModuleWrapper, PipelineConfig
from baton.relay.backend.pipeline_plan import Output, Plan, StagePlan
from baton.runtime import CompiledModel
from baton.runtime.inputs import checked
from baton.runtime.model import program_of
from baton.runtime.native import Bound
from baton.runtime.ndarray import NDArray, require_cpu
from baton.runtime.pipeline import PipelineRunner, Stage, Values
from baton.runtime.storage import Compiled

__all__ = ["PipelineConfig", "PipelineExecutorFactoryModule", "PipelineModule", "build", "export_library"]

_MOST_PENDING = 1024  # Runs whose outputs have not been collected.


def build(pipe_configs: PipelineConfig) -> PipelineExecutorFactoryModule:
    """Compile each module. Its `params` become constants, unless a parameter group may replace them later."""
    if not isinstance(pipe_configs, PipelineConfig):
        raise BatonError(f"a pipeline is built from a PipelineConfig, not a {type(pipe_configs).__name__}")
    config = pipe_configs.get_config()
    inputs: dict[str, list[tuple[int, str]]] = {}
    for each in config["input_connection"]:
        inputs.setdefault(each["global_interface_name"], []).append((each["mod_idx"], each["module_interface_name"]))
    groups: dict[str, list[int]] = {}
    for each in config["param_connection"]:
        groups.setdefault(each["global_param_name"], []).append(each["mod_idx"])
    outputs: list[Output] = []
    for position in range(len(pipe_configs.output_bindings.bindings) or 1):
        output = pipe_configs.output_bindings.bindings.get(str(position))
        if not output or not output.parents or not (module := output.parents[0].module):
            raise BatonError(f"nothing is connected to the pipeline's output {position}")
        outputs.append((module.idx, int(output.parents[0].name)))
    stages = list(map(_build_stage, pipe_configs.mod_wrapper.values()))
    return PipelineExecutorFactoryModule(Plan(stages, inputs, groups, outputs))


def _build_stage(module: ModuleWrapper) -> StagePlan:
    require_cpu(module.dev)
    cpus, sources = _cpus(module), dict[str, str | Output]()
    for binding in module.input_bindings:
        for parent in binding.parents:
            sources[binding.name] = (parent.module.idx, int(parent.name)) if parent.module else parent.name
    params = {name: value for name, value in (module.params or {}).items() if name not in sources}
    settable = bool(module.param_binding.parents)
    if not settable and (loose := [name for name in module.input_types if name not in sources and name not in params]):
        raise BatonError(
            f"{module.name} has an input {loose[0]!r} that no connection, parameter or group gives a value"
        )
    bound = None if settable and not module.build_func else params or None
    built = (module.build_func or build_module.build)(
        module.mod, module.target, params=bound, target_host=module.target_host, mod_name="default"
    )
    if not isinstance(built, GraphExecutorFactoryModule):
        raise BatonError(f"the build_func of {module.name} must return what relay.build does")
    compiled: Compiled = program_of(built.lib._content)
    names = [spec.name for spec in compiled.inputs]
    if lost := sources.keys() - names:
        raise BatonError(f"the build_func of {module.name} dropped its connected input {min(lost)!r}")
    defaults = {name: _copy_for(compiled, name, params[name]) for name in names if name in params}
    return StagePlan(compiled, sources, defaults, cpus)


def _cpus(module: ModuleWrapper) -> frozenset[int]:
    numbers = "" if module.cpu_affinity is None else str(module.cpu_affinity)
    if not all(number.isdecimal() for number in numbers.replace(",", " ").split()):
        raise BatonError(f'the cpu_affinity of {module.name} must list CPUs as "0,1" does, not {module.cpu_affinity!r}')
    return frozenset(map(int, numbers.replace(",", " ").split()))


def _copy_for(compiled: Compiled, name: str, value: ArrayLike) -> Array:
    spec = next(spec for spec in compiled.inputs if spec.name == name)
    return checked(spec, value).copy()


class PipelineExecutorFactoryModule:
    """What `build` returns. Any number of `PipelineModule`s can be made from one."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan

    def export_library(self, directory_path: PathLike) -> str:
        """Write into a folder, which may be moved afterwards. Returns the path for `PipelineModule.load_library`."""
        return str(pipeline_plan.write(self._plan, Path(directory_path)))


def export_library(factory: PipelineExecutorFactoryModule, directory_path: PathLike) -> str:
    return factory.export_library(directory_path)


class PipelineModule(Bound):
    """Set the inputs and `run`, as often as you like; `get_output` gives the outputs of each run in turn.

    Its threads end with `close`, at the end of a `with` block, or when nothing refers to it.
    """

    def __init__(self, module: PipelineExecutorFactoryModule) -> None:
        if not isinstance(module, PipelineExecutorFactoryModule):
            raise BatonError(f"a PipelineModule is made from what `build` returns, not a {type(module).__name__}")
        self._plan = plan = module._plan
        share = max(1, target.available_cores() // len(plan.stages))
        stages = []
        for number, stage in enumerate(plan.stages):
            if reason := target.incompatibility(stage.compiled.target):
                raise BatonError(f"mod{number} cannot run here: {reason}; build the pipeline again on this machine")
            model = CompiledModel(stage.compiled, min(len(stage.cpus), target.available_cores()) or share)
            sources = {name: source for name, source in stage.sources.items() if not isinstance(source, str)}
            reads: dict[str, Hashable] = {name: sources.get(name, (number, name)) for name in model.input_names}
            stages.append(Stage(model, reads, [(number, i) for i in range(len(model.output_names))], stage.cpus))
        self._given = [
            (n, name) for n, stage in enumerate(stages) for name, key in stage.reads.items() if key == (n, name)
        ]
        # An array here is replaced and never written to, so the runs under way keep what they were given.
        self._held: Values = {(n, name): a for n, stage in enumerate(plan.stages) for name, a in stage.defaults.items()}
        self._runner = PipelineRunner(stages, plan.outputs)
        self._collected = threading.Condition()
        self._collector: threading.Thread | None = None

    @staticmethod
    def load_library(config_file_name: PathLike) -> PipelineModule:
        """Open what `export_library` wrote. It holds native code, so trust it as you would a shared library."""
        return PipelineModule(PipelineExecutorFactoryModule(pipeline_plan.read(Path(config_file_name))))

    @property
    def num_inputs(self) -> int:
        return len(self._plan.inputs)

    @property
    def num_outputs(self) -> int:
        return len(self._plan.outputs)

    @property
    def num_executing_pipeline(self) -> int:
        """As in Relay, and despite its name: how many runs have passed through all the stages."""
        return self._runner.finished

    def get_input_pipeline_map(self, name: str) -> list[str]:
        """The number of the first module that takes this input, and its name there."""
        return list(map(str, _find(self._plan.inputs, "input", name)[0]))

    def get_params_group_pipeline_map(self, name: str) -> int:
        return int(_find(self._plan.groups, "parameter group", name)[0])

    def set_input(self, key: str, value: ArrayLike) -> None:
        """A copy of `value` is the input of every later run, until it is set again."""
        users = _find(self._plan.inputs, "input", key)
        try:
            self._held |= {(n, name): _copy_for(self._plan.stages[n].compiled, name, value) for n, name in users}
        except InputError as error:
            raise InputError(f"cannot set the pipeline's input {key!r}: {error}") from None

    def get_input(self, key: str) -> NDArray:
        if (place := _find(self._plan.inputs, "input", key)[0]) not in self._held:
            raise InputError(f"input {key!r} has not been set")
        return NDArray(self._held[place].copy())

    def set_params(self, params_group_name: str, params_data: Mapping[str, ArrayLike]) -> None:
        """Give values to inputs of the group's modules that have no connection. Runs under way keep the old ones."""
        members, stages = _find(self._plan.groups, "parameter group", params_group_name), self._plan.stages
        if not isinstance(params_data, Mapping) or not params_data:
            raise InputError(f"the parameters for {params_group_name!r} must be a dict that is not empty")
        places: dict[str, list[int]] = {}
        for number, name in self._given:
            if number in members and name not in stages[number].sources:
                places.setdefault(name, []).append(number)
        self._held |= {
            (number, name): _copy_for(stages[number].compiled, name, value)
            for name, value in params_data.items()
            for number in _find(places, "parameter", name)
        }

    def run(self) -> None:
        """Start a run on the inputs as they are. It waits only while the first stage is behind."""
        for number, name in self._given:
            if (number, name) not in self._held:
                source = self._plan.stages[number].sources.get(name)
                what = f"parameter {name!r} of mod{number}" if source is None else f"input {source!r}"
                raise InputError(f"{what} has not been set")
        with self._collected:
            while self._runner.pending >= _MOST_PENDING:
                if self._collector in (None, threading.current_thread()) or not self._collector.is_alive():
                    raise BatonError(f"the outputs of {_MOST_PENDING} runs are waiting; call get_output before run")
                self._collected.wait(1)  # The collector may end without a word.
        self._runner.submit(dict(self._held))

    def get_output(self, synchronize: bool = True, sleep_interval: float = 0.001) -> list[NDArray]:
        """The outputs of the oldest run, which are the caller's to keep; or the error that a stage raised in it.

        Without `synchronize`, the list is empty if they are not ready. Nothing polls, so `sleep_interval` is unused.
        """
        self._collector = threading.current_thread()
        try:
            values = self._runner.collect(synchronize)
        finally:
            with self._collected:
                self._collected.notify_all()
        if values is None and synchronize:
            raise BatonError("there is no output to wait for: every run has been collected; call run first")
        return [] if values is None else [NDArray(values[output]) for output in self._plan.outputs]

    def close(self) -> None:
        """End the threads. Outputs that were not collected are dropped."""
        self._runner.close()
        self._collector = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _find(table: Mapping[str, Any], kind: str, name: str) -> Any:
    if name not in table:
        raise InputError(f"there is no {kind} {name!r}; there are {', '.join(map(repr, table)) or 'none'}")
    return table[name]

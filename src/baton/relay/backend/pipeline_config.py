"""Describing a pipeline: its modules, how each is built, and what is connected to what."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from baton import ir
from baton.base.errors import BatonError
from baton.ir import IRModule, TensorType, TupleType, Type

_CONNECTIONS = {
    ("the pipeline's input", "a module's input"),
    ("a module's output", "a module's input"),
    ("a module's output", "the pipeline's output"),
    ("the pipeline's param", "a module's param"),
}


class Binding:
    """An input, an output or a group of parameters, of a module or of the whole pipeline."""

    def __init__(
        self, owner: ModuleWrapper | PipelineConfig, io_type: str, name: str | int, data_type: Type | None = None
    ) -> None:
        self.io_owner, self.io_type, self.name, self.data_type = owner, io_type, str(name), data_type
        self.module = owner if isinstance(owner, ModuleWrapper) else None
        self.bindings: list[Binding] = []  # Where its value goes.
        self.parents: list[Binding] = []  # Where its value comes from.

    def connect(self, binding: Binding) -> None:
        """Let this one's value flow to `binding`. A connection that is refused leaves the configuration as it was."""
        if not isinstance(binding, Binding):
            raise BatonError(f'a connection leads to something like config[module]["input"][name], not to {binding!r}')
        if binding in self.bindings:
            return
        if problem := self._objection(binding):
            raise BatonError(f"cannot connect {self} to {binding}: {problem}")
        self.bindings.append(binding)
        binding.parents.append(self)

    def _objection(self, to: Binding) -> str | None:
        if (self._kind, to._kind) not in _CONNECTIONS:
            return f"{self._kind} does not lead to {to._kind}"
        if self._config is not to._config:
            return "they belong to different configurations"
        if to.parents and to.io_type != "param":
            return f"that takes its value from {to.parents[0]}"
        if self.data_type and to.data_type and not _fits(self.data_type, to.data_type):
            return f"one is a {self.data_type} and the other a {to.data_type}"
        if self.module and to.module and self.module.depends_on(to.module):
            return "it would close a cycle"
        return None

    @property
    def _kind(self) -> str:
        return f"a module's {self.io_type}" if self.module else f"the pipeline's {self.io_type}"

    @property
    def _config(self) -> object:
        return self.module.config if self.module else self.io_owner

    def __repr__(self) -> str:
        return f"{self.module.name if self.module else 'pipeline'}.{self.io_type}({self.name})"


def _fits(given: Type, wanted: Type) -> bool:
    """Sizes that are not numbers are checked when the pipeline runs."""
    if not isinstance(given, TensorType) or not isinstance(wanted, TensorType):
        return given == wanted
    fixed = (
        (a, b) for a, b in zip(given.shape, wanted.shape, strict=True) if isinstance(a, int) and isinstance(b, int)
    )
    return (given.dtype, given.rank) == (wanted.dtype, wanted.rank) and all(a == b for a, b in fixed)


class BindingList:
    """The bindings of one kind, by name or by number. The pipeline's own come into being when they are named."""

    def __init__(
        self, owner: ModuleWrapper | PipelineConfig, io_type: str, types: Mapping[str, Type] | None = None
    ) -> None:
        self.io_owner, self.binding_type, self._types = owner, io_type, types
        self.bindings: dict[str, Binding] = {}

    def __getitem__(self, key: str | int) -> Binding:
        name = str(key)
        if self.binding_type == "output":
            if not name.isdecimal():
                raise BatonError(f"outputs are numbered from 0, so there is no output {key!r}")
            name = str(int(name))
        if self._types is not None and name not in self._types:
            raise BatonError(
                f"the module has no {self.binding_type} {key!r}; it has {', '.join(self._types) or 'none'}"
            )
        type_ = self._types[name] if self._types else None
        return self.bindings.setdefault(name, Binding(self.io_owner, self.binding_type, name, type_))

    def __iter__(self) -> Iterator[Binding]:
        return iter(self.bindings.values())


def _tensors(name: str, type_: Type) -> dict[str, Type]:
    """A tuple's tensors, under the names that the graph executor gives them."""
    if not isinstance(type_, TupleType):
        return {name: type_}
    return {key: leaf for i, field in enumerate(type_.fields) for key, leaf in _tensors(f"{name}.{i}", field).items()}


class ModuleWrapper:
    """One module of a pipeline. Index it with "input", "output" or "param", and set how it is built."""

    def __init__(self, mod: IRModule, config: PipelineConfig) -> None:
        self.mod, self.config, self.idx = mod, config, len(config.mod_wrapper)
        self.target: Any = None
        self.target_host: Any = None
        self.dev: Any = None
        self.params: Mapping[str, Any] | None = None
        self.build_func: Callable[..., Any] | None = None  # In place of `relay.build`, and with its arguments.
        self.cpu_affinity = ""  # Such as "0,1". The stage has a thread for each.
        self.fcompile: Any = None  # Exporting needs no linker, so these two have no effect.
        self.export_cc: Any = None
        main = ir.infer_types(mod)["main"]
        self.input_types = {
            name: type_ for p in main.params for name, type_ in _tensors(p.name_hint, p.checked_type).items()
        }
        self.output_types = list(_tensors("", main.checked_type.ret_type).values())
        self.input_bindings = BindingList(self, "input", self.input_types)
        self.output_bindings = BindingList(self, "output", {str(i): t for i, t in enumerate(self.output_types)})
        self.param_binding = Binding(self, "param", "param")

    @property
    def name(self) -> str:
        return f"mod{self.idx}"

    @property
    def sources(self) -> set[ModuleWrapper]:
        return {parent.module for binding in self.input_bindings for parent in binding.parents if parent.module}

    def depends_on(self, other: ModuleWrapper) -> bool:
        seen, pending = {self}, [self]
        while pending:
            pending += (found := pending.pop().sources - seen)
            seen |= found
        return other in seen

    def __getitem__(self, key: str) -> Any:
        parts = {"input": self.input_bindings, "output": self.output_bindings, "param": self.param_binding}
        if not isinstance(key, str) or key not in parts:
            raise BatonError(f'a module of a pipeline has "input", "output" and "param", not {key!r}')
        return parts[key]


class PipelineConfig:
    """Index it with a module, or with "input", "output" or "param_group" for the pipeline's own bindings."""

    Binding, BindingList, ModuleWrapper = Binding, BindingList, ModuleWrapper

    def __init__(self) -> None:
        self.mod_wrapper: dict[IRModule, ModuleWrapper] = {}
        self.input_bindings = BindingList(self, "input")
        self.output_bindings = BindingList(self, "output")
        self.param_group_bindings = BindingList(self, "param")

    def __getitem__(self, key: IRModule | str) -> Any:
        if isinstance(key, IRModule):
            if key not in self.mod_wrapper:
                self.mod_wrapper[key] = ModuleWrapper(key, self)
            return self.mod_wrapper[key]
        parts = {"input": self.input_bindings, "output": self.output_bindings, "param_group": self.param_group_bindings}
        if not isinstance(key, str) or key not in parts:
            found = repr(key) if isinstance(key, str) else f"a {type(key).__name__}"
            raise BatonError(f'a pipeline is indexed with an IRModule, "input", "output" or "param_group", not {found}')
        return parts[key]

    def pipe_input(self, name: str) -> Any:
        return self.input_bindings[name]

    def pipe_output(self, idx: int | str) -> Any:
        return self.output_bindings[idx]

    def get_mod_idx(self, mod: IRModule) -> int:
        self.dag_topology_sort()
        if mod not in self.mod_wrapper:
            raise BatonError("the module is not part of this pipeline")
        return self.mod_wrapper[mod].idx

    def dag_topology_sort(self) -> None:
        """Number the modules by their distance from the inputs, and then by when they were first named."""
        waiting, self.mod_wrapper = self.mod_wrapper, {}
        while waiting:
            for module in [each for each in waiting.values() if not any(s.mod in waiting for s in each.sources)]:
                module.idx = len(self.mod_wrapper)
                self.mod_wrapper[module.mod] = waiting.pop(module.mod)

    def get_config(self) -> dict[str, Any]:
        """The connections and the settings, as plain data with Relay's keys."""
        self.dag_topology_sort()
        for binding in (*self.input_bindings, *self.param_group_bindings):
            if not binding.bindings:
                raise BatonError(f"{binding} is connected to nothing")
        return {
            "module_connection": {mod: _settings(module) for mod, module in self.mod_wrapper.items()},
            "input_connection": [
                {"global_interface_name": source.name, "mod_idx": to.module.idx, "module_interface_name": to.name}
                for source in self.input_bindings
                for to in source.bindings
                if to.module
            ],
            "param_connection": [
                {"global_param_name": group.name, "mod_idx": to.module.idx}
                for group in self.param_group_bindings
                for to in group.bindings
                if to.module
            ],
        }

    def __str__(self) -> str:
        self.dag_topology_sort()
        outputs = (binding for module in self.mod_wrapper.values() for binding in module.output_bindings)
        sources = (*self.param_group_bindings, *self.input_bindings, *outputs)
        return "\n".join(f"{source} -> {to}" for source in sources for to in source.bindings)


def _settings(module: ModuleWrapper) -> dict[str, Any]:
    def destination(to: Binding) -> dict[str, Any]:
        return {"mod_idx": to.module.idx, "input_name": to.name} if to.module else {"global_output_index": int(to.name)}

    outputs = [
        {"output_idx": int(output.name), "dependencies": list(map(destination, output.bindings))}
        for output in module.output_bindings
    ]
    return {
        "pipeline": {"mod_idx": module.idx, "cpu_affinity": module.cpu_affinity, "output": outputs},
        "mod_name": "default",
        "build": module.build_func,
        **{key: getattr(module, key) for key in ("target", "target_host", "dev", "params", "fcompile", "export_cc")},
    }

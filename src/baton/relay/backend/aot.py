"""Relay's ahead-of-time executor: with the target "c", source for firmware; with "llvm", an ordinary compiled model."""

from __future__ import annotations

from functools import cached_property
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from baton import ir
from baton.base.errors import BatonError, UnsupportedError
from baton.base.files import PathLike
from baton.export import c as embedded
from baton.relay.backend import library_format
from baton.relay.backend.graph_executor import GraphModule, start
from baton.relay.backend.options import Executor, Runtime
from baton.relay.backend.output_names import listed_names, output_names
from baton.relay.backend.preparation import compile_graph, for_compiler, graph_lister
from baton.runtime import CompiledModel
from baton.runtime.model import note_frozen
from baton.runtime.ndarray import Device, NDArray
from baton.te import targets
from baton.te.module import Module, warn_unlinked

__all__ = ["AOTExecutorFactoryModule", "AotModule", "export_model_library_format"]


class AOTExecutorFactoryModule:
    """What `relay.build` returns for this executor. C is built for this machine only if it is run or exported."""

    def __init__(
        self,
        ir_mod: ir.IRModule,
        target: targets.Target,
        executor: Executor,
        runtime: Runtime,
        libmod_name: str,
        frozen: dict[str, str],
    ) -> None:
        self.ir_mod, self.target, self.libmod_name = ir_mod, [target], libmod_name
        self.executor, self.runtime, self._frozen = executor, runtime, frozen
        self.params: dict[str, NDArray] = {}
        if executor.get("interface-api") == "c" and not executor.get("unpacked-api"):
            raise BatonError('the interface "c" passes plain pointers, so it needs "unpacked-api": True')
        self._library = self._generate(target) if targets.resolve(target).scalar else None
        if self._library is None:
            self._model = note_frozen(compile_graph(ir_mod, target), frozen)
        makers = dict.fromkeys(("default", libmod_name), self._start)
        lister = self._c_source if self._library else graph_lister(ir_mod, target)
        self.lib = self.module = Module({**makers, "get_source": lister}, self)

    def _c_source(self, _language: str) -> str:
        library = library_of(self)
        return library.entry_source + library.code.whole_source

    def _generate(self, target: targets.Target) -> library_format.Library:
        prefix = library_format.mangled(self.libmod_name)
        module = ir.infer_types(for_compiler(self.ir_mod, target))
        code = embedded.generate(module, f"{prefix}_model", machine=targets.resolve(target))
        return library_format.Library(
            self.libmod_name,
            code,
            output_names(module["main"], len(code.outputs)),
            listed_names(module["main"], len(code.outputs)),
            has_structs=self.executor.get("interface-api") == "c",
            is_unpacked=bool(self.executor.get("unpacked-api")),
            alignment=self.executor.get("workspace-byte-alignment", 1),
            target=str(target),
            program=str(self.ir_mod),
        )

    @property
    def executor_codegen_metadata(self) -> SimpleNamespace:
        """What scripts write firmware from. The names are the members of the two structs."""
        library = library_of(self)
        return SimpleNamespace(
            inputs=library.members[0],
            outputs=library.members[1],
            input_tensor_types=[ir.TensorType(port.shape, port.dtype) for port in library.code.inputs],
            output_tensor_types=[ir.TensorType(port.shape, port.dtype) for port in library.code.outputs],
            pools=[],
            devices=[],
            executor="aot",
            mod_name=library_format.mangled(self.libmod_name),
            interface_api=self.executor.get("interface-api", "packed"),
            unpacked_api=library.is_unpacked,
            workspace_alignment=library.alignment,
        )

    @property
    def function_metadata(self) -> dict[str, SimpleNamespace]:
        """The bytes that the whole model needs, by target."""
        [main] = library_of(self).metadata["memory"]["functions"]["main"]
        sizes = {f"{of}_sizes": main[f"{of}_size_bytes"] for of in ("workspace", "io")}
        sizes["constant_sizes"] = main["constants_size_bytes"]
        return {"__tvm_main__": SimpleNamespace(**{name: {self.target[0]: size} for name, size in sizes.items()})}

    @cached_property
    def _model(self) -> CompiledModel:
        return note_frozen(compile_graph(self.ir_mod, self.target[0]), self._frozen)

    def _start(self, *devices: Device) -> Module:
        return start(self._model, *devices)

    def export_library(self, file_name: PathLike, *args: object, **kwargs: object) -> None:
        """Write a file for `load_module`, in Baton's format whatever its suffix."""
        warn_unlinked(args, kwargs)
        self._model.save(file_name)

    save = export_library

    def get_devices(self) -> list[str]:
        return []

    def get_executor_config(self) -> None:
        """There is no graph to interpret."""

    def get_lib(self) -> Module:
        return self.lib

    def get_params(self) -> dict[str, NDArray]:
        return self.params

    def __getitem__(self, name: str) -> Any:
        return self.lib[name]


class AotModule(GraphModule):
    """Set the inputs, run, and read the outputs."""

    def get_input_name(self, index: int) -> str:
        return str(self.module["get_input_name"](index))


def library_of(built: object) -> library_format.Library:
    if not isinstance(built, AOTExecutorFactoryModule) or built._library is None:
        raise UnsupportedError(
            'a Model Library Format archive holds what is built for the target "c" with the executor "aot"'
        )
    return built._library


def export_model_library_format(mods: object, file_name: PathLike) -> Path:
    """Write a tar file with the C of a built module, or of a list of them, its headers and `metadata.json`."""
    library_format.write(list(map(library_of, mods if isinstance(mods, list | tuple) else [mods])), file_name)
    return Path(file_name)

"""Building a schedule, for the CPU or for a target that has a builder of its own."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from baton.base import dtypes
from baton.base.errors import ArgumentError, BatonError, UnsupportedError
from baton.base.files import PathLike
from baton.compiler.codegen.llvm.assemble import assembly
from baton.runtime.container import interpreting
from baton.te import kernel_files, targets
from baton.te.lowering import LoweredModule, lower
from baton.te.module import Module, warn_unlinked
from baton.te.procedure import Procedure
from baton.te.statements import PrimFunc

Builder = Callable[[PrimFunc, targets.Target], Any]

_builders: dict[str, Builder] = {}
_loaders: dict[str, Callable[[bytes], Any] | None] = {}


class KernelModule(Module):
    """Calling it calls its first function. `stored` gives what its file holds."""

    def __init__(
        self,
        functions: Mapping[str, Callable[..., Any]],
        target: targets.Target,
        stored: Callable[[], Mapping[str, Any]],
    ) -> None:
        super().__init__(functions)
        self._target, self._stored = target, stored
        self.entry_name, self.entry_func = next(iter(functions.items()))

    def __call__(self, *args: Any) -> Any:
        return self.entry_func(*args)

    def __reduce__(self) -> tuple[Any, ...]:
        return _restored, ({"target": str(self._target), **self._stored()}, "the pickled module")

    def __deepcopy__(self, _: object = None) -> "KernelModule":
        return KernelModule(self._functions, self._target, self._stored)

    __copy__ = __deepcopy__

    def get_source(self, fmt: str = "") -> str:
        """LLVM IR, or with "asm" assembly."""
        texts = [function.source for function in self._functions.values() if isinstance(function, Procedure)]
        if not texts:
            raise UnsupportedError("only a kernel for the CPU can show its source")
        return "\n".join(map(assembly, texts) if fmt in ("asm", "s") else texts)

    def export_library(self, file_name: PathLike, *args: object, **kwargs: object) -> None:
        warn_unlinked(args, kwargs)
        kernel_files.write(file_name, str(self._target), self._stored())

    def save(self, file_name: PathLike, fmt: str = "") -> None:
        """The source; or for the format "o", what `export_library` writes."""
        if (fmt or Path(file_name).suffix.lstrip(".")) == "o":
            self.export_library(file_name)
        else:
            super().save(file_name, fmt)


def vector_lanes(dtype: str = "float32", target: Any = None) -> int:
    """How many elements one vector of a target holds; by default, of the current one or else of this machine."""
    return targets.resolve(target).lanes(dtypes.name_of(dtype))


def register_target(
    kind: str, builder: Builder, override: bool = False, *, loader: Callable[[bytes], Any] | None = None
) -> None:
    """Have `build` call `builder(function, target)` for targets of this kind, such as "ext_dev", or with this -device.

    It gives a function of the kernel's arguments, or a whole module of its own: anything with `get_function`.
    A function that has `__bytes__` can be saved, and `loader` makes it from those bytes again.
    """
    if not callable(builder):
        raise ArgumentError(f"the builder of {kind!r} must be a function, not {builder!r}")
    if kind == "llvm" or (_builders.get(kind, builder) is not builder and not override):
        raise BatonError(f"the target {kind!r} already has a builder")
    _builders[kind], _loaders[kind] = builder, loader


def _registered_as(target: targets.Target) -> str:
    return target.device_name if target.device_name in _builders else target.kind.name


def _for_device(programs: Mapping[str, Any], target: targets.Target) -> KernelModule:
    return KernelModule(programs, target, lambda: kernel_files.describe_programs(programs))


def load_kernel(path: PathLike) -> KernelModule:
    return _restored(kernel_files.read(path), path)


def _restored(stored: Mapping[str, Any], path: PathLike) -> KernelModule:
    with interpreting(path):
        target = targets.Target(stored["target"])
        if "programs" not in stored:
            function = kernel_files.scheduled(stored)
            return KernelModule({function.name: Procedure(function, targets.resolve(target))}, target, lambda: stored)
        if (loader := _loaders.get(_registered_as(target))) is None:
            raise BatonError(f"{path} is a kernel for {target}; first import the package that registers its loader")
        return _for_device(kernel_files.programs(stored, loader), target)


def build(
    inputs: Any,
    args: Sequence[Any] | None = None,
    target: Any = None,
    target_host: Any = None,
    runtime: object = None,
    name: str = "default_function",
    binds: Mapping[Any, Any] | None = None,
) -> Any:
    """A module that can be called with an array or a number for each of `args`. `inputs` may be what `lower` gave."""
    targets.check_host(target, target_host)
    if isinstance(inputs, PrimFunc | LoweredModule):
        functions = [inputs] if isinstance(inputs, PrimFunc) else list(inputs.values())
    else:
        functions = list(lower(inputs, args, name, binds).values())
    described = targets.describe(target)
    if (builder := _builders.get(_registered_as(described))) is None:
        if described.kind.name == "ext_dev":
            raise UnsupportedError(f"the target {described} has no builder; import the package that registers one")
        if described.kind.name == "c":
            raise UnsupportedError("only a model is compiled to C; register the kernel as an operator of one")
        procedures = {each.name: Procedure(each, targets.resolve(described)) for each in functions}
        return KernelModule(procedures, described, kernel_files.describer(inputs, args or (), functions[0]))
    built = {each.name: builder(each, described) for each in functions}
    first = built[functions[0].name]
    return first if len(built) == 1 and hasattr(first, "get_function") else _for_device(built, described)

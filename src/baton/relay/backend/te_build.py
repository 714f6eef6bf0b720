"""Building a schedule, for the CPU or for a target that has a builder of its own."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from baton import dtypes
from baton.codegen.llvm.assemble import assembly
from baton.compiler.procedure import Procedure
from baton.errors import ArgumentError, BatonError, UnsupportedError
from baton.files import PathLike
from baton.relay.backend import targets
from baton.relay.backend.library import Module
from baton.te.lowering import LoweredModule, lower
from baton.te.statements import PrimFunc

Builder = Callable[[PrimFunc, targets.Target], Any]

_builders: dict[str, Builder] = {}


class KernelModule(Module):
    """Calling it calls its first function."""

    def __init__(self, functions: Mapping[str, Callable[..., Any]]) -> None:
        super().__init__(functions)
        self.entry_name, self.entry_func = next(iter(functions.items()))

    def __call__(self, *args: Any) -> Any:
        return self.entry_func(*args)

    def get_source(self, fmt: str = "") -> str:
        """LLVM IR, or with "asm" assembly."""
        texts = [function.source for function in self._functions.values() if isinstance(function, Procedure)]
        if not texts:
            raise UnsupportedError("only a kernel for the CPU can show its source")
        return "\n".join(map(assembly, texts) if fmt in ("asm", "s") else texts)

    def export_library(self, file_name: PathLike, *args: object, **kwargs: object) -> None:
        raise UnsupportedError("a kernel is stored as part of a model; register it as an operator, and compile that")


def vector_lanes(dtype: str = "float32", target: Any = None) -> int:
    """How many elements one vector of a target holds; by default, of the current one or else of this machine."""
    return targets.resolve(target).lanes(dtypes.name_of(dtype))


def register_target(kind: str, builder: Builder, override: bool = False) -> None:
    """Have `build` call `builder(function, target)` for targets of this kind, such as "ext_dev".

    It gives a function of the kernel's arguments, or a whole module of its own: anything with `get_function`.
    """
    if not callable(builder):
        raise ArgumentError(f"the builder of {kind!r} must be a function, not {builder!r}")
    if kind == "llvm" or (_builders.get(kind, builder) is not builder and not override):
        raise BatonError(f"the target {kind!r} already has a builder")
    _builders[kind] = builder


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
    if isinstance(inputs, PrimFunc | LoweredModule):
        functions = [inputs] if isinstance(inputs, PrimFunc) else list(inputs.values())
    else:
        functions = list(lower(inputs, args, name, binds).values())
    described = targets.describe(target)
    if (builder := _builders.get(described.kind.name)) is None:
        if described.kind.name == "c":
            raise UnsupportedError("only a model is compiled to C; register the kernel as an operator of one")
        return KernelModule({each.name: Procedure(each, targets.resolve(described)) for each in functions})
    built = {each.name: builder(each, described) for each in functions}
    first = built[functions[0].name]
    return first if len(built) == 1 and hasattr(first, "get_function") else KernelModule(built)

"""Having `torch.export` trace a module."""

import inspect
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch

from baton.base.errors import ArgumentError, UnsupportedError
from baton.frontends.torch import decisions, gradients
from baton.frontends.torch.program import from_program
from baton.frontends.torch.unrolling import WithoutUnrolling
from baton.frontends.torch.values import Path
from baton.ir import IRModule


def from_module(net: Any, args: Any, kwargs: Mapping[str, Any] | None, dynamic_shapes: Any) -> IRModule:
    if isinstance(net, torch.export.ExportedProgram):
        if dynamic_shapes is not None:
            raise ArgumentError("an ExportedProgram has its shapes already; give dynamic_shapes to torch.export.export")
        return from_program(net, "the program")
    if isinstance(net, torch.jit.ScriptModule | torch.jit.ScriptFunction):
        raise ArgumentError("from_torch takes the module before torch.jit; relay.frontend.from_pytorch takes it after")
    if not isinstance(net, torch.nn.Module):
        raise ArgumentError(f"from_torch takes a torch.nn.Module or an ExportedProgram, not {type(net).__name__}")
    args = (args,) if isinstance(args, torch.Tensor) else args
    if not isinstance(args, tuple | list):
        raise ArgumentError(f"args must be a tuple of example inputs, not {type(args).__name__}")
    net = getattr(net, "_orig_mod", net)  # What torch.compile wrapped.
    examples = tuple(args), dict(kwargs or {})
    with decisions.watching() as taken:
        program = export(net, *examples, dynamic_shapes)
    guards = list(decisions.guards(taken, net, program, examples))
    return from_program(program, type(net).__name__, guards=guards, declared=partial(_dim, net, dynamic_shapes))


def export(net: Any, args: tuple[Any, ...], kwargs: dict[str, Any], dynamic_shapes: Any = None) -> Any:
    args, kwargs = torch.utils._pytree.tree_map_only(torch.Tensor, _Distinct(), (args, kwargs))
    try:
        with (
            torch.no_grad(),
            gradients.marking(),
            WithoutUnrolling(),
            _watching_attributes(net),
            warnings.catch_warnings(),
        ):
            # PyTorch's recurrent layers note their own weights in a list on every call.
            warnings.filterwarnings("ignore", "The tensor attributes? .*_flat_weights")
            return torch.export.export(net, args, kwargs, dynamic_shapes=dynamic_shapes, strict=False)
    except Exception as error:
        raise UnsupportedError(f"torch.export cannot trace {type(net).__name__}: {error}") from error


class _Distinct:
    """Copies an example that is given twice: the tracer would take the two inputs for one."""

    def __init__(self) -> None:
        self._seen: set[int] = set()

    def __call__(self, example: Any) -> Any:
        if id(example) in self._seen:
            return example.clone()
        self._seen.add(id(example))
        return example


@contextmanager
def _watching_attributes(net: Any) -> Iterator[None]:
    """The tracer sees changes to buffers, and not those to plain numbers, such as a count of calls."""

    def numbers() -> dict[str, Any]:
        return {
            f"{path}.{name}".lstrip("."): value
            for path, module in net.named_modules()
            for name, value in vars(module).items()
            if isinstance(value, int | float) and value == value
        }

    def compare(*_: Any) -> None:
        changed.extend(name for name, value in numbers().items() if before.get(name, value) != value)

    before, changed = numbers(), list[str]()
    with net.register_forward_hook(compare):
        yield
    if changed:
        message = f"{type(net).__name__} changes {changed[0]!r} as it runs; the model always acts as this call did"
        warnings.warn(message, stacklevel=6)


def _dim(net: Any, dynamic_shapes: Any, path: Path, position: int, axis: int) -> Any:
    """The `Dim` that the user gave an axis."""
    entry, arguments = dynamic_shapes, inspect.getfullargspec(net.forward)
    stem, _, place = str(path[0]).rpartition("_")
    if stem == arguments.varargs and place.isdigit():  # Those in `*args` share one entry.
        path, position = (stem, int(place), *path[1:]), position - int(place)
    try:
        for key in (path[0] if isinstance(entry, Mapping) else position, *path[1:], axis):
            entry = entry[key]
    except (LookupError, TypeError):
        return None
    return entry

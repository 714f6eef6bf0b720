"""The ways in for what `baton.from_torch` is given."""

import inspect
from collections.abc import Mapping
from functools import partial
from typing import Any

import torch

from baton.base.errors import ArgumentError
from baton.frontends.torch import causal_lm, decisions
from baton.frontends.torch.program import from_program
from baton.frontends.torch.tracing import export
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
    if causal_lm.uses_cache(net, *examples):
        return causal_lm.from_causal_lm(net, *examples)
    with decisions.watching() as taken:
        program = export(net, *examples, dynamic_shapes)
    guards = list(decisions.guards(taken, net, program, examples))
    return from_program(program, type(net).__name__, guards=guards, declared=partial(_dim, net, dynamic_shapes))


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

"""TorchScript modules. `torch.export` records the operators that their interpreter calls."""

import operator
from collections.abc import Sequence
from typing import Any

import torch

from baton import ir
from baton.base import dtypes
from baton.base.errors import ArgumentError, InputError
from baton.frontends.torch.graph import CustomConverters
from baton.frontends.torch.program import from_program
from baton.frontends.torch.tracing import export

# TorchScript's names for the element types that it does not call what torch does.
_TRACED_TYPES = {"Byte": "uint8", "Char": "int8"}


def from_script(
    script: Any, input_infos: Sequence[tuple[str, Any]], default_dtype: str, custom: CustomConverters | None
) -> tuple[ir.IRModule, dict[str, ir.Constant]]:
    """The module, and those of its constants that are in the script's `state_dict`, by their names there."""
    if not isinstance(script, torch.jit.ScriptModule | torch.jit.ScriptFunction):
        raise ArgumentError(
            f"from_pytorch takes what torch.jit.trace returns, not {type(script).__name__}; baton.from_torch takes "
            "a module as it is"
        )
    is_module = isinstance(script, torch.jit.ScriptModule)
    arguments = list(script.graph.inputs())[is_module:]
    try:
        infos = dict(input_infos)
    except (TypeError, ValueError):
        raise InputError(f"input_infos must be a list of (name, shape) pairs, not {input_infos!r}") from None
    if not all(isinstance(name, str) for name in infos) or not len(infos) == len(input_infos) == len(arguments):
        raise InputError(f"the module takes {len(arguments)} inputs, and input_infos must give each a name of its own")
    examples = {
        name: _example(name, info, argument.type(), default_dtype)
        for (name, info), argument in zip(infos.items(), arguments, strict=True)
    }

    caller = type(getattr(script, "original_name", "the function"), (torch.nn.Module,), {"forward": _forward(script)})
    with torch.jit.optimized_execution(False):  # Or the interpreter fuses operators, and hides them.
        program = export(caller(), tuple(examples.values()), {})
    constants: dict[str, ir.Constant] = {}
    module = from_program(program, "the module", names=list(examples), custom=custom, constants=constants)
    names = {tensor.data_ptr(): name for name, tensor in reversed(script.state_dict().items())} if is_module else {}
    addresses = {name: program.constants[name].data_ptr() for name in constants}
    return module, {names[address]: constants[name] for name, address in addresses.items() if address in names}


def _forward(script: Any) -> Any:
    return lambda self, *inputs: script(*inputs)


def _example(name: str, info: Any, traced: Any, default_dtype: str) -> Any:
    """A tensor for a shape or a `(shape, dtype)`; for an argument that is a tuple or a list, several of those."""
    if isinstance(traced, torch.TupleType):
        if len(info) != len(traced.elements()):
            raise InputError(f"input {name!r} is a tuple of {len(traced.elements())}, and is described as {info!r}")
        return tuple(_example(name, *pair, default_dtype) for pair in zip(info, traced.elements(), strict=True))
    if isinstance(traced, torch.ListType):
        return [_example(name, item, traced.getElementType(), default_dtype) for item in info]
    kind = traced.scalarType() if isinstance(traced, torch.TensorType) else None
    dtype = _TRACED_TYPES.get(kind, kind.lower()) if kind else dtypes.name_of(default_dtype)
    try:
        if len(info) == 2 and isinstance(info[1], str):
            info, dtype = info[0], dtypes.name_of(info[1])
        return torch.zeros(list(map(operator.index, info)), dtype=getattr(torch, dtype))
    except (TypeError, RuntimeError):
        raise InputError(f"input {name!r} needs a shape of whole numbers, or (shape, dtype), not {info!r}") from None

"""Showing the tracer each change to a buffer as one in place, which is the only kind that it follows rightly.

It misses `self.history = window` in all but the outermost module, and any change through `.data`.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import torch
from torch.utils import _pytree as pytree

from baton.base.errors import UnsupportedError


class _ThroughData(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function == torch.Tensor.data.__get__:
            return args[0].detach()
        if function == torch.Tensor.data.__set__ and _fits(*args):
            return args[0].copy_(args[1].clone())
        return function(*args, **kwargs or {})


def _fits(old: Any, new: Any) -> bool:
    return old is not None and new is not None and (old.dtype, old.shape) == (new.dtype, new.shape)


def _slots(net: Any) -> dict[str, tuple[dict[str, Any], str]]:
    return {
        f"{path}.{name}".lstrip("."): (module._buffers, name)
        for path, module in net.named_modules()
        for name in module._buffers
    }


@contextmanager
def assigning_in_place(net: Any) -> Iterator[list[str]]:
    """Gives the names of the buffers that got a value of another shape or type, which the trace then leaves out."""
    before, misfits = dict[str, Any](), list[str]()

    def enter(*_: Any) -> None:
        before.update({name: table[key] for name, (table, key) in _slots(net).items()})
        during.enter_context(patch.dict(torch.nn.modules.module._global_buffer_registration_hooks, clear=True))
        during.enter_context(_ThroughData())

    def leave(_: Any, __: Any, result: Any) -> Any:
        during.close()
        assigned = {}
        for name, (table, key) in _slots(net).items():
            if (new := table[key]) is not (old := before.get(name)):
                table[key] = old
                if _fits(old, new):
                    assigned[name] = new
                else:
                    misfits.append(name)
        if not assigned:
            return None
        # Any of them may be a view of a buffer that is about to be overwritten.
        result, assigned = pytree.tree_map_only(torch.Tensor, torch.clone, (result, assigned))
        for name, new in assigned.items():
            before[name].copy_(new)
        return result

    with (
        ExitStack() as during,
        net.register_forward_pre_hook(enter),
        net.register_forward_hook(leave, always_call=True),
    ):
        yield misfits


def refuse_if_read(program: Any, misfits: list[str], source: str) -> None:
    """One that is only written, such as a table that is computed again for longer inputs, affects no later call."""
    for node in program.graph.find_nodes(op="placeholder"):
        if node.users and (name := program.graph_signature.inputs_to_buffers.get(node.name)) in misfits:
            raise UnsupportedError(
                f"{source} gives its buffer {name!r} another shape or type as it runs; take it as an argument, return "
                "its new value, and compile with state={input: output}"
            )

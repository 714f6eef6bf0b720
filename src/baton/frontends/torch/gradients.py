"""Keeping what a module says about its gradients, which the tracer drops: `no_grad` blocks and `backward` methods.

The nodes traced inside either are marked, and a value that leaves the marked nodes is detached.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import torch
from torch.fx.traceback import annotate, preserve_node_meta

from baton.base import dtypes
from baton.ir import Expr
from baton.ops.annotation import Detach

_STOPPED, _OBSTACLE = "baton.no_grad", "baton.obstacle"
_MODES: dict[Any, Callable[[Any], bool]] = {
    torch.no_grad: lambda _: True,
    torch.enable_grad: lambda _: False,
    torch.set_grad_enabled: lambda block: not block.mode,
    torch.inference_mode: lambda block: block.mode,
}


@contextmanager
def marking() -> Iterator[None]:
    """PyTorch has no hook for either, so its own methods are wrapped while the module is traced."""
    marks: list[Any] = []

    def wrap(mode: Any, stack: ExitStack) -> None:
        enter, leave = mode.__enter__, mode.__exit__

        def entering(block: Any) -> Any:
            marks.append(annotate({_STOPPED: _MODES[mode](block)}))
            marks[-1].__enter__()
            return enter(block)

        def leaving(block: Any, *error: Any) -> Any:
            marks.pop().__exit__(None, None, None)
            return leave(block, *error)

        stack.enter_context(patch.multiple(mode, __enter__=entering, __exit__=leaving))

    def apply(function: Any, *args: Any, **kwargs: Any) -> Any:
        with annotate({_OBSTACLE: f"the `backward` of {function.__name__} is not imported"}):
            return super(base, function).apply(*args, **kwargs)

    base = torch.autograd.function._SingleLevelFunction  # Below `Function.apply`, which users keep aliases of.
    with ExitStack() as stack, preserve_node_meta(), patch.object(base, "apply", classmethod(apply)):
        for mode in _MODES:
            wrap(mode, stack)
        yield


def mark_changes(nodes: Iterable[Any]) -> None:
    """A tensor that `no_grad` changes in place keeps its earlier gradient, which its new value cannot tell."""
    for node in nodes:
        if _marks(node).get(_STOPPED) and getattr(getattr(node.target, "_schema", None), "is_mutable", False):
            base = node
            while _marks(base).get(_STOPPED) and _is_alias(base):
                base = base.args[0]
            if not _marks(base).get(_STOPPED):
                node.meta["custom"] = {_OBSTACLE: "a tensor is changed in place under `no_grad`"}


def as_read(value: Any, node: Any, reader: Any) -> Any:
    """The `value` of `node`, for `reader` to take."""
    made, read = _marks(node), _marks(reader)
    if not (made and isinstance(value, Expr) and value.tensor_type.dtype in dtypes.FLOATS) or read.get(_STOPPED):
        return value
    if made.get(_STOPPED):
        return value if reader.op == "output" else Detach()(value)  # A `forward` may be in `no_grad` as a whole.
    obstacle = made.get(_OBSTACLE)
    return Detach(obstacle=obstacle)(value) if obstacle and obstacle != read.get(_OBSTACLE) else value


def _marks(node: Any) -> dict[str, Any]:
    return node.meta.get("custom", {}) if getattr(node, "op", None) == "call_function" else {}


def _is_alias(node: Any) -> bool:
    return isinstance(node.target, torch._ops.OpOverload) and any(r.alias_info for r in node.target._schema.returns)

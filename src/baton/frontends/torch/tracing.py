"""Having `torch.export` trace a module."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from baton.base.errors import UnsupportedError, warn
from baton.frontends.torch import buffers, gradients
from baton.frontends.torch.unrolling import WithoutUnrolling


def export(net: Any, args: tuple[Any, ...], kwargs: dict[str, Any], dynamic_shapes: Any = None) -> Any:
    args, kwargs = torch.utils._pytree.tree_map_only(torch.Tensor, _Distinct(), (args, kwargs))
    try:
        with (
            torch.no_grad(),
            gradients.marking(),
            WithoutUnrolling(),
            _watching_attributes(net),
            buffers.assigning_in_place(net) as misfits,
            warnings.catch_warnings(),
        ):
            # PyTorch's recurrent layers note their own weights in a list on every call.
            warnings.filterwarnings("ignore", "The tensor attributes? .*_flat_weights")
            program = torch.export.export(net, args, kwargs, dynamic_shapes=dynamic_shapes, strict=False)
    except Exception as error:
        raise UnsupportedError(f"torch.export cannot trace {type(net).__name__}: {error}") from error
    buffers.refuse_if_read(program, misfits, type(net).__name__)
    return program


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
    """The tracer sees changes to buffers, and not those to plain numbers, or a buffer's first value after None."""

    def numbers() -> dict[str, Any]:
        return {
            f"{path}.{name}".lstrip("."): value
            for path, module in net.named_modules()
            for name, value in (vars(module) | {key: x is None for key, x in module._buffers.items()}).items()
            if isinstance(value, int | float) and value == value
        }

    def compare(*_: Any) -> None:
        changed.extend(name for name, value in numbers().items() if before.get(name, value) != value)

    before, changed = numbers(), list[str]()
    with net.register_forward_hook(compare):
        yield
    if changed:
        message = f"{type(net).__name__} changes {changed[0]!r} as it runs; the model always acts as this call did"
        warn(message)

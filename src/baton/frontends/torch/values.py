"""PyTorch's tensors and nested containers, as arrays and as paths."""

from collections.abc import Iterator
from typing import Any

from baton.base import dtypes
from baton.base.dtypes import Array
from baton.base.errors import UnsupportedError
from baton.runtime import dlpack

Path = tuple[str | int, ...]


def element_type(dtype: Any) -> str:
    name = str(dtype).removeprefix("torch.")
    dtypes.to_numpy(name)  # Raises for the types that Baton lacks.
    return name


def to_array(tensor: Any, name: str) -> Array:
    """A copy, so that later changes to the module do not reach a model made from it."""
    element_type(tensor.dtype)
    try:
        return dlpack.to_numpy(tensor.detach().cpu().to_dense().resolve_neg()).copy()
    except (RuntimeError, BufferError, TypeError) as error:
        raise UnsupportedError(f"the contents of the weight {name!r} cannot be read: {error}") from error


def leaf_paths(spec: Any, prefix: Path = ()) -> Iterator[Path]:
    """The keys, fields and positions that lead to each leaf of a `TreeSpec`."""
    if spec.is_leaf():
        yield prefix
        return
    children = [spec.child(position) for position in range(spec.num_children)]
    keys = getattr(spec.context, "_fields", spec.context)
    if isinstance(keys, list) and keys and isinstance(keys[0], list):  # A dataclass lists its empty fields apart.
        keys = keys[0]
    if not isinstance(keys, list | tuple) or len(keys) != len(children):
        keys = range(len(children))
    for key, child in zip(keys, children, strict=True):
        yield from leaf_paths(child, (*prefix, key if isinstance(key, int) else str(key)))

"""A user's formulas. Unlike an operator's, they follow TVM: a float makes an integer a float, and `==` gives data."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any

from baton.base import dtypes
from baton.base.dims import Size
from baton.base.errors import ArgumentError, BatonError
from baton.ir.loops.expr import traced
from baton.ir.te.formulas import ComputeOp, checked_shape, placeholder
from baton.ir.te.reducers import Reducer
from baton.ir.te.tensor import Operation, Read, Tensor
from baton.ir.te.variables import IterVar, Var, as_value

_tag: ContextVar[str | None] = ContextVar("tag", default=None)


class _TagError(BatonError, ValueError):
    pass


@dataclass(frozen=True, eq=False, repr=False)
class Scalar(Read):
    """A float or a truth value that is passed to the kernel."""

    @property
    def name(self) -> str:
        return self.tensor.name


class Definition:
    """What a formula may give in place of an element, to make the operation itself."""

    def operation(self, name: str, axes: Sequence[IterVar], given: int, tag: str, attrs: Any) -> Operation:
        """The formula took the first `given` of the `axes`."""
        raise NotImplementedError


def var(name: str = "tindex", dtype: str = "int32", span: object = None) -> Any:
    """A number that is known when the kernel is called: from the shape of an argument, or as an argument itself."""
    if (dtype := dtypes.name_of(dtype)) in dtypes.INTEGERS:
        return Var(name, dtype)
    return Scalar(dtype, 1, placeholder((), dtype, name), ())


def size_var(name: str = "size", dtype: str = "int32", span: object = None) -> Var:
    return Var(name, dtype)


@contextmanager
def tag_scope(tag: str) -> Iterator[None]:
    """Gives `tag` to the operations made inside. It is a decorator too."""
    if _tag.get() is not None:
        raise _TagError(f"the tag scope {tag!r} is inside the scope {_tag.get()!r}; they do not nest")
    token = _tag.set(tag)
    try:
        yield
    finally:
        _tag.reset(token)


@contextmanager
def untagged() -> Iterator[None]:
    """Steps out of any tag scope."""
    token = _tag.set(None)
    try:
        yield
    finally:
        _tag.reset(token)


def scoped_tag(tag: str) -> str:
    if tag and _tag.get() is not None:
        raise _TagError(f"an operation has the tag {tag!r} inside the tag scope {_tag.get()!r}")
    return _tag.get() or tag


def _axis_names(fcompute: Callable[..., Any], rank: int, varargs_names: Sequence[str] | None) -> list[str]:
    """A name for each index that `fcompute` takes."""
    if not callable(fcompute):
        raise ArgumentError(f"the formula of a tensor is a function of its indices, not {fcompute!r}")
    parameters = inspect.signature(fcompute).parameters.values()
    named = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    if any(p.default is p.empty for p in named[rank:]):
        raise ArgumentError(f"the formula takes {len(named)} indices, and the shape has {rank} axes")
    names = [p.name for p in named[:rank]]
    if not any(p.kind is p.VAR_POSITIONAL for p in parameters):
        return names
    if varargs_names is not None and len(names) + len(varargs_names) != rank:
        raise ArgumentError(f"varargs_names has {len(varargs_names)} names, for {rank - len(names)} axes")
    return [*names, *(varargs_names or (f"i{number}" for number in range(len(names), rank)))]


def compute(
    shape: Iterable[Size] | Size,
    fcompute: Callable[..., Any],
    name: str = "compute",
    tag: str = "",
    attrs: Mapping[str, Any] | None = None,
    varargs_names: Sequence[str] | None = None,
) -> Tensor:
    """The tensor whose element at `i, j, ...` is `fcompute(i, j, ...)`; several tensors, if that gives a tuple."""
    extents = checked_shape(shape, name)
    names = _axis_names(fcompute, len(extents), varargs_names)
    axes = [IterVar(names[i] if i < len(names) else f"i{i}", extent) for i, extent in enumerate(extents)]
    body = traced(fcompute, *axes[: len(names)])
    if isinstance(body, Definition):
        return body.operation(name, axes, len(names), scoped_tag(tag), attrs).results()
    if len(names) != len(axes):
        raise ArgumentError(f"the formula of {name} takes {len(names)} indices, and its shape has {len(axes)} axes")
    formulas = list(map(as_value, body if isinstance(body, tuple | list) else [body]))
    return ComputeOp(name, axes, formulas, scoped_tag(tag), attrs).results()


def comm_reducer(fcombine: Callable[..., Any], fidentity: Callable[..., Any], name: str = "reduce") -> Reducer:
    """A function like `te.sum`. `fidentity` takes the element types, and gives what `fcombine` leaves no trace of."""
    return Reducer(partial(traced, fcombine), fidentity, name)

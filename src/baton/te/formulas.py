"""Inputs, and tensors that are given by a formula for each element."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from baton import dims, dtypes
from baton.dims import Shape, Size
from baton.errors import ArgumentError, BatonError, ScheduleError
from baton.loops import Expr
from baton.loops.expr import in_formula
from baton.te.rewriting import operands, reads, walk
from baton.te.tensor import Operation, Read, Reduce, Tensor
from baton.te.variables import IterVar, Var, as_shape, as_value

_tag: ContextVar[str | None] = ContextVar("tag", default=None)


class _TagError(BatonError, ValueError):
    pass


class PlaceholderOp(Operation):
    @property
    def shape(self) -> Shape:
        return self.outputs[0].shape

    @property
    def dtype(self) -> str:
        return self.outputs[0].dtype


class ComputeOp(Operation):
    """`body` has a formula for each result. If one is a reduction, all are results of the same one."""

    def __init__(
        self,
        name: str,
        axis: Sequence[IterVar],
        body: Sequence[Expr],
        tag: str = "",
        attrs: Mapping[str, Any] | None = None,
    ) -> None:
        self.axis, self.body = tuple(axis), tuple(body)
        self.reduce_axis = body[0].axes if isinstance(body[0], Reduce) else ()  # type: ignore[assignment]
        shape = as_shape([each.extent for each in axis])
        super().__init__(name, (Tensor(shape, each.dtype, name, self.axis, each) for each in body), tag, attrs)

    @cached_property
    def input_tensors(self) -> tuple[Tensor, ...]:
        return tuple(dict.fromkeys(read.tensor for read in reads(*self.body)))

    def check(self) -> None:
        if any(isinstance(operand, Reduce) for node in walk(*self.body) for operand in operands(node)):
            raise ScheduleError(f"a reduction must be the whole formula of {self.name}; give it a compute of its own")
        if len({getattr(each, "combine", None) for each in self.body}) > 1:
            raise ScheduleError(f"the results of {self.name} must all come from one reduction, or none of them")
        if len(set(self.reduce_axis)) != len(self.reduce_axis):
            raise ScheduleError(f"{self.name} reduces over one axis twice")

    def with_body(self, change: Callable[[Expr], Expr]) -> ComputeOp:
        """The same operation, with `change` of each formula. The results of a reduction still share their sources."""
        if isinstance(self.body[0], Reduce):
            first: Any = change(self.body[0])
            body = [replace(each, **vars(first) | _own_fields(each)) for each in self.body]
        else:
            body = list(map(change, self.body))
        return ComputeOp(self.name, self.axis, body, self.tag, self.attrs)


def _own_fields(reduction: Any) -> dict[str, Any]:
    return {"dtype": reduction.dtype, "result": reduction.result}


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


def checked_shape(shape: Any, name: str) -> Shape:
    sizes = as_shape(shape)
    if any(isinstance(size, int) and size < 0 for size in sizes):
        raise ArgumentError(f"{name} cannot have the shape {dims.format_shape(sizes)}")
    return sizes


def placeholder(shape: Iterable[Size] | Size, dtype: str | None = None, name: str = "placeholder") -> Tensor:
    tensor = Tensor(checked_shape(shape, name), dtypes.name_of(dtype or "float32"), name)
    return PlaceholderOp(name, [tensor]).outputs[0]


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


def is_own(function: Any) -> bool:
    """Whether `function` is part of one of Baton's operators, whose code takes a size to be just a size."""
    module = getattr(getattr(function, "func", function), "__module__", None) or ""
    return module.startswith(("baton.ops.", "baton.kernels.", "baton.compiler.", "baton.te."))


def traced(function: Callable[..., Any], *args: Any) -> Any:
    """Call a function that builds expressions."""
    token = in_formula.set(not is_own(function))
    try:
        return function(*args)
    finally:
        in_formula.reset(token)


def _axis_names(fcompute: Callable[..., Any], rank: int, varargs_names: Sequence[str] | None) -> list[str]:
    """A name for each index that `fcompute` takes."""
    if is_own(fcompute):
        return [f"i{number}" for number in range(rank)]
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
    indices = [0 if axis.extent == 1 else axis for axis in axes] if is_own(fcompute) else axes[: len(names)]
    body = traced(fcompute, *indices)
    if isinstance(body, Definition):
        return body.operation(name, axes, len(names), scoped_tag(tag), attrs).results()
    if len(names) != len(axes):
        raise ArgumentError(f"the formula of {name} takes {len(names)} indices, and its shape has {len(axes)} axes")
    formulas = list(map(as_value, body if isinstance(body, tuple | list) else [body]))
    return ComputeOp(name, axes, formulas, scoped_tag(tag), attrs).results()

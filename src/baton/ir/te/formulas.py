"""Inputs, and tensors that are given by a formula for each element."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from baton.base import dims, dtypes
from baton.base.dims import Shape, Size
from baton.base.errors import ArgumentError, ScheduleError
from baton.ir.loops import Expr
from baton.ir.loops.expr import traced
from baton.ir.te.rewriting import operands, reads, walk
from baton.ir.te.tensor import Operation, Reduce, Tensor
from baton.ir.te.variables import IterVar, as_shape, as_value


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


def checked_shape(shape: Any, name: str) -> Shape:
    sizes = as_shape(shape)
    if any(isinstance(size, int) and size < 0 for size in sizes):
        raise ArgumentError(f"{name} cannot have the shape {dims.format_shape(sizes)}")
    return sizes


def placeholder(shape: Iterable[Size] | Size, dtype: str | None = None, name: str = "placeholder") -> Tensor:
    tensor = Tensor(checked_shape(shape, name), dtypes.name_of(dtype or "float32"), name)
    return PlaceholderOp(name, [tensor]).outputs[0]


def compute(shape: Iterable[Size] | Size, formula: Callable[..., Any], name: str = "compute", tag: str = "") -> Tensor:
    """The tensor whose element at `i, j, ...` is `formula(i, j, ...)`; several tensors, if that gives a tuple."""
    axes = [IterVar(f"i{number}", extent) for number, extent in enumerate(checked_shape(shape, name))]
    body = traced(formula, *(0 if axis.extent == 1 else axis for axis in axes), as_user=False)
    return ComputeOp(name, axes, list(map(as_value, body if isinstance(body, tuple | list) else [body])), tag).results()


def elementwise(name: str, function: Callable[[Any, Any], Any], *operands: Any) -> Any:
    """Arithmetic on whole tensors, which broadcast, and numbers. A tensor with no axes is a number to an expression."""
    shapes = [x.shape for x in operands if isinstance(x, Tensor)]
    if not any(shapes) and any(isinstance(x, Expr) for x in operands):
        return traced(function, *(x.as_expr() if isinstance(x, Tensor) else x for x in operands))
    shape = dims.broadcast_shapes(*shapes)

    def element(*i: Size) -> Any:
        return traced(
            function, *(x[dims.broadcast_indices(x.shape, shape, i)] if isinstance(x, Tensor) else x for x in operands)
        )

    return compute(shape, element, f"T_{name}", "broadcast")

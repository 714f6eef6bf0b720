"""Intrinsics: a small computation, and the statements that do it on some machine."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from baton.base import dims
from baton.base.dims import Size, Symbol
from baton.base.errors import ArgumentError
from baton.ir.loops import Expr
from baton.ir.loops.expr import traced
from baton.ir.te import rewriting
from baton.ir.te.formulas import ComputeOp, PlaceholderOp
from baton.ir.te.tensor import Read, Reduce, Tensor, TensorSlice
from baton.ir.te.variables import IterVar, as_size
from baton.te.buffers import Buffer, decl_buffer
from baton.te.computing import Definition
from baton.te.statements import Stmt, as_statement


@dataclass(frozen=True, eq=False)
class TensorIntrin:
    """`buffers` are those of the `inputs`, then of the results. A reduction in parts needs the last two statements."""

    name: str
    op: ComputeOp
    inputs: tuple[Tensor, ...]
    buffers: tuple[Buffer, ...]
    scalar_params: tuple[Symbol, ...]
    body: Stmt | None
    reduce_init: Stmt | None
    reduce_update: Stmt | None

    def __call__(self, *args: Any, reduce_axis: IterVar | Sequence[IterVar] = ()) -> Definition:
        """As the formula of a `compute`: given a slice for each input, and the scalar parameters."""
        slices = [TensorSlice(a.tensor, a.indices) for a in args if isinstance(a, TensorSlice | Read)]
        scalars = [as_size(a) for a in args if not isinstance(a, TensorSlice | Read)]
        if (len(slices), len(scalars)) != (len(self.inputs), len(self.scalar_params)):
            raise ArgumentError(f"{self.name} takes {len(self.inputs)} slices and {len(self.scalar_params)} numbers")
        axes = (reduce_axis,) if isinstance(reduce_axis, IterVar) else tuple(reduce_axis)
        return _Application(self, slices, dict(zip(self.scalar_params, scalars, strict=True)), axes)


class TensorComputeOp(ComputeOp):
    """A computation that comes tensorized: inside `outer_loops`, `intrin` does the rest."""

    intrin: TensorIntrin
    outer_loops: tuple[IterVar, ...]
    scalar_inputs: dict[Symbol, Size]


@dataclass(frozen=True, eq=False)
class _Application(Definition):
    intrin: TensorIntrin
    slices: Sequence[TensorSlice]
    scalars: dict[Symbol, Size]
    reduce_axis: tuple[IterVar, ...]

    def operation(self, name: str, axes: Sequence[IterVar], given: int, tag: str, attrs: Any) -> TensorComputeOp:
        """The intrinsic's own formula, moved to where the slices lie."""
        op, values, corners = self.intrin.op, dict(self.scalars), {}
        for declared, part in zip(self.intrin.inputs, self.slices, strict=True):
            ranges = [*part.indices, *[slice(None)] * (part.tensor.ndim - len(part.indices))]
            starts = [(each.start or 0) if isinstance(each, slice) else each for each in ranges]
            stops = [
                each + 1 if not isinstance(each, slice) else size if each.stop is None else each.stop
                for each, size in zip(ranges, part.tensor.shape, strict=True)
            ]
            shape = [stop - start for start, stop in zip(starts, stops, strict=True)]
            values |= {a: b for a, b in zip(declared.shape[::-1], shape[::-1], strict=False) if isinstance(a, Symbol)}
            corners[declared] = part.tensor, starts
        values |= dict(zip(op.axis[::-1], [*axes[given:][::-1], *[0] * len(op.axis)], strict=False))
        inner = tuple(IterVar(k.name, dims.substitute(k.extent, values), k.iter_type) for k in op.reduce_axis)
        values |= {k: k.start + new for k, new in zip(op.reduce_axis, inner, strict=True)}

        def read(declared: Tensor, indices: Sequence[Size | Expr]) -> Expr:
            tensor, starts = corners[declared]
            steps = [*[0] * len(starts), *indices][len(indices) :]
            return tensor(*(start + step for start, step in zip(starts, steps, strict=True)))

        def moved(body: Expr) -> Expr:
            body = rewriting.substitute(body, values, read)
            return replace(body, axes=self.reduce_axis + inner) if isinstance(body, Reduce) else body

        if self.reduce_axis and not op.reduce_axis:
            raise ArgumentError(f"{self.intrin.name} is not a reduction, so it takes no reduce_axis")
        result = TensorComputeOp(name, axes, op.with_body(moved).body, tag, attrs)
        result.intrin, result.scalar_inputs = self.intrin, self.scalars
        result.outer_loops = (*axes[:given], *self.reduce_axis)
        return result


def decl_tensor_intrin(
    op: ComputeOp,
    fcompute: Callable[..., Any],
    name: str = "tensor_intrin",
    binds: Mapping[Tensor, Buffer] | None = None,
    scalar_params: Sequence[Symbol] | None = None,
    default_buffer_params: Mapping[str, Any] | None = None,
) -> TensorIntrin:
    """`fcompute(ins, outs)` gives the statement that does `op`; or for a reduction, that, a reset and an update."""
    if not isinstance(op, ComputeOp) or not all(isinstance(t.op, PlaceholderOp) for t in op.input_tensors):
        raise ArgumentError("an intrinsic is declared by the op of one te.compute that reads only placeholders")
    op.check()
    buffers = [
        (binds or {}).get(tensor)
        or decl_buffer(tensor.shape, tensor.dtype, tensor.name, **(default_buffer_params or {}))
        for tensor in op.input_tensors + op.outputs
    ]
    count, scalars = len(op.input_tensors), list(scalar_params or ())
    takes_scalars = scalars and len(inspect.signature(fcompute).parameters) > 2
    made = traced(fcompute, buffers[:count], buffers[count:], *([scalars] if takes_scalars else []))
    parts = [*made, None, None][:3] if isinstance(made, tuple | list) else [made, None, None]
    body, reset, update = (None if part is None else as_statement(part) for part in parts)
    if body is None and (reset is None or update is None):
        raise ArgumentError(f"the function of {name} must give a statement, or a reset and an update")
    return TensorIntrin(name, op, op.input_tensors, tuple(buffers), tuple(scalars), body, reset, update)

"""Tensors that a user's statement fills, given the buffers of the inputs and the results."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from baton.base.errors import ArgumentError
from baton.ir.loops.expr import traced
from baton.ir.te.filling import ExternOp
from baton.ir.te.tensor import Tensor
from baton.te.buffers import Buffer, decl_buffer
from baton.te.computing import scoped_tag
from baton.te.statements import as_statement


def extern(
    shape: Any,
    inputs: Sequence[Tensor],
    fcompute: Callable[..., Any],
    name: str = "extern",
    dtype: Any = None,
    in_buffers: Any = None,
    out_buffers: Any = None,
    tag: str = "",
    attrs: Mapping[str, Any] | None = None,
) -> Tensor:
    """The tensor that `fcompute` writes, every element of it, reading only `inputs`; several, given several shapes.

    Its element type is that of the first input, unless `dtype` is given.
    """
    if not all(isinstance(tensor, Tensor) for tensor in inputs):
        raise ArgumentError(f"the inputs of {name} must be tensors")
    if not (dtype or inputs or out_buffers):
        raise ArgumentError(f"{name} has no inputs, so it needs a dtype")

    several = isinstance(shape, tuple | list) and shape and isinstance(shape[0], tuple | list)
    shapes = list(shape) if several else [shape]
    types: Any = (
        list(dtype) if isinstance(dtype, tuple | list) else [dtype or (inputs and inputs[0].dtype)] * len(shapes)
    )
    ins = _listed(in_buffers) or [decl_buffer(tensor.shape, tensor.dtype, tensor.name) for tensor in inputs]
    outs = _listed(out_buffers) or [decl_buffer(each, type_, name) for each, type_ in zip(shapes, types, strict=False)]
    if len(ins) != len(inputs) or len(outs) != len(shapes):
        raise ArgumentError(f"{name} needs a buffer for each input, and a buffer or a dtype for each result")
    op = ExternOp(name, inputs, [Tensor(buffer.shape, buffer.dtype, name) for buffer in outs], scoped_tag(tag), attrs)
    op.input_placeholders, op.output_placeholders = tuple(ins), tuple(outs)
    op.body = as_statement(traced(fcompute, ins, outs))
    return op.results()


def _listed(buffers: Any) -> list[Buffer]:
    return [buffers] if isinstance(buffers, Buffer) else list(buffers or ())

"""Tensors that no formula describes: hand-written loops fill them.

A user's function takes the buffers of the inputs and the results, and gives a statement. That of one of Baton's own
operators writes the loop language itself:

    def compute(self, x: te.Tensor) -> te.Tensor:  # The running sum along each row.
        def fill(b: te.Kernel, out: te.Memory) -> None:
            for (row,) in b.parallel(x.shape[:1], work=x.shape[1]):
                total = b.variable(loops.const(0, x.dtype))
                for column in b.loop(x.shape[1]):
                    b.assign(total, total + x[row, column])
                    out[row, column] = total

        return te.extern(x.shape, [x], fill)

The Python `for` runs once, and emits a loop around what its body emits. `loops.Builder` has the rest: `between`,
`while_`, `when` and `either` for control, `counter` for an int64 variable, `check` for a fault. `b.scratch` is memory.
An index may be a size or data; data must lie within the axis, since nothing checks it. A read such as `x[i]` happens
in the statement that uses it, so hold it in a `b.variable` if memory may change first.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from baton.dims import Size
from baton.errors import ArgumentError
from baton.te.buffers import Buffer, decl_buffer
from baton.te.formulas import is_own, scoped_tag, traced
from baton.te.kernel import Kernel, Memory
from baton.te.statements import Stmt, as_statement
from baton.te.tensor import Extern, Operation, Tensor


class ExternOp(Operation):
    """`body` writes `output_placeholders` from `input_placeholders`. One of Baton's own has a `fill` and no body."""

    def __init__(self, name: str, inputs: Sequence[Tensor], outputs: Sequence[Tensor], tag: str, attrs: Any) -> None:
        super().__init__(name, outputs, scoped_tag(tag), attrs)
        self.inputs = tuple(inputs)
        self.input_placeholders: tuple[Buffer, ...] = ()
        self.output_placeholders: tuple[Buffer, ...] = ()
        self.body: Stmt | None = None

    @property
    def input_tensors(self) -> tuple[Tensor, ...]:
        return self.inputs


def filled(
    shape: Iterable[Size], inputs: Sequence[Tensor], fill: Callable[[Kernel, Memory], None], name: str, dtype: str
) -> Tensor:
    sources = tuple(tensor[(0,) * tensor.ndim] for tensor in inputs)
    result = Tensor(tuple(shape), dtype, name, (), Extern(dtype, 1, sources, fill))
    return ExternOp(name, inputs, [result], "", None).outputs[0]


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
    if is_own(fcompute):
        return filled(shape, inputs, fcompute, name, dtype or inputs[0].dtype)

    several = isinstance(shape, tuple | list) and shape and isinstance(shape[0], tuple | list)
    shapes = list(shape) if several else [shape]
    types: Any = (
        list(dtype) if isinstance(dtype, tuple | list) else [dtype or (inputs and inputs[0].dtype)] * len(shapes)
    )
    ins = _listed(in_buffers) or [decl_buffer(tensor.shape, tensor.dtype, tensor.name) for tensor in inputs]
    outs = _listed(out_buffers) or [decl_buffer(each, type_, name) for each, type_ in zip(shapes, types, strict=False)]
    if len(ins) != len(inputs) or len(outs) != len(shapes):
        raise ArgumentError(f"{name} needs a buffer for each input, and a buffer or a dtype for each result")
    op = ExternOp(name, inputs, [Tensor(buffer.shape, buffer.dtype, name) for buffer in outs], tag, attrs)
    op.input_placeholders, op.output_placeholders = tuple(ins), tuple(outs)
    op.body = as_statement(traced(fcompute, ins, outs))
    return op.results()


def _listed(buffers: Any) -> list[Buffer]:
    return [buffers] if isinstance(buffers, Buffer) else list(buffers or ())

"""Tensors that no formula describes: an operator fills them with loops that it writes itself.

    def compute(self, x: te.Tensor) -> te.Tensor:  # The running sum along each row.
        def fill(b: te.KernelBuilder, out: te.Memory) -> None:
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

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from baton.base.dims import Size
from baton.ir.te.kernel import KernelBuilder, Memory
from baton.ir.te.tensor import Extern, Operation, Tensor


class ExternOp(Operation):
    """A user's has a `body`, which writes `output_placeholders` from `input_placeholders`. An operator's has none."""

    input_placeholders: tuple[Any, ...] = ()
    output_placeholders: tuple[Any, ...] = ()
    body: Any = None

    def __init__(self, name: str, inputs: Sequence[Tensor], outputs: Sequence[Tensor], tag: str, attrs: Any) -> None:
        super().__init__(name, outputs, tag, attrs)
        self.inputs = tuple(inputs)

    @property
    def input_tensors(self) -> tuple[Tensor, ...]:
        return self.inputs


def extern(
    shape: Iterable[Size],
    inputs: Sequence[Tensor],
    fill: Callable[[KernelBuilder, Memory], None],
    name: str = "extern",
    dtype: str | None = None,
) -> Tensor:
    """Its element type is that of the first input, unless `dtype` is given."""
    dtype, sources = dtype or inputs[0].dtype, tuple(tensor[(0,) * tensor.ndim] for tensor in inputs)
    result = Tensor(tuple(shape), dtype, name, (), Extern(dtype, 1, sources, fill))
    return ExternOp(name, inputs, [result], "", None).outputs[0]

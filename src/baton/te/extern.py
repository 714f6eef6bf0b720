"""Tensors that no formula describes: hand-written loops fill them.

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

from collections.abc import Callable, Iterable, Sequence

from baton.dims import Size
from baton.te.kernel import Kernel, Memory
from baton.te.tensor import Extern, Tensor


def extern(
    shape: Iterable[Size],
    inputs: Sequence[Tensor],
    fcompute: Callable[[Kernel, Memory], None],
    name: str = "extern",
    dtype: str | None = None,
) -> Tensor:
    """The tensor that `fcompute(builder, out)` writes, every element of it, reading only `inputs`.

    Its element type is that of the first input, unless `dtype` is given.
    """
    dtype = dtype or inputs[0].dtype
    sources = tuple(tensor[(0,) * tensor.ndim] for tensor in inputs)
    return Tensor(tuple(shape), dtype, name, (), Extern(dtype, 1, sources, fcompute))

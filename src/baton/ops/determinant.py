"""The determinant, by Gaussian elimination with partial pivoting."""

import numpy as np

from baton.base import dtypes
from baton.base.dtypes import Array
from baton.ir import Expr, Fusion, TensorType, loops, operator, te
from baton.ops.base import Gradients, Operator, common_dtype, require_rank, require_shape
from baton.ops.binary import Equal, Where
from baton.ops.creation import Iota
from baton.ops.shape import ExpandDims


@operator("baton.determinant", Fusion.OPAQUE)
class Determinant(Operator):
    """Of each matrix in the last two axes."""

    def infer(self, data: TensorType) -> TensorType:
        require_rank("data", data, 2)
        require_shape("data", data, (*data.shape[:-1], data.shape[-2]))
        return TensorType(data.shape[:-2], common_dtype(data, accepted=dtypes.FLOATS))

    def compute(self, x: te.Tensor) -> te.Tensor:
        *batch, size, _ = x.shape

        def fill(b: te.KernelBuilder, out: te.Memory) -> None:
            for matrix in b.parallel(batch, size * size * size):
                a, product = b.scratch([size, size], "float64"), b.variable(loops.const(1, "float64"))
                for point in b.grid([size, size]):
                    a[point] = x[matrix + point].astype("float64")
                for step in b.loop(size):
                    best = b.counter(step)
                    for row in b.between(step + 1, size):
                        smaller = loops.apply("abs", a[row, step]) <= loops.apply("abs", a[best, step])
                        b.assign(best, loops.select(smaller, best, loops.index(row)))
                    for column in b.between(step, size):
                        held = b.variable(a[step, column])
                        a[step, column] = a[best, column]
                        a[best, column] = held
                    pivot = b.variable(a[step, step])
                    b.assign(product, product * loops.select(best.equal(step), pivot, -pivot))
                    for row in b.between(step + 1, size):
                        factor = b.variable(loops.select(pivot.equal(0), 0, a[row, step] / pivot))
                        for column in b.between(step + 1, size):
                            a[row, column] -= factor * a[step, column]
                out[matrix] = product

        return te.extern(batch, [x], fill)

    def reference(self, x: Array) -> Array:
        return np.asarray(np.linalg.det(dtypes.widen(x)))

    def gradient(self, x: Expr, *, out: Expr, grad: Expr) -> Gradients:
        """A cofactor is the determinant with a unit vector for one row. It is slow, but holds for a singular `x`."""
        copies, size = ExpandDims(-3, 2)(x), x.tensor_type.shape[-1]
        i, j, row, column = (ExpandDims(1, trailing)(Iota(size)()) for trailing in (3, 2, 1, 0))
        cofactors = self(Where()(Equal()(row, i), Equal()(column, j).astype(x.tensor_type.dtype), copies))
        return [ExpandDims(-1, 2)(grad) * cofactors]

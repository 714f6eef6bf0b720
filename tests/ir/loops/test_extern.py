"""Tensors that hand-written loops fill, alone and among tensor expressions."""

import numpy as np
import pytest

import baton
from baton import ir
from baton.base import dims
from baton.ir import loops, te
from baton.ir.te.filling import extern
from baton.ops.base import Operator


@ir.operator("test.compact", ir.Fusion.OPAQUE)
class Compact(Operator):
    """In each row, the elements above the row's mean and then zeros; `staged` goes on to double them."""

    staged: bool = False

    def infer(self, data: ir.TensorType):
        return data

    def compute(self, x):
        rows, columns = x.shape
        k = te.reduce_axis((0, columns))
        total = te.compute([rows], lambda i: te.sum(x[i, k], k))

        def fill(b, out):
            for (row,) in b.parallel([rows], columns):
                kept, count = b.scratch([columns], x.dtype), b.counter()
                for i in b.loop(columns):
                    value = b.check(x[row, i], x[row, i] < 100, "{} is too large")
                    for above in b.either(value * columns > total[row]):
                        if above:
                            kept[count] = value
                            b.assign(count, count + 1)
                        else:
                            out[row, columns - 1 - (loops.index(i) - count)] = 0
                for i in b.between(0, count):
                    out[row, i] = kept[i]

        result = extern(x.shape, [x, total], fill, "compact", x.dtype)
        return te.compute(x.shape, lambda *i: 2 * result[i]) if self.staged else result


def compacted(x):
    result = np.zeros_like(x)
    for row, out in zip(x, result, strict=True):
        kept = row[row * len(row) > row.sum()]
        out[: len(kept)] = kept
    return result


@pytest.mark.parametrize("surroundings", ["alone", "staged", "fused"])
def test_loops_with_symbolic_sizes_scratch_memory_and_faults(surroundings):
    x = ir.var("x", shape=[dims.Symbol("rows"), dims.Symbol("columns")], dtype="int32")
    y = Compact(staged=surroundings == "staged")(x)
    model = baton.compile(ir.IRModule.from_expr(y + y if surroundings == "fused" else y), threads=2)
    for shape in [(3, 7), (0, 4), (2, 0), (500, 300)]:
        data = np.random.default_rng(0).integers(-50, 50, shape, np.int32)
        [actual] = model.run({"x": data}).values()
        np.testing.assert_array_equal(actual, compacted(data) * (1 if surroundings == "alone" else 2))
    data[321, 5] = 123
    with pytest.raises(baton.BatonError, match="123 is too large"):
        model.run({"x": data})

"""What the compiler makes of the conversions in a quantized graph."""

from typing import Any

import numpy as np

from baton.base import dtypes
from baton.base.dims import broadcast_shapes
from baton.base.dtypes import Array
from baton.ir import Fusion, TensorType, loops, operator, te
from baton.ops.base import Operator, common_dtype, require_rank
from baton.ops.elementwise import Elementwise
from baton.ops.qnn.rounding import RoundToInteger

DEEPEST_SUM = 2**31 // 255**2  # More products of bytes than this could overflow int32.
_ROUNDER = 1.5 * 2**23  # Adding it leaves a float32 no bits for a fraction.


@operator("baton.scale_steps", Fusion.BROADCAST)
class ScaleSteps(Elementwise):
    """`(data - zero_point) * scale` in float32: `qnn.dequantize`, with parameters that broadcast."""

    def infer(self, data: TensorType, scale: TensorType, zero_point: TensorType) -> TensorType:
        common_dtype(data, accepted=dtypes.INTEGERS)
        common_dtype(zero_point, accepted=("int32",))
        shape = broadcast_shapes(data.shape, scale.shape, zero_point.shape)
        return TensorType(shape, common_dtype(scale, accepted=("float32",)))

    def scalar(self, x: loops.Expr, scale: loops.Expr, zero_point: loops.Expr) -> loops.Expr:
        return (x.astype("int32") - zero_point).astype("float32") * scale

    def array(self, x: Array, scale: Array, zero_point: Array) -> Any:
        return (x.astype(np.int32) - zero_point).astype(np.float32) * scale


@operator("baton.snap_steps", Fusion.ELEMWISE)
class SnapSteps(Elementwise):
    """The nearest whole number from `low` to `high`, still as a float. Ties go to even, and a NaN gives `low`."""

    low: int
    high: int

    def infer(self, steps: TensorType) -> TensorType:
        return TensorType(steps.shape, common_dtype(steps, accepted=("float32",)))

    def scalar(self, steps: loops.Expr) -> loops.Expr:
        steps = loops.select(steps > self.low, steps, self.low)
        return loops.select(steps < self.high, steps, self.high) + _ROUNDER - _ROUNDER

    def array(self, steps: Array) -> Any:
        whole = RoundToInteger("int32", "TOEVEN").array(steps, np.zeros((), np.int32))
        return np.clip(whole, self.low, self.high)


@operator("baton.look_up", Fusion.BROADCAST)
class LookUp(Operator):
    """`table[keys - low]`, for whole keys that are in range. Unlike `take`, it can follow a product."""

    low: int

    def infer(self, keys: TensorType, table: TensorType) -> TensorType:
        require_rank("table", table, 1, exactly=True)
        return TensorType(keys.shape, table.dtype)

    def compute(self, keys: te.Tensor, table: te.Tensor) -> te.Tensor:
        return te.compute(keys.shape, lambda *i: table[keys[i].astype("int32") - self.low])

    def reference(self, keys: Array, table: Array) -> Array:
        return np.asarray(table[keys.astype(np.int32) - self.low])

"""Normalization layers. `center` and `scale` say whether `beta` and `gamma` are applied."""

from typing import ClassVar

import numpy as np

from baton import dtypes, loops, te
from baton.dims import Size
from baton.dtypes import Array
from baton.ir import Expr, Fusion, TensorType, Tuple, TupleType, operator
from baton.ops.base import Operator, axis_of, common_dtype, replaced, require_rank, require_shape, widened
from baton.ops.reduction import Mean
from baton.ops.shape import along
from baton.ops.unary import Rsqrt


class Normalization(Operator):
    fusion = Fusion.OUT_ELEMWISE_FUSABLE
    operations: ClassVar[int] = 8
    axis: int = 1
    epsilon: float = 1e-5
    center: bool = True
    scale: bool = True

    def parameter_types(self, data: TensorType) -> list[TensorType]:
        return [TensorType([data.shape[axis_of(self.axis, data.rank)]], data.dtype)] * (len(self.inputs) - 1)

    def _check(self, data: TensorType, *parameters: TensorType) -> TensorType:
        for name, given, expected in zip(list(self.inputs)[1:], parameters, self.parameter_types(data), strict=True):
            require_shape(name, given, expected.shape)
        return TensorType(data.shape, common_dtype(data, *parameters, accepted=dtypes.FLOATS))

    def flops(self, result: object, data: TensorType, *parameters: TensorType) -> Size:
        return self.operations * data.size


@operator("nn.batch_norm")
class BatchNorm(Normalization):
    """Normalize with the given statistics. Returns the result, `moving_mean` and `moving_var`."""

    operations = 2

    def infer(
        self, data: TensorType, gamma: TensorType, beta: TensorType, moving_mean: TensorType, moving_var: TensorType
    ) -> TupleType:
        return TupleType([self._check(data, gamma, beta, moving_mean, moving_var), moving_mean, moving_var])

    def expand(self, data: Expr, gamma: Expr, beta: Expr, mean: Expr, variance: Expr) -> Expr:
        factor: Expr = Rsqrt()(variance + self.epsilon)
        factor = factor * gamma if self.scale else factor
        shift = beta - mean * factor if self.center else -mean * factor
        return Tuple([data * along(factor, self.axis, data) + along(shift, self.axis, data), mean, variance])


@operator("nn.instance_norm")
class InstanceNorm(Normalization):
    """Normalize each channel (`axis`) of each sample over its remaining axes."""

    def infer(self, data: TensorType, gamma: TensorType, beta: TensorType) -> TensorType:
        require_rank("data", data, 3)
        return self._check(data, gamma, beta)

    def expand(self, data: Expr, gamma: Expr, beta: Expr) -> Expr:
        dtype, rank = data.tensor_type.dtype, data.tensor_type.rank
        mean = Mean(tuple(axis for axis in range(1, rank) if axis != self.axis % rank), keepdims=True)
        wide = data.astype(dtypes.accumulator(dtype))
        centered = wide - mean(wide)
        result = (centered * Rsqrt()(mean(centered * centered) + self.epsilon)).astype(dtype)
        result = result * along(gamma, self.axis, data) if self.scale else result
        return result + along(beta, self.axis, data) if self.center else result


@operator("nn.layer_norm")
class LayerNorm(Normalization):
    """Normalize along `axis`."""

    axis: int = -1

    def infer(self, data: TensorType, gamma: TensorType, beta: TensorType) -> TensorType:
        return self._check(data, gamma, beta)

    def affine(self, normalized: loops.Expr, gamma: loops.Expr, beta: loops.Expr) -> loops.Expr:
        return loops.fma(normalized, widened(gamma) if self.scale else 1, widened(beta) if self.center else 0)

    def compute(self, x: te.Tensor, gamma: te.Tensor, beta: te.Tensor) -> te.Tensor:
        axis = axis_of(self.axis, x.ndim)
        j, k, shape = te.reduce_axis((0, x.shape[axis])), te.reduce_axis((0, x.shape[axis])), replaced(x.shape, axis, 1)
        count = loops.index(x.shape[axis]).astype(dtypes.accumulator(x.dtype))
        total = te.compute(shape, lambda *i: te.sum(widened(x[replaced(i, axis, j)]), j))
        centered = te.compute(x.shape, lambda *i: widened(x[i]) - total[replaced(i, axis, 0)] / count)
        squares = te.compute(x.shape, lambda *i: centered[i] * centered[i])
        spread = te.compute(shape, lambda *i: te.sum(squares[replaced(i, axis, k)], k))

        def element(*i: Size) -> loops.Expr:
            deviation = loops.apply("sqrt", spread[replaced(i, axis, 0)] / count + self.epsilon)
            return self.affine(centered[i] / deviation, gamma[i[axis]], beta[i[axis]]).astype(x.dtype)

        return te.compute(x.shape, element)

    def reference(self, x: Array, gamma: Array, beta: Array) -> Array:
        rows = np.moveaxis(dtypes.widen(x), self.axis, -1)
        centered = rows - rows.sum(-1, keepdims=True) / gamma.size
        rows = centered / np.sqrt((centered**2).sum(-1, keepdims=True) / gamma.size + self.epsilon)
        rows = rows * (dtypes.widen(gamma) if self.scale else 1) + (dtypes.widen(beta) if self.center else 0)
        return np.asarray(np.moveaxis(rows, -1, self.axis))

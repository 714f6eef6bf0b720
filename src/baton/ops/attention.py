"""Scaled dot-product attention."""

import numpy as np

from baton import dims, dtypes
from baton.dims import Size
from baton.dtypes import Array
from baton.errors import OpError
from baton.ir import Fusion, TensorType, operator
from baton.ops.activation import Softmax
from baton.ops.base import Operator, common_dtype
from baton.ops.matmul import BatchMatmul, exact
from baton.ops.shape import BroadcastTo


@operator("baton.attention", Fusion.OUT_ELEMWISE_FUSABLE)
class Attention(Operator):
    """`softmax(scale * query @ key + bias) @ value`. `key` is laid out [..., features, positions].

    `softcap` bends the scaled products smoothly to at most that size. With `masking`, a bias of minus infinity hides
    its position whatever the product is, and a query that sees no position gives zeros instead of NaN.
    """

    scale: float = 1.0
    softcap: float = 0.0
    masking: bool = False

    def infer(self, query: TensorType, key: TensorType, value: TensorType, bias: TensorType) -> TensorType:
        common_dtype(query, key, value, bias, accepted=dtypes.FLOATS)
        product = BatchMatmul(transpose_b=False)
        scores = BroadcastTo(product.infer(query, key).shape).infer(bias)
        result = product.infer(scores, value)
        if result.shape[:-2] != scores.shape[:-2]:
            raise OpError(
                f"value must broadcast to the batch shape of the scores, {dims.format_shape(scores.shape[:-2])}"
            )
        return result

    def reference(self, query: Array, key: Array, value: Array, bias: Array) -> Array:
        scores = self.scale * exact(query) @ exact(key)
        logits = (self.softcap * np.tanh(scores / self.softcap) if self.softcap else scores) + exact(bias)
        logits = np.where(self.masking & (exact(bias) == -np.inf), -np.inf, logits)
        blind = self.masking & (logits == -np.inf).all(-1, keepdims=True)
        return np.asarray(np.where(blind, 0, Softmax().reference(logits)) @ exact(value))

    def flops(self, result: TensorType, query: TensorType, key: TensorType, *rest: TensorType) -> Size:
        return dims.product(result.shape[:-1]) * key.shape[-1] * (2 * query.shape[-1] + 2 * result.shape[-1] + 5)

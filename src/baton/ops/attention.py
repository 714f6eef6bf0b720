"""Scaled dot-product attention."""

import numpy as np

from baton.base import dims, dtypes
from baton.base.dims import Size
from baton.base.dtypes import Array
from baton.base.errors import OpError
from baton.ir import Expr, Fusion, TensorType, const, loops, operator
from baton.ops.activation import Softmax
from baton.ops.base import Operator, common_dtype, require_choice
from baton.ops.binary import Equal, Where
from baton.ops.matmul import BatchMatmul, exact, matmul
from baton.ops.reduction import All
from baton.ops.shape import BroadcastTo, reshape
from baton.ops.unary import IsNan, Tanh

HIDDEN = -(2.0**100)  # Exporters mask with minus infinity, or with the lowest finite number.


@operator("baton.attention", Fusion.OUT_ELEMWISE_FUSABLE)
class Attention(Operator):
    """`softmax(scale * query @ key + bias) @ value`. `key` is laid out [..., features, positions].

    `softcap` bends the scaled products smoothly to at most that size. With `masking`, a bias of `HIDDEN` or less takes
    the place of the product, whatever that is. `zero_rows` says which queries get weights of zero instead of NaN: the
    "blind" ones, whose logits are all minus infinity, or "all".
    """

    scale: float = 1.0
    softcap: float = 0.0
    masking: bool = False
    zero_rows: str = ""
    rounded: bool = False  # Whether the products may be in int16.

    def infer(self, query: TensorType, key: TensorType, value: TensorType, bias: TensorType) -> TensorType:
        common_dtype(query, key, value, bias, accepted=dtypes.FLOATS)
        require_choice("zero_rows", self.zero_rows, ("", "blind", "all"))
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
        logits = np.where(self.masking & (exact(bias) <= HIDDEN), exact(bias), logits)
        weights, blind = Softmax().reference(logits), (logits == -np.inf).all(-1, keepdims=True)
        zeroed = {"": False, "blind": blind, "all": np.isnan(weights)}[self.zero_rows]
        return np.asarray(np.where(zeroed, 0, weights) @ exact(value))

    def logit(self, product: loops.Expr, bias: loops.Expr) -> loops.Expr:
        """What a kernel takes the softmax of."""
        if self.softcap:
            logit = loops.fma(loops.apply("tanh", product * (self.scale / self.softcap)), self.softcap, bias)
        else:
            logit = loops.fma(product, self.scale, bias)
        return loops.select(bias <= HIDDEN, bias, logit) if self.masking else logit

    def grouped(self, query: Expr, key: Expr, value: Expr, bias: Expr) -> Expr:
        """For fewer heads, on axis -3, in `key` and `value` than in `query`. A group broadcasts over its one head."""
        heads, groups = query.tensor_type.shape[-3], key.tensor_type.shape[-3]

        def split(x: Expr) -> Expr:
            *outer, count, rows, columns = (1,) * (query.tensor_type.rank - x.tensor_type.rank) + x.tensor_type.shape
            return reshape(x, (*outer, *((1, 1) if count == 1 else (groups, count // groups)), rows, columns))

        result = self(*map(split, (query, key, value, bias)))
        *outer, _, _, queries, outputs = result.tensor_type.shape
        return reshape(result, (*outer, heads, queries, outputs))

    def stages(self, query: Expr, key: Expr, bias: Expr) -> list[Expr]:
        """What the kernel keeps to itself: the scaled products, and those after the cap, the bias and the softmax."""
        dtype, scaled = query.tensor_type.dtype, matmul(query * self.scale, key)
        capped = Tanh()(scaled / self.softcap) * self.softcap if self.softcap else scaled
        hidden = const(HIDDEN if dtype != "float16" else -np.inf, dtype)
        logits = Where()(bias <= hidden, bias, capped + bias) if self.masking else capped + bias
        weights: Expr = Softmax()(logits)
        if self.zero_rows:
            blind = All((-1,), keepdims=True)(Equal()(logits, const(-np.inf, dtype)))
            weights = Where()(blind if self.zero_rows == "blind" else IsNan()(weights), const(0, dtype), weights)
        return [scaled, capped, logits, weights]

    def flops(self, result: TensorType, query: TensorType, key: TensorType, *rest: TensorType) -> Size:
        return dims.product(result.shape[:-1]) * key.shape[-1] * (2 * query.shape[-1] + 2 * result.shape[-1] + 5)

    def decompose(self, query: Expr, key: Expr, value: Expr, bias: Expr) -> Expr:
        return matmul(self.stages(query, key, bias)[-1], value)

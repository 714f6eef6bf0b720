"""Matrix products."""

import numpy as np

from baton.base import dims, dtypes
from baton.base.dims import Size, broadcast_shapes
from baton.base.dtypes import Array
from baton.base.errors import OpError
from baton.ir import Expr, Fusion, TensorType, operator
from baton.ops.base import NUMBERS, Gradients, Operator, cast_to, common_dtype, require_rank
from baton.ops.layouts import convert, convert_shape
from baton.ops.shape import ExpandDims, Squeeze, reshape, swap_last_axes


def product_dtype(a: TensorType, b: TensorType, out_dtype: str) -> str:
    """`out_dtype`, or else that of `a`. The operands are converted to it first, so they need not agree."""
    same_kind = any({a.dtype, b.dtype} <= {*kind} for kind in (dtypes.FLOATS, dtypes.INTEGERS))
    return out_dtype or (a.dtype if same_kind else common_dtype(a, b, accepted=NUMBERS))


def exact(x: Array) -> Array:
    """`x` in the widest type of its kind, for a reference that sums products."""
    return x.astype(np.float64 if x.dtype.name in dtypes.FLOATS else np.int64, order="C")


@operator("nn.batch_matmul", Fusion.OUT_ELEMWISE_FUSABLE)
class BatchMatmul(Operator):
    """Products of the matrices in the last two axes. The axes before them broadcast."""

    out_dtype: str = ""
    transpose_a: bool = False
    transpose_b: bool = True

    def infer(self, tensor_a: TensorType, tensor_b: TensorType) -> TensorType:
        require_rank("tensor_a", tensor_a, 2)
        require_rank("tensor_b", tensor_b, 2)
        rows, depth = tensor_a.shape[-2:][:: -1 if self.transpose_a else 1]
        other, columns = tensor_b.shape[-2:][:: -1 if self.transpose_b else 1]
        if not dims.same(depth, other):
            raise OpError(
                f"the shapes do not match: the inner dimension is {depth} in tensor_a and {other} in tensor_b"
            )
        batch = broadcast_shapes(tensor_a.shape[:-2], tensor_b.shape[:-2])
        return TensorType((*batch, rows, columns), product_dtype(tensor_a, tensor_b, self.out_dtype))

    def expand(self, a: Expr, b: Expr) -> Expr | None:
        if not self.transpose_a and not self.transpose_b:
            return None
        return matmul(
            swap_last_axes(a) if self.transpose_a else a, swap_last_axes(b) if self.transpose_b else b, self.out_dtype
        )

    def reference(self, a: Array, b: Array) -> Array:
        return np.asarray(exact(a) @ exact(b))

    def flops(self, result: TensorType, a: TensorType, b: TensorType) -> Size:
        return 2 * result.size * a.shape[-2 if self.transpose_a else -1]

    def gradient(self, a: Expr, b: Expr, *, out: Expr, grad: Expr) -> Gradients:
        a, b = cast_to(a, grad), cast_to(b, grad)
        # A matrix that the whole batch shares gets its sum from one long product.
        left, right = map(_as_rows, (a, grad)) if b.tensor_type.rank == 2 else (a, grad)
        return matmul(grad, swap_last_axes(b)), matmul(swap_last_axes(left), right)


def _as_rows(x: Expr) -> Expr:
    *outer, length = x.tensor_type.shape
    return reshape(x, (dims.product(outer), length))


def matmul(a: Expr, b: Expr, out_dtype: str = "") -> Expr:
    """`a @ b`, the form that every matrix product expands to."""
    return BatchMatmul(out_dtype, transpose_b=False)(a, b)


def numpy_matmul(a: Expr, b: Expr) -> Expr:
    """As an importer writes it: either operand may be a vector, and a product by a matrix is `nn.matmul`."""
    if b.tensor_type.rank == 1:
        return Squeeze((-1,))(Matmul()(a, ExpandDims(1)(b)))
    if b.tensor_type.rank == 2:
        return Matmul()(a, b)
    return Squeeze((-2,))(matmul(ExpandDims(0)(a), b)) if a.tensor_type.rank == 1 else matmul(a, b)


@operator("nn.matmul", Fusion.OUT_ELEMWISE_FUSABLE)
class Matmul(Operator):
    """`tensor_a`, of any rank, times the matrix `tensor_b`."""

    units: Size | None = None
    out_dtype: str = ""
    transpose_a: bool = False
    transpose_b: bool = False

    def parameter_types(self, data: TensorType) -> list[TensorType]:
        require_rank("tensor_a", data, 2 if self.transpose_a else 1)
        if self.units is None:
            return []
        shape = data.shape[-2 if self.transpose_a else -1], self.units
        return [TensorType(shape[::-1] if self.transpose_b else shape, data.dtype)]

    def infer(self, tensor_a: TensorType, tensor_b: TensorType) -> TensorType:
        require_rank("tensor_a", tensor_a, 2 if self.transpose_a else 1)
        require_rank("tensor_b", tensor_b, 2, exactly=True)
        rows = TensorType((1, *tensor_a.shape), tensor_a.dtype)
        result = BatchMatmul(self.out_dtype, self.transpose_a, self.transpose_b).infer(rows, tensor_b)
        if self.units is not None and not dims.same(self.units, result.shape[-1]):
            raise OpError(f"units is {self.units}, and the weight's shape gives {result.shape[-1]}")
        return TensorType((*result.shape[1:-1], result.shape[-1] if self.units is None else self.units), result.dtype)

    def expand(self, a: Expr, b: Expr) -> Expr:
        rows = a if a.tensor_type.rank > 1 else reshape(a, (1, *a.tensor_type.shape))
        product = BatchMatmul(self.out_dtype, self.transpose_a, self.transpose_b)(rows, b)
        return reshape(product, self.infer(a.tensor_type, b.tensor_type).shape)

    def flops(self, result: TensorType, a: TensorType, b: TensorType) -> Size:
        return 2 * result.size * a.shape[-2 if self.transpose_a else -1]


@operator("nn.dense", Fusion.OUT_ELEMWISE_FUSABLE)
class Dense(Operator):
    """`data` times the transpose of `weight`, which is laid out [units, features]."""

    units: Size | None = None
    out_dtype: str = ""

    def _matmul(self) -> Matmul:
        return Matmul(self.units, self.out_dtype, transpose_b=True)

    def parameter_types(self, data: TensorType) -> list[TensorType]:
        return self._matmul().parameter_types(data)

    def infer(self, data: TensorType, weight: TensorType) -> TensorType:
        require_rank("data", data, 1)
        require_rank("weight", weight, 2, exactly=True)
        if not dims.same(data.shape[-1], weight.shape[1]):
            fix = "weight is laid out [units, features]"
            if weight.shape[0] == data.shape[-1]:
                fix += f"; transpose it to {dims.format_shape(weight.shape[::-1])}, or use nn.matmul"
            raise OpError(
                f"data has {data.shape[-1]} features (last axis) but weight expects {weight.shape[1]} (last axis)",
                fix=fix,
            )
        return self._matmul().infer(data, weight)

    def expand(self, data: Expr, weight: Expr) -> Expr:
        return self._matmul()(data, weight)

    def flops(self, result: TensorType, data: TensorType, weight: TensorType) -> Size:
        return self._matmul().flops(result, data, weight)

    def layouts(self) -> tuple[str, ...]:
        return "", "NC", ""

    def decompose(self, data: Expr, weight: Expr) -> None:
        """It stays, for the back ends that know it by name."""

    def gradient(self, data: Expr, weight: Expr, *, out: Expr, grad: Expr) -> Gradients:
        left, right, columns = (swap_last_axes(_as_rows(cast_to(x, grad))) for x in (grad, data, weight))
        return Dense()(grad, columns), Dense()(left, right)


@operator("nn.contrib_dense_pack", Fusion.OUT_ELEMWISE_FUSABLE, order="data weight weight_layout")
class DensePack(Operator):
    """`nn.dense` with a weight in a layout such as NC8n, where N counts the units and C the features."""

    units: Size | None = None
    out_dtype: str = ""
    weight_layout: str = "NC"

    def _layout(self, weight: TensorType) -> str:
        """Relay's default layout leaves the block to the weight's shape."""
        return f"NC{weight.shape[2]}n" if self.weight_layout == "NC" and weight.rank == 3 else self.weight_layout

    def infer(self, data: TensorType, weight: TensorType) -> TensorType:
        matrix = TensorType(convert_shape(weight.shape, self._layout(weight), "NC"), weight.dtype)
        return Dense(self.units, self.out_dtype).infer(data, matrix)

    def expand(self, data: Expr, weight: Expr) -> Expr:
        return Dense(self.units, self.out_dtype)(data, convert(weight, self._layout(weight.tensor_type), "NC"))

    def flops(self, result: TensorType, data: TensorType, weight: TensorType) -> Size:
        return 2 * result.size * data.shape[-1]

    def layouts(self) -> tuple[str, ...]:
        return "", self.weight_layout, ""

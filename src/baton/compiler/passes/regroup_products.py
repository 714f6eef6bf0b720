"""Moving a linear layer to where it has less to multiply: ahead of an upsampling, or into the layer before it.

A linear layer is a product with a constant matrix, or a 1 x 1 convolution.
"""

from functools import reduce

import numpy as np

from baton.base.dtypes import Array
from baton.compiler.kernels.estimates import estimate
from baton.compiler.passes.matching import is_call, operands
from baton.ir import Call, Constant, Expr, Rules, Sharing, rewrite, rule
from baton.ops.base import axes_of
from baton.ops.binary import Add
from baton.ops.convolution import Convolution
from baton.ops.matmul import BatchMatmul, matmul
from baton.ops.resampling import Blend
from baton.ops.shape import Reshape, reshape
from baton.ops.slicing import Concatenate, concatenate

_FARTHEST = 8  # Operators that a layer moves through.
_FEWEST_INPUTS = 16  # Of a part of a concatenation that is worth a product of its own.


def _finite(expr: Expr) -> Array | None:
    is_float = isinstance(expr, Constant) and expr.value.dtype == np.float32
    return expr.value if isinstance(expr, Constant) and is_float and np.isfinite(expr.value).all() else None


def _linear(expr: Expr) -> tuple[Expr, Constant] | None:
    """The input and the weights, whose last two axes are the matrix."""
    match expr:
        case Call(attrs=BatchMatmul(), args=[x, Constant() as weight]) if weight.value.ndim == 2:
            return x, weight
        case Call(attrs=Convolution(groups=1) as conv, args=[x, Constant() as weight]):
            window = conv.window(weight.tensor_type.shape)
            return (x, weight) if {*window.size, *window.strides} == {1} and not any(window.padding) else None
    return None


def _matrix(weight: Constant) -> Array:
    return weight.value.reshape(weight.value.shape[-2:])


def _product(a: Array, b: Array) -> Array:
    return np.asarray(a.astype(np.float64) @ b, np.float32)


def _moved(x: Expr, matrix: Array, sharing: Sharing, steps: int = _FARTHEST) -> Expr | None:
    """`x @ matrix` in a cheaper way, if there is one."""
    if not steps or x in sharing or not isinstance(x, Call) or x.tensor_type.dtype != "float32":
        return None
    (*rows, depth), columns, last = x.tensor_type.shape, matrix.shape[1], x.tensor_type.rank - 1

    def inside(part: Expr, weights: Array = matrix) -> Expr | None:
        return _moved(part, weights, sharing, steps - 1)

    if layer := _linear(x):
        source, first = layer[0], _matrix(layer[1])
        if len(first) * columns < first.size + matrix.size and source.tensor_type.dtype == "float32":
            whole = Constant(_product(first, matrix))
            return None if _finite(whole) is None else inside(source, whole.value) or matmul(source, whole)
    elif isinstance(x.attrs, Blend) and last not in axes_of(x.attrs.axes, last + 1):
        source, *tables = x.args
        grows = estimate(x.tensor_type.size) >= 2 * estimate(source.tensor_type.size)
        if grows and columns <= 2 * estimate(depth) and source.tensor_type.dtype == "float32":
            return x.with_children([inside(source) or matmul(source, Constant(matrix)), *tables])
    elif is_call(x, Reshape) and x.args[0].tensor_type.rank > 1 and x.args[0].tensor_type.shape[-1] == depth:
        return (found := inside(x.args[0])) and reshape(found, (*rows, columns))
    elif isinstance(x.attrs, Concatenate) and x.attrs.axis % (last + 1) == last:
        parts = x.args[0].children
        widths = [estimate(part.tensor_type.shape[-1]) for part in parts]
        if sum(widths) == depth and min(widths) >= _FEWEST_INPUTS and x.args[0] not in sharing:
            blocks = np.split(matrix, np.cumsum(widths)[:-1])
            terms = list(map(inside, parts, blocks))
            rest = [(part, block) for part, block, term in zip(parts, blocks, terms, strict=True) if not term]
            if any(terms) and rest:
                joined = concatenate([part for part, _ in rest], last) if rest[1:] else rest[0][0]
                terms.append(matmul(joined, Constant(np.vstack([block for _, block in rest]))))
            # The parts may have different formulas for one open size, which the sum must not broadcast.
            alike = [reshape(term, (*rows, columns)) for term in reversed(terms) if term]
            return reduce(Add(), alike) if alike else None
    for source, bias in operands(x, Add):
        is_bias = (vector := _finite(bias)) is not None and vector.shape[-1:] == (depth,) == (vector.size,)
        if is_bias and vector is not None and source.checked_type == x.checked_type and (found := inside(source)):
            return found + Constant(_product(vector.ravel(), matrix))
    return None


def regroup_products(body: Expr) -> Expr:
    sharing = Sharing(body)

    @rule(BatchMatmul, Convolution)
    def regroup(call: Call) -> Expr | None:
        """concatenate([upsample(x @ a + b), y]) @ [u; v] -> upsample(x @ (a @ u) + b @ u) + y @ v"""
        layer = _linear(call) if call.tensor_type.dtype == "float32" else None
        if not layer or not layer[1].value.size or layer[1].value.dtype != np.float32:
            return None
        moved = _moved(layer[0], _matrix(layer[1]), sharing)
        return moved if moved and _finite(layer[1]) is not None else None

    return rewrite(body, Rules(regroup), sharing)

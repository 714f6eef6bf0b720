"""Converters that scale, fill in, pick and join features."""

import numpy as np

from baton.base import dims, dtypes
from baton.base.errors import FormatError, OpError
from baton.frontends.onnx.ml.scores import ML, Floats
from baton.frontends.onnx.registry import Ints, Node, converts, like
from baton.ir import Expr
from baton.ops import unary
from baton.ops.base import as_type, require_choice, require_rank
from baton.ops.binary import Equal, Where, zeros_to_ones
from baton.ops.creation import Zeros
from baton.ops.indexing import Take
from baton.ops.reduction import Max, Sum
from baton.ops.shape import reshape
from baton.ops.slicing import concatenate, slice_axis


def _as_float(x: Expr) -> Expr:
    return as_type(x, "float64" if x.tensor_type.dtype == "float64" else "float32")


def _by_feature(name: str, numbers: Floats | Ints, x: Expr) -> Expr:
    width = x.tensor_type.shape[-1] if x.tensor_type.rank else 1
    if not numbers or (len(numbers) != 1 and not dims.same(width, len(numbers))):
        raise OpError(f"its {name} has {len(numbers)} values, and its input has {width} features")
    return like(numbers[0] if len(numbers) == 1 else np.array(numbers), x)


@converts("Scaler", domain=ML)
def scaler(node: Node, x: Expr, *, offset: Floats = (0.0,), scale: Floats = (1.0,)) -> Expr:
    x = _as_float(x)
    return as_type((x - _by_feature("offset", offset, x)) * _by_feature("scale", scale, x), "float32")


@converts("Normalizer", domain=ML)
def normalizer(node: Node, x: Expr, *, norm: str = "MAX") -> Expr:
    """A row whose norm is 0 stays as it is. "MAX" is the highest value, not the largest magnitude."""
    require_choice("norm", norm, ["MAX", "L1", "L2"])
    x, total = as_type(x, "float32"), Sum((-1,), True)
    if norm == "MAX":
        return x / zeros_to_ones(Max((-1,), True)(x))
    return x / zeros_to_ones(total(unary.Abs()(x)) if norm == "L1" else unary.Sqrt()(total(x * x)))


@converts("Binarizer", domain=ML)
def binarizer(node: Node, x: Expr, *, threshold: float = 0.0) -> Expr:
    return (_as_float(x) > threshold).astype(x.tensor_type.dtype)


@converts("Imputer", domain=ML)
def imputer(
    node: Node,
    x: Expr,
    *,
    imputed_value_floats: Floats = (),
    imputed_value_int64s: Ints = (),
    replaced_value_float: float = 0.0,
    replaced_value_int64: int = 0,
) -> Expr:
    is_float = x.tensor_type.dtype in dtypes.FLOATS
    old, new = (
        (replaced_value_float, imputed_value_floats) if is_float else (replaced_value_int64, imputed_value_int64s)
    )
    is_missing = unary.IsNan()(x) if np.isnan(old) else Equal()(x, like(old, x))
    return Where()(is_missing, _by_feature("list of imputed values", new, x), x)


@converts("ArrayFeatureExtractor", domain=ML)
def array_feature_extractor(node: Node, x: Expr, indices: Expr) -> Expr:
    require_rank("its input", x.tensor_type, 1)
    *outer, width = x.tensor_type.shape
    rows, flat = x if outer else reshape(x, (1, width)), reshape(indices, [indices.tensor_type.size])
    return Take(-1, mode="fast")(rows, flat)


@converts("FeatureVectorizer", domain=ML)
def feature_vectorizer(node: Node, *inputs: Expr, inputdimensions: Ints = ()) -> Expr:
    """Each input is cut, or filled up with zeros, to its number of features."""
    if len(inputdimensions) != len(inputs):
        raise FormatError(f"it has {len(inputs)} inputs, and {len(inputdimensions)} inputdimensions")
    parts = []
    for x, wanted in zip(inputs, inputdimensions, strict=True):
        rows, *rest = x.tensor_type.shape if x.tensor_type.rank > 1 else (1, x.tensor_type.size)
        kept = dims.minimum(width := dims.product(rest), wanted)
        parts.append(slice_axis(as_type(reshape(x, (rows, width)), "float32"), 1, 0, kept))
        parts += [Zeros((rows, wanted - kept), "float32")()] if kept != wanted else []
    return concatenate(parts, 1)

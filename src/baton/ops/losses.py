"""Loss functions."""

from baton.base import dims, dtypes
from baton.base.errors import OpError
from baton.ir import Expr, Fusion, TensorType, const, operator
from baton.ops.base import Operator, as_type, common_dtype, require_rank, require_shape
from baton.ops.binary import NotEqual, Where
from baton.ops.indexing import Gather, Take
from baton.ops.reduction import Mean, Sum
from baton.ops.shape import ExpandDims, reshape
from baton.ops.unary import Log


def _widened(x: Expr) -> Expr:
    return x.astype(dtypes.accumulator(x.tensor_type.dtype))


@operator("nn.cross_entropy_with_logits", Fusion.OPAQUE)
class CrossEntropyWithLogits(Operator):
    """The mean over the rows of `-sum(predictions * targets)`. The predictions are logarithms of probabilities."""

    def infer(self, predictions: TensorType, targets: TensorType) -> TensorType:
        require_rank("predictions", predictions, 2, exactly=True)
        require_shape("targets", targets, predictions.shape)
        return TensorType((), common_dtype(predictions, targets, accepted=dtypes.FLOATS))

    def logarithms(self, predictions: Expr) -> Expr:
        return predictions

    def expand(self, predictions: Expr, targets: Expr) -> Expr:
        rows = Sum((1,))(self.logarithms(_widened(predictions)) * _widened(targets))
        return as_type(-Mean()(rows), predictions.tensor_type.dtype)


@operator("nn.cross_entropy", Fusion.OPAQUE)
class CrossEntropy(CrossEntropyWithLogits):
    """The mean over the rows of `-sum(log(predictions) * targets)`."""

    def logarithms(self, predictions: Expr) -> Expr:
        return Log()(predictions)


@operator("nn.nll_loss", Fusion.OUT_ELEMWISE_FUSABLE)
class NllLoss(Operator):
    """`-predictions[n, t, ...] * weights[t]` for each class `t = targets[n, ...]`, and 0 where it is `ignore_index`.

    `reduction` is "none", "sum", or "mean", which divides the sum by that of the weights that were used.
    """

    reduction: str = "mean"
    ignore_index: int = -100

    def infer(self, predictions: TensorType, targets: TensorType, weights: TensorType) -> TensorType:
        if self.reduction not in ("none", "sum", "mean"):
            raise OpError(f"unknown reduction {self.reduction!r}", fix="pass none, sum or mean")
        require_rank("predictions", predictions, 1)
        common_dtype(targets, accepted=dtypes.INTEGERS)
        shape = list(predictions.shape)
        classes = shape.pop(min(1, len(shape) - 1))
        require_shape("targets", targets, shape)
        require_shape("weights", weights, [classes])
        if not dims.at_least(classes, 1):
            raise OpError("predictions has no classes")
        dtype = common_dtype(predictions, weights, accepted=dtypes.FLOATS)
        return TensorType(targets.shape if self.reduction == "none" else (), dtype)

    def expand(self, predictions: Expr, targets: Expr, weights: Expr) -> Expr:
        axis, dtype = min(1, predictions.tensor_type.rank - 1), predictions.tensor_type.dtype
        targets, zero = targets.astype("int64"), const(0, dtypes.accumulator(dtype))
        counts = NotEqual()(targets, const(self.ignore_index, "int64"))
        classes = Where()(counts, targets, const(0, "int64"))
        chosen = reshape(Gather(axis)(predictions, ExpandDims(axis)(classes)), targets.tensor_type.shape)
        weight = Where()(counts, _widened(Take(0, mode="fast")(weights, classes)), zero)
        losses = Where()(counts, -_widened(chosen) * weight, zero)
        if self.reduction == "none":
            return as_type(losses, dtype)
        return as_type(Sum()(losses) if self.reduction == "sum" else Sum()(losses) / Sum()(weight), dtype)

"""Operators that treat each element by where it lies: in a triangle, on a diagonal, or within a sequence's length."""

from typing import Any, Self

from baton.base import dims, dtypes
from baton.base.errors import OpError, TypeCheckError
from baton.ir import Expr, Fusion, TensorType, const, operator
from baton.ops.base import NUMBERS, Operator, axes_of, common_dtype, require_rank, require_shape
from baton.ops.binary import LogicalAnd, Maximum, Minimum, Where
from baton.ops.creation import size_value
from baton.ops.indexing import Gather, Take
from baton.ops.like import positions
from baton.ops.shape import BroadcastTo, along, reshape


@operator("trilu", Fusion.INJECTIVE)
class Trilu(Operator):
    """Keeps what is on or above diagonal `k` of each matrix (on or below it, unless `upper`), and zeroes the rest."""

    upper: bool = True

    def infer(self, data: TensorType, k: TensorType) -> TensorType:
        require_rank("data", data, 2)
        require_shape("k", k, (1,) * min(k.rank, 1))
        common_dtype(k, accepted=dtypes.INTEGERS)
        return data

    def expand(self, data: Expr, k: Expr) -> Expr:
        diagonal, k = positions(data, -1) - positions(data, -2), k.astype("int64")
        return Where()(diagonal >= k if self.upper else diagonal <= k, data, const(0, data.tensor_type.dtype))


@operator("matrix_set_diag", Fusion.INJECTIVE)
class MatrixSetDiag(Operator):
    """Replaces the diagonals `k1` to `k2` of each matrix. `diagonal` has a row for each, the highest first.

    A diagonal that is shorter than its row stands at the row's end if it is right-aligned, and otherwise at its start.
    """

    k1: int = 0
    k2: int = 0
    super_diag_right_align: bool = True
    sub_diag_right_align: bool = False

    @classmethod
    def of_band(cls, k: Any, align: str) -> Self:
        """`k` is one diagonal, or the lowest and the highest. `align` names the upper ones' end, then the lower's."""
        if align not in ("RIGHT_LEFT", "LEFT_RIGHT", "LEFT_LEFT", "RIGHT_RIGHT"):
            raise TypeCheckError(f"matrix_set_diag: align is {align!r}, and must join two of LEFT and RIGHT with a '_'")
        band = k if isinstance(k, list | tuple) else [k]
        return cls(band[0], band[-1], align.startswith("RIGHT"), align.endswith("RIGHT"))

    def infer(self, data: TensorType, diagonal: TensorType) -> TensorType:
        require_rank("data", data, 2)
        *batch, rows, columns = data.shape
        if self.k1 > self.k2 or not (dims.at_least(rows, 1 - self.k1) and dims.at_least(columns, self.k2 + 1)):
            raise OpError(f"a {rows} by {columns} matrix has no diagonals from {self.k1} to {self.k2}")
        longest = dims.minimum(rows + min(self.k2, 0), columns - max(self.k1, 0))
        band = [] if self.k1 == self.k2 else [self.k2 - self.k1 + 1]
        require_shape("diagonal", diagonal, (*batch, *band, longest))
        return TensorType(data.shape, common_dtype(data, diagonal))

    def expand(self, data: Expr, diagonal: Expr) -> Expr:
        *batch, rows, columns = data.tensor_type.shape
        longest, zero = diagonal.tensor_type.shape[-1], const(0, "int64")
        row, column = reshape(positions(data, -2), (rows, 1)), reshape(positions(data, -1), (columns,))
        k = column - row
        length = Minimum()(size_value(rows) + Minimum()(k, zero), size_value(columns) - Maximum()(k, zero))
        right = Where()(k >= 0, const(bool(self.super_diag_right_align)), const(bool(self.sub_diag_right_align)))
        place = Minimum()(row, column) + Where()(right, size_value(longest) - length, zero)
        flat = reshape(diagonal, (*batch, (self.k2 - self.k1 + 1) * longest))
        values = Take(-1)(flat, (self.k2 - k) * size_value(longest) + place)
        return Where()(LogicalAnd()(k >= self.k1, k <= self.k2), values, data)


@operator("sequence_mask", Fusion.INJECTIVE)
class SequenceMask(Operator):
    """Puts `mask_value` past the end of each sequence. Of the first two axes, `axis` is time and the other batch."""

    mask_value: float = 0
    axis: int = 0

    def infer(self, data: TensorType, valid_length: TensorType) -> TensorType:
        require_rank("data", data, 2)
        if self.axis not in (0, 1):
            raise OpError(f"axis is {self.axis}, and must be 0 or 1")
        require_shape("valid_length", valid_length, [data.shape[1 - self.axis]])
        return data

    def expand(self, data: Expr, valid_length: Expr) -> Expr:
        wide = "float64" if valid_length.tensor_type.dtype in dtypes.FLOATS else "int64"
        valid = positions(data, self.axis).astype(wide) < along(valid_length.astype(wide), 1 - self.axis, data)
        return Where()(valid, data, const(self.mask_value, data.tensor_type.dtype))


@operator("reverse_sequence", Fusion.INJECTIVE)
class ReverseSequence(Operator):
    """Reverses the first `seq_lengths[i]` elements of sequence `i`, or all of them if it has fewer."""

    seq_axis: int = 1
    batch_axis: int = 0

    def infer(self, data: TensorType, seq_lengths: TensorType) -> TensorType:
        _, batch_axis = axes_of((self.seq_axis, self.batch_axis), data.rank)
        require_shape("seq_lengths", seq_lengths, [data.shape[batch_axis]])
        common_dtype(seq_lengths, accepted=NUMBERS)
        return data

    def expand(self, data: Expr, seq_lengths: Expr) -> Expr:
        shape, step = data.tensor_type.shape, positions(data, self.seq_axis)
        length = Minimum()(along(seq_lengths.astype("int64"), self.batch_axis, data), size_value(shape[self.seq_axis]))
        return Gather(self.seq_axis)(data, BroadcastTo(shape)(Where()(step < length, length - 1 - step, step)))

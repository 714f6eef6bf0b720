"""Functions that sort, search, scatter and mask."""

from collections.abc import Sequence
from typing import Any

from baton.base.errors import UnsupportedError
from baton.ir.te.tensor import Tensor
from baton.ops.masking import MatrixSetDiag
from baton.topi.derive import derive, scalar


def argsort(
    data: Tensor, valid_count: None = None, axis: int = -1, is_ascend: bool = True, dtype: str = "float32"
) -> Any:
    if valid_count is not None:
        raise UnsupportedError("argsort sorts whole rows; mask the elements beyond valid_count first")
    return derive("argsort", data, axis=axis, is_ascend=bool(is_ascend), dtype=dtype)


def topk(
    data: Tensor, k: int = 1, axis: int = -1, ret_type: str = "both", is_ascend: bool = False, dtype: str = "int64"
) -> Any:
    return derive("topk", data, k=k, axis=axis, ret_type=ret_type, is_ascend=bool(is_ascend), dtype=dtype)


def searchsorted(sorted_sequence: Tensor, values: Tensor, right: bool = False, out_dtype: str = "int64") -> Any:
    return derive("searchsorted", sorted_sequence, values, right=right, dtype=out_dtype)


def scatter_elements(data: Tensor, indices: Tensor, updates: Tensor, axis: int = 0, reduction: str = "update") -> Any:
    return derive("scatter_elements", data, indices, updates, axis=axis, reduction=reduction)


def scatter_nd(data: Tensor, indices: Tensor, updates: Tensor, mode: str) -> Any:
    return derive("scatter_nd", data, indices, updates, mode=mode)


def adv_index(data: Tensor, indices: Sequence[Tensor]) -> Any:
    return derive("adv_index", [data, *indices])


def unravel_index(indices: Tensor, shape: Tensor) -> Any:
    return derive("unravel_index", indices, shape)


def invert_permutation(data: Tensor) -> Any:
    return derive("invert_permutation", data)


def reverse_sequence(a: Tensor, seq_lengths: Tensor, seq_axis: int = 1, batch_axis: int = 0) -> Any:
    return derive("reverse_sequence", a, seq_lengths, seq_axis=seq_axis, batch_axis=batch_axis)


def sequence_mask(data: Tensor, valid_length: Tensor, mask_value: float = 0, axis: int = 0) -> Any:
    return derive("sequence_mask", data, valid_length, mask_value=mask_value, axis=axis)


def trilu(data: Tensor, k: Any, upper: bool) -> Any:
    return derive("trilu", data, k if isinstance(k, Tensor) else scalar(k, "int32"), upper=upper)


def matrix_set_diag(data: Tensor, diagonal: Tensor, k: int | Sequence[int] = 0, align: str = "RIGHT_LEFT") -> Any:
    return derive("matrix_set_diag", data, diagonal, **vars(MatrixSetDiag.of_band(k, align)))

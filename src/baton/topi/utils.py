"""Helpers for those who write computes and schedules."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from baton import te
from baton.base import dims, dtypes
from baton.base.dims import Dim, Size
from baton.ir import loops
from baton.ir.te.formulas import ComputeOp
from baton.ir.te.tensor import Operation
from baton.ir.te.variables import as_value
from baton.te.schedule import Schedule
from baton.topi import tag


def get_const_int(expr: int) -> int:
    return int(expr)


def get_const_tuple(in_tuple: Iterable[Size]) -> tuple[Size, ...]:
    return tuple(size if isinstance(size, Dim) else int(size) for size in in_tuple)


def get_const_float(expr: float) -> float:
    return float(expr)


def get_float_tuple(in_tuple: Iterable[float]) -> tuple[float, ...]:
    return tuple(map(float, in_tuple))


def equal_const_int(expr: Any, value: int) -> bool:
    return isinstance(expr, int) and int(expr) == value


def is_dynamic_shape(shape: Iterable[Size]) -> bool:
    return any(isinstance(size, Dim) for size in shape)


def prod(x: Iterable[Size]) -> Size:
    return math.prod(x)


def ceil_div(a: Size, b: Size) -> Size:
    return dims.ceildiv(a, b)


def get_max_power2_factor(n: int, max_value: int | None = None) -> int:
    factor = n & -n
    return min(factor, 1 << max_value.bit_length() - 1) if max_value else factor


def ravel_index(indices: Sequence[Size], shape: Sequence[Size]) -> Size:
    return dims.flatten(indices, shape)


def unravel_index(idx: Size, shape: Sequence[Size]) -> list[Size]:
    return list(dims.unflatten(idx, shape))


def const_matrix(matrix: ArrayLike, name: str = "const_matrix") -> te.Tensor:
    """A tensor of any rank whose elements are in its formula. Unroll its loops, and each is a literal."""
    table = np.asarray(matrix)
    values = [loops.const(value, table.dtype.name) for value in dtypes.widen(table).ravel().tolist() or [0]]

    def between(index: Any, first: int, limit: int) -> loops.Expr:
        if (middle := (first + limit) // 2) == first:
            return values[first]
        return loops.select(index < middle, between(index, first, middle), between(index, middle, limit))

    return te.compute(table.shape, lambda *i: between(as_value(dims.flatten(i, table.shape)), 0, len(values)), name)


const_vector = const_matrix


def nchw_pack_layout(layout_info: str) -> bool:
    """Whether both the batch and the channels are split, as in NCHW1n16c."""
    return bool(re.fullmatch(r"NCHW\d+n\d+c", layout_info))


def nchw_xc_layout(layout_info: str) -> bool:
    return bool(re.fullmatch(r"NCHW\d+c", layout_info))


def traverse_inline(s: Schedule, final_op: Operation, callback: Callable[[Operation], object]) -> None:
    """Inline the injective operations that lead up to `final_op`. `callback` gets each, and each that they read."""
    stack, seen = [(final_op, False)], set()
    while stack:
        op, is_ready = stack.pop()
        if is_ready:
            callback(op)
        elif op not in seen:
            seen.add(op)
            stack.append((op, True))
            if tag.is_injective(op.tag):
                if op not in s.outputs:
                    s[op].compute_inline()
                stack += [(tensor.op, False) for tensor in op.input_tensors[::-1] if isinstance(tensor.op, ComputeOp)]

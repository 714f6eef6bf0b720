"""Helpers for those who write computes and schedules."""

import re
from collections.abc import Callable, Iterable

from baton.dims import Dim, Size
from baton.te.formulas import ComputeOp
from baton.te.schedule import Schedule
from baton.te.tensor import Operation
from baton.topi import tag


def get_const_int(expr: int) -> int:
    return int(expr)


def get_const_tuple(in_tuple: Iterable[Size]) -> tuple[Size, ...]:
    return tuple(size if isinstance(size, Dim) else int(size) for size in in_tuple)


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

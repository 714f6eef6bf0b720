"""What converters take for granted of symbolic sizes, though ONNX does not. See `runtime/origin.py` for the rest."""

import math
from collections.abc import Mapping
from contextlib import suppress
from enum import Enum

import onnx
from google.protobuf.message import EncodeError

from baton.base import dims
from baton.base.dims import Size
from baton.base.dtypes import Array
from baton.frontends.onnx.reader import restored
from baton.runtime.origin import Origin

_SMALL_BYTES = 16 << 20
FIRST_WITH_DEFAULTS = 4  # Before this IR version, every weight had to be listed as an input.


class Presumed(Enum):
    NOT_ONE = "a size that decides a rank is not 1"
    NOT_EMPTY = "a size is not 0, where 0 has a meaning of its own"


def origin_of(
    model: onnx.ModelProto,
    apart: Mapping[str, Array],
    params: Mapping[str, Array],
    presumed: set[Presumed],
    has_defaults: bool,
) -> Origin | None:
    """It holds the weights a second time, which for a large model is too much to pay for empty tensors."""
    with suppress(EncodeError, ValueError):  # Protocol buffers end at 2 GiB.
        if (
            Presumed.NOT_ONE in presumed
            or (has_defaults and model.ir_version >= FIRST_WITH_DEFAULTS)
            or (presumed and _is_small(model, sum(a.nbytes for a in (*apart.values(), *params.values()))))
        ):
            return Origin(restored(model, dict(apart)).SerializeToString(), params, refits=bool(presumed))
    return None


def _is_small(model: onnx.ModelProto, other_bytes: int) -> bool:
    """`ByteSize` makes a copy, so a large model is told by its shapes."""
    fewest_bytes = sum(math.prod(t.dims) * (4 if t.data_type == t.FLOAT else 1) for t in model.graph.initializer)
    return fewest_bytes <= _SMALL_BYTES and model.ByteSize() + other_bytes <= _SMALL_BYTES


def positive_unless_empty(size: Size) -> bool:
    """Whether `size` is at least 1 whenever all its symbols are."""
    return dims.nonnegative(dims.substitute(size, {symbol: symbol + 1 for symbol in dims.symbols(size)}) - 1)

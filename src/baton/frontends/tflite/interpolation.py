"""Functions of int16 values. A table of them all would be too large, so TFLite's kernels interpolate in short ones."""

from collections.abc import Callable

import numpy as np

from baton.base.dtypes import Array
from baton.base.errors import FormatError
from baton.frontends.tflite import fractions
from baton.frontends.tflite.registry import EncodedTensor, Node
from baton.frontends.tflite.scaling import rescaled
from baton.ir import Constant, Expr, const
from baton.ops.activation import Clip
from baton.ops.base import as_type
from baton.ops.binary import BitwiseAnd, Minimum, RightShift, Where
from baton.ops.indexing import Take
from baton.ops.reduction import Max, Sum
from baton.ops.unary import Abs

_LOW, _HIGH = -(1 << 15), (1 << 15) - 1
_PLACE_BITS = 7  # The low bits of a value are its place between two entries.
_LOGISTIC_STEPS = 24  # Entries to a unit, in the one table that serves the logistic function and tanh.
_SOFTMAX_REACH = 10  # Further below the largest of its row, an element counts as this far.


def _right(x: Expr, count: int) -> Expr:
    return RightShift()(x, const(count, "int32"))


def _between(table: Array, x: Expr, bits: int) -> tuple[Expr, Expr]:
    """The entry that the high bits of `x` pick, and its low `bits` times the step to the next."""
    entries, index = np.asarray(table, np.int32), _right(x, bits)
    steps = Take(0)(Constant(np.diff(entries)), index)
    return Take(0)(Constant(entries), index), steps * BitwiseAnd()(x, const((1 << bits) - 1, "int32"))


def _nearest(x: Array) -> Array:
    return np.asarray(np.trunc(x + np.copysign(0.5, x, dtype=np.float64)), x.dtype)


def correctly_rounded(function: Callable[[Expr], Expr]) -> Callable[[Expr], Expr]:
    """As the C library's is, and NumPy's is not. The last bit can decide an entry."""
    return lambda x: function(x.astype("float64")).astype("float32")


def _table(function: Callable[[Array], Array], domain: Array, image: Array) -> Array:
    """Each entry is moved by half of the error midway to the next. All is in the precision of the two ranges."""
    (start, stop), (low, high), count = domain, image, 1 << 16 - _PLACE_BITS
    step, gain = (stop - start) / count, (1 << 16) / (high - low)
    places = start + np.arange(count + 1, dtype=domain.dtype) * step
    ends, middles, last = (function(at) * gain for at in (places, places[:-1] + step / 2, domain[1:]))
    own = _nearest(ends[:-1])
    errors = _nearest((ends[1:] + own) / 2) - _nearest(middles)
    return np.asarray(np.fmin(np.fmax(np.append(own - _nearest(errors / 2), _nearest(last)), _LOW), _HIGH))


def _read(table: Array, x: Expr) -> Expr:
    """In int32."""
    entry, rise = _between(table, as_type(x, "int32") - _LOW, _PLACE_BITS)
    return entry + _right(rise + (1 << _PLACE_BITS - 1), _PLACE_BITS)


def interpolated(node: Node, x: EncodedTensor, function: Callable[[Expr], Expr]) -> Expr:
    domain, image = (each.scale * np.array([_LOW - each.zero, _HIGH - each.zero], "f") for each in (x, node.result))
    return _read(_table(lambda at: node.known(function(Constant(at))), domain, image), x.expr).astype("int16")


def _logistic_table() -> Array:
    ends, middles = (65536 / (1 + np.exp(-(np.arange(256) + half) / _LOGISTIC_STEPS)) for half in (0, 0.5))
    table = np.round(ends[:-1] + (middles[:-1] - (ends[:-1] + ends[1:]) / 2) / 2)
    return np.append(table, 65535)


def squashed(node: Node, x: EncodedTensor) -> Expr:
    """LOGISTIC or TANH. As `tanh(x) = 2 * logistic(2 * x) - 1`, the second goes through the table twice as fast."""
    is_tanh = node.operator == "TANH"
    if x.zero or node.result.zero or abs(np.log2(node.result.scale) + 15) >= 1e-3:
        raise FormatError("its zero points must be 0, and its result's scale 2**-15")
    multiplier, shift = x.step * _LOGISTIC_STEPS * 512, 0
    if abs((power := np.log2(x.scale) + 12) - round(power)) < 1e-3 and 0 <= round(power) <= is_tanh:
        multiplier = 3 << round(power)
    else:
        while multiplier <= _HIGH / 2 and shift <= 30:
            multiplier, shift = 2 * multiplier, shift + 1
    place, bits = _right(x.centered * int(multiplier) + (1 << shift >> 1), shift), 8 if is_tanh else 9
    entry, rise = _between(_logistic_table(), Minimum()(Abs()(place), const(255 << bits, "int32")), bits)
    ceiling = const(0xFFFF << 8 if is_tanh else _HIGH << 10, "int32")
    fine, is_below = Where()(Abs()(place) < 255 << bits, entry * (1 << bits) + rise, ceiling), place < 0
    if is_tanh:
        return _right(Where()(is_below, (1 << 23) - 1 - fine, fine - (1 << 23)) + (1 << 7), 8).astype("int16")
    return _right(Where()(is_below, (1 << 25) - 1 - fine, fine) + (1 << 9), 10).astype("int16")


def softmax(x: EncodedTensor, beta: float) -> Expr:
    wide, image = x.expr.astype("int32"), np.array([_LOW, _HIGH]) * (2 / (_HIGH - _LOW))
    below = rescaled(wide - Max((-1,), True)(wide), x.step * beta / (_SOFTMAX_REACH / (_HIGH - _LOW)))
    powers = _read(_table(np.exp, np.array([-_SOFTMAX_REACH, 0.0]), image), Clip(_LOW, _HIGH)(below + _HIGH))
    place = fractions.highest_bit(total := fractions.wide(Sum((-1,), True)(powers)))
    excess = fractions.right(fractions.left(total, 30 - place) + (1 << 13), 14) - (3 << 15)  # Its mantissa, less 1.
    inverse = _read(_table(lambda at: 1 / (1 + at), np.array([0.0, 1.0]), image), fractions.saturated(excess, 15))
    shares = fractions.right(fractions.wide(powers * inverse) + fractions.left(1, place - 1), place)
    return fractions.within(shares, 0, _HIGH).astype("int16")

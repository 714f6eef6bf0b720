"""Converters for ONNX's Fourier transforms, windows and filter banks."""

import math

from baton.base import dims
from baton.base.dims import Size
from baton.base.errors import OpenSizeError, OpError
from baton.frontends.onnx.reader import element_type
from baton.frontends.onnx.registry import Node, converts, like
from baton.ir import Expr, TupleGetItem, const
from baton.ops import fourier, unary
from baton.ops.base import axis_of, inverse, require_rank, require_shape
from baton.ops.binary import Equal, LogicalAnd, LogicalOr, Where
from baton.ops.boxes import column
from baton.ops.creation import Iota, Ones, size_value
from baton.ops.like import ZerosLike
from baton.ops.padding import Pad
from baton.ops.resampling import SLACK
from baton.ops.shape import ExpandDims, reshape, transpose
from baton.ops.slicing import stack


def _parts(x: Expr) -> list[Expr]:
    """The real part, and the imaginary one if there is one."""
    if not isinstance(count := x.tensor_type.shape[-1], int):
        raise OpenSizeError("the size of its last axis, which tells real numbers from complex ones, is symbolic")
    if count not in (1, 2):
        raise OpError(f"the last axis has size {count}, and must have 1 for real numbers or 2 for complex ones")
    return [column(x, number) for number in range(count)]


def _fitted(x: Expr, length: Size) -> Expr:
    """Cut, or filled with zeros, on the last axis."""
    *batch, size = x.tensor_type.shape
    return x if size == length else Pad((*[(0, 0)] * len(batch), (0, length - size)))(x, like(0, x))


def _transformed(x: Expr, length: Size | None, axis: int, backward: bool, onesided: bool) -> Expr:
    last = x.tensor_type.rank - 1
    if (axis := axis_of(axis, last + 1)) == last:
        raise OpError("axis cannot be the last one, which holds the real and imaginary parts")
    order, size = (*(i for i in range(last) if i != axis), axis, last), x.tensor_type.shape[axis]
    length = (2 * (size - 1) if backward and onesided else size) if length is None else length
    if not dims.at_least(length, 1):
        raise OpError(f"the transform's length is {length}, and must be positive")
    parts = [_fitted(part, length) for part in _parts(transpose(x, order))]
    if backward and onesided:  # Each frequency stands for its mirror image too, unless it is its own.
        twice, whole = Iota(length)() * 2, size_value(length)
        copies = (twice <= whole).astype("int32") + LogicalAnd()(twice > 0, twice < whole).astype("int32")
        parts = [part * copies.astype(x.tensor_type.dtype) for part in parts]
    spectrum = fourier.Dft(backward)(parts[0], parts[1] if len(parts) == 2 else ZerosLike()(parts[0]))
    parts = [TupleGetItem(spectrum, i) for i in range(1 if backward and onesided else 2)]
    if onesided and not backward:
        parts = [_fitted(part, length // 2 + 1) for part in parts]
    return transpose(stack(parts, last), inverse(order))


@converts("DFT", since=17)
def dft(
    node: Node,
    x: Expr,
    length: Expr | None = None,
    along: Expr | None = None,
    *,
    axis: int | None = None,
    inverse: int = 0,
    onesided: int = 0,
) -> Expr:
    """The axis is an attribute before opset 20, and an input since."""
    require_rank("input", x.tensor_type, 2)
    if along is not None:
        [axis] = node.integers(along, "axis")
    elif axis is None:
        axis = 1 if node.opset < 20 else -2
    [size] = [None] if length is None else node.sizes(length, "length")
    return _transformed(x, size, axis, bool(inverse), bool(onesided))


@converts("STFT", since=17)
def stft(
    node: Node, x: Expr, step: Expr, window: Expr | None = None, length: Expr | None = None, *, onesided: int = 1
) -> Expr:
    x = ExpandDims(2)(x) if x.tensor_type.rank == 2 else x  # As PyTorch exports it.
    require_rank("signal", x.tensor_type, 3, exactly=True)
    given = x.tensor_type.shape[1] if window is None else window.tensor_type.size
    [size], [hop] = (
        node.integers(size_value(given) if length is None else length, "length"),
        node.integers(step, "step"),
    )
    window = Ones((size,), x.tensor_type.dtype)() if window is None else window
    require_shape("window", window.tensor_type, [size])
    transform = fourier.Stft(size, hop, size, onesided=bool(onesided))
    result, *imaginary = list[Expr](transform(part, window) for part in _parts(x))
    for spectra in imaginary:
        result += stack([-column(spectra, 1), column(spectra, 0)], 3)
    return transpose(result, (0, 2, 1, 3))


def _number(x: Expr) -> Expr:
    return reshape(x, ()).astype("float64")


@converts("HannWindow", "HammingWindow", "BlackmanWindow", since=17)
def cosine_window(
    node: Node, size: Expr, *, periodic: int = 1, output_datatype: int = 1, alpha: float = 0.54, beta: float = 0.46
) -> Expr:
    hamming = (alpha, beta) if node.opset >= 29 else (25 / 46, 21 / 46)
    total, *factors = {"HannWindow": (0.5, 0.5), "BlackmanWindow": (0.42, 0.5, -0.08)}.get(node.op_type, hamming)
    angles = node.counting(size, "size").astype("float64") * (math.tau / (_number(size) - (0 if periodic else 1)))
    result: Expr = const(total, "float64")
    for multiple, factor in enumerate(factors, 1):
        result -= factor * unary.Cos()(multiple * angles)
    return result.astype(element_type(output_datatype))


@converts("MelWeightMatrix", since=17)
def mel_weight_matrix(
    node: Node, bands: Expr, length: Expr, rate: Expr, lowest: Expr, highest: Expr, *, output_datatype: int = 1
) -> Expr:
    # The mel scale, but for a factor.
    low, high = (unary.Log()(1 + _number(hertz) / 700) for hertz in (lowest, highest))
    band = node.counting(bands, "number of mel bins").astype("float64")
    frequency = ExpandDims(1)(node.counting(length / 2 + 1, "DFT length").astype("float64"))

    def corner(number: int) -> Expr:
        hertz = 700 * (unary.Exp()(low + (band + number) * (high - low) / (_number(bands) + 2)) - 1)
        return unary.Floor()((_number(length) + 1) * hertz / _number(rate) + SLACK)

    left, middle, right = map(corner, range(3))
    slopes = Where()(frequency < middle, (frequency - left) / (middle - left), (right - frequency) / (right - middle))
    weights = Where()(LogicalOr()(frequency <= left, frequency >= right), like(0, slopes), slopes)
    return Where()(Equal()(frequency, middle), like(1, slopes), weights).astype(element_type(output_datatype))

"""Fourier transforms. A short one whose length has small factors is a few matrix products; any other is `Fft`."""

import math

from baton.base import dims, dtypes
from baton.base.errors import OpError
from baton.ir import Expr, Fusion, TensorType, Tuple, TupleType, const, operator
from baton.ops.base import Operator, common_dtype, require_rank, require_shape
from baton.ops.creation import Iota, Zeros, size_value
from baton.ops.fft import fft
from baton.ops.matmul import Matmul
from baton.ops.shape import reshape, swap_last_axes
from baton.ops.slicing import SlidingWindow, concatenate, slice_axis, stack
from baton.ops.unary import Cos, Sin

_LONGEST_DIRECT = 256  # Up to here, one large product is no slower than two small ones with their transposes.
_LONGEST_FACTORED = _LONGEST_DIRECT**2  # Beyond it, the products fall behind `Fft`.

_Complex = tuple[Expr, Expr]


def _roots(rows: int, columns: int, period: int, sign: int, dtype: str) -> _Complex:
    """The matrix of `exp(sign * 2j * pi * row * column / period)`."""
    whole = size_value(max(period, 1))
    steps = reshape(Iota(rows)(), (rows, 1)) * Iota(columns)() % whole  # Reduced exactly, so that angles stay small.
    angle = steps.astype("float64") * (const(sign * math.tau, "float64") / whole.astype("float64"))
    return Cos()(angle).astype(dtype), Sin()(angle).astype(dtype)


def _transform(signal: _Complex, sign: int) -> _Complex:
    """The unscaled transform along the last axis."""
    re, im = signal
    *batch, length = re.tensor_type.shape
    dtype = re.tensor_type.dtype
    if not isinstance(length, int) or length > _LONGEST_FACTORED or not _is_smooth(length):
        return fft(re, im, inverse=sign > 0)
    if length <= _LONGEST_DIRECT:
        cos, sin = _roots(length, length, length, sign, dtype)
        return Matmul()(re, cos) - Matmul()(im, sin), Matmul()(re, sin) + Matmul()(im, cos)
    outer = next(divisor for divisor in range(math.isqrt(length), 0, -1) if length % divisor == 0)
    inner = length // outer  # Cooley and Tukey: transform the columns of a matrix, turn them, and transform its rows.
    re, im = (swap_last_axes(reshape(part, (*batch, outer, inner))) for part in signal)
    re, im = _transform((re, im), sign)
    cos, sin = _roots(inner, outer, length, sign, dtype)
    re, im = _transform((swap_last_axes(re * cos - im * sin), swap_last_axes(re * sin + im * cos)), sign)
    return reshape(swap_last_axes(re), (*batch, length)), reshape(swap_last_axes(im), (*batch, length))


def _is_smooth(length: int) -> bool:
    """Whether a transform splits into ones that are short enough for a product."""
    for factor in range(2, _LONGEST_DIRECT + 1):
        while length > 1 and length % factor == 0:
            length //= factor
    return length <= 1


@operator("dft", Fusion.OPAQUE)
class Dft(Operator):
    """The Fourier transform along the last axis, as real and imaginary parts. The inverse divides by its size."""

    inverse: bool = False

    def infer(self, re_data: TensorType, im_data: TensorType) -> TupleType:
        require_rank("re_data", re_data, 1)
        require_shape("im_data", im_data, re_data.shape)
        return TupleType([TensorType(re_data.shape, common_dtype(re_data, im_data, accepted=dtypes.FLOATS))] * 2)

    def expand(self, re_data: Expr, im_data: Expr) -> Expr:
        shape, dtype = re_data.tensor_type.shape, re_data.tensor_type.dtype
        wide = dtypes.accumulator(dtype)
        parts = _transform((re_data.astype(wide), reshape(im_data, shape).astype(wide)), 1 if self.inverse else -1)
        return Tuple((part / size_value(shape[-1], wide) if self.inverse else part).astype(dtype) for part in parts)


@operator("stft", Fusion.OPAQUE)
class Stft(Operator):
    """The spectra of frames of `n_fft` samples, `hop_length` apart, as [batch, frequency, frame, (real, imaginary)].

    Each frame is weighted by `window`, centred in it. `normalized` divides by the square root of `n_fft`.
    """

    n_fft: int
    hop_length: int
    win_length: int
    normalized: bool = False
    onesided: bool = True

    def _frames(self) -> SlidingWindow:
        return SlidingWindow(1, (self.n_fft,), (self.hop_length,))

    def _frequencies(self) -> int:
        return self.n_fft // 2 + 1 if self.onesided else self.n_fft

    def infer(self, data: TensorType, window: TensorType) -> TensorType:
        require_rank("data", data, 2, exactly=True)
        require_rank("window", window, 1, exactly=True)
        if not 0 < self.win_length <= self.n_fft or not dims.at_least(window.shape[0], self.win_length):
            raise OpError(f"win_length is {self.win_length}, and must be positive and fit into both n_fft and window")
        batch, frames, _ = self._frames().infer(data).shape
        return TensorType((batch, self._frequencies(), frames, 2), common_dtype(data, accepted=dtypes.FLOATS))

    def expand(self, data: Expr, window: Expr) -> Expr:
        wide, spare = dtypes.accumulator(data.tensor_type.dtype), self.n_fft - self.win_length
        weights = reshape(slice_axis(window, 0, 0, self.win_length), [self.win_length]).astype(wide)
        weights = concatenate([Zeros((spare // 2,), wide)(), weights, Zeros((spare - spare // 2,), wide)()], 0)
        frames = self._frames()(data.astype(wide)) * (weights * self.n_fft**-0.5 if self.normalized else weights)
        parts: list[Expr]
        if self.n_fft <= _LONGEST_DIRECT:
            parts = [Matmul()(frames, root) for root in _roots(self.n_fft, self._frequencies(), self.n_fft, -1, wide)]
        else:
            spectra = _transform((frames, Zeros(frames.tensor_type.shape, wide)()), -1)
            parts = [slice_axis(part, 2, 0, self._frequencies()) for part in spectra]
        return stack(list(map(swap_last_axes, parts)), 3).astype(data.tensor_type.dtype)

"""Fourier transforms."""

from baton.ir import Expr
from baton.ops import creation, fourier
from baton.relay.expr import TupleWrapper

__all__ = ["dft", "stft"]


def dft(re_data: Expr, im_data: Expr, inverse: bool | None = False) -> TupleWrapper:
    """The real and imaginary parts of the discrete Fourier transform along the last axis."""
    return TupleWrapper(fourier.Dft(bool(inverse))(re_data, im_data), 2)


def stft(
    data: Expr,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Expr | None = None,
    normalized: bool = False,
    onesided: bool = True,
) -> Expr:
    """The spectra of frames of `n_fft` samples, as [batch, frequency, frame, (real, imaginary)].

    By default, frames are a quarter of their length apart and all their samples have the same weight.
    """
    hop, width = n_fft // 4 if hop_length is None else hop_length, n_fft if win_length is None else win_length
    weights = creation.Ones((n_fft,), "int32")() if window is None else window
    return fourier.Stft(n_fft, hop, width, normalized, onesided)(data, weights)

"""Fourier transforms of symbolic and awkward lengths, against NumPy's in float64."""

import numpy as np
import pytest

import baton
from baton import ir, relay
from baton.base import dims


def signal(*shape, dtype="float32"):
    return list(np.random.default_rng(shape).standard_normal((2, *shape)).astype(dtype))


def compiled(shape, dtype="float32", inverse=False, **options):
    re, im = (ir.var(name, shape=shape, dtype=dtype) for name in ("re", "im"))
    return baton.compile(ir.IRModule.from_expr(relay.dft(re, im, inverse).astuple()), **options)


def error(model, re, im, transform=np.fft.fft):
    """The largest, as a share of the spectrum's peak."""
    expected = transform(re.astype(np.float64) + 1j * im.astype(np.float64))
    real, imaginary = model.run({"re": re, "im": im}).values()
    return np.abs(real + 1j * imaginary - expected).max() / np.abs(expected).max()


@pytest.fixture(scope="module")
def any_length():
    return compiled([dims.Symbol("rows"), dims.Symbol("length")])


def test_one_compile_serves_every_short_length(any_length):
    for length in range(1, 131):
        assert error(any_length, *signal(3, length)) < 1e-7, length


@pytest.mark.parametrize("length", [48_000, 2**17, 2**17 + 1, 1_000_003])
def test_long_signals(any_length, length):
    assert error(any_length, *signal(1, length)) < 1e-7


@pytest.mark.parametrize("shape", [(0, 5), (2, 0)])
def test_empty_signals(any_length, shape):
    re, im = signal(*shape)
    assert [part.shape for part in any_length.run({"re": re, "im": im}).values()] == [shape, shape]


def test_rows_stay_apart_and_large_values_do_not_overflow(any_length):
    re, im = signal(40, 1001)
    re[7, 3], re[8] = np.nan, re[8] * 1e36
    real, _ = any_length.run({"re": re, "im": im}).values()
    assert np.flatnonzero(~np.isfinite(real).all(1)).tolist() == [7]


@pytest.mark.parametrize("length", [100_003, 2 * 30_011])
def test_fixed_lengths_with_a_large_prime_factor(length):
    model = compiled([2, length], "float64", inverse=True)
    assert error(model, *signal(2, length, dtype="float64"), np.fft.ifft) < 1e-13


def test_stft_with_frames_of_prime_length():
    length, hop = 40_009, 700
    samples, window = signal(1, length + 2 * hop)[0], np.hanning(length).astype("float32")
    x = ir.var("x", shape=(1, dims.Symbol("samples")))
    model = baton.compile(ir.IRModule.from_expr(relay.stft(x, length, hop, length, ir.const(window), False, True)))
    [spectra] = model.run({"x": samples}).values()
    expected = np.fft.rfft([np.float64(samples[0, start : start + length] * window) for start in (0, hop, 2 * hop)])
    np.testing.assert_allclose(spectra[0] @ [1, 1j], expected.T, atol=1e-4)

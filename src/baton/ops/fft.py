"""The fast Fourier transform of any length, in one kernel that finds its passes as it runs.

A power of two takes Stockham's radix-2 passes. Bluestein's algorithm turns any other length into a convolution with a
chirp, which takes two transforms of the next power of two that holds it.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from baton.base import dims, dtypes
from baton.base.dims import Shape, Size
from baton.base.dtypes import Array
from baton.ir import Expr, Fusion, TensorType, const, loops, operator, te
from baton.ops.base import Gradients, Operator, common_dtype, require_rank, require_shape
from baton.ops.indexing import Take

_WIDE = "float64"  # The convolution's sums are far larger than the result, and it rounds three transforms' worth.


@operator("baton.fft", Fusion.OPAQUE)
class Fft(Operator):
    """The forward transform along the last axis. A new first axis has its real and its imaginary part."""

    def infer(self, re_data: TensorType, im_data: TensorType) -> TensorType:
        require_rank("re_data", re_data, 1)
        require_shape("im_data", im_data, re_data.shape)
        return TensorType((2, *re_data.shape), common_dtype(re_data, im_data, accepted=dtypes.FLOATS))

    def compute(self, re: te.Tensor, im: te.Tensor) -> te.Tensor:
        *batch, length = re.shape

        def fill(k: te.KernelBuilder, out: te.Memory) -> None:
            plan = _Plan(k, length)
            for row in k.parallel(batch, 64 * length):
                plan.transform(re, im, row, out)

        return te.extern((2, *re.shape), [re, im], fill)

    def reference(self, re: Array, im: Array) -> Array:
        signal = np.stack([re, im], -1).astype(np.float64).view(np.complex128)[..., 0]
        spectrum = np.fft.fft(signal) if signal.size else signal
        return np.stack([spectrum.real, spectrum.imag])

    def gradient(self, re: Expr, im: Expr, *, out: Expr, grad: Expr) -> Gradients:
        return fft(*_parts(grad), inverse=True)


def _parts(pair: Expr) -> tuple[Expr, Expr]:
    return Take(0)(pair, const(0)), Take(0)(pair, const(1))


def fft(re: Expr, im: Expr, *, inverse: bool) -> tuple[Expr, Expr]:
    """The unscaled transform. Swapping the two parts, before and after, reverses its direction."""
    return _parts(Fft()(im, re))[::-1] if inverse else _parts(Fft()(re, im))


@dataclass(frozen=True)
class _Complex:
    re: loops.Expr
    im: loops.Expr

    @classmethod
    def root(cls, step: loops.Expr, period: Size) -> Self:
        """`exp(-2j * pi * step / period)`."""
        angle = step.astype(_WIDE) * -math.tau / loops.index(period).astype(_WIDE)
        return cls(loops.apply("cos", angle), loops.apply("sin", angle))

    @classmethod
    def at(cls, memory: te.Tensor, *index: Size) -> Self:
        return cls(memory[0, *index], memory[1, *index])

    def held(self, k: te.KernelBuilder) -> "_Complex":
        return _Complex(k.variable(self.re), k.variable(self.im))

    def store(self, memory: te.Memory, *index: Size) -> None:
        value = self.held(memory.kernel)  # Either part may read what the other overwrites.
        memory[0, *index], memory[1, *index] = value.re, value.im

    def conjugate(self) -> "_Complex":
        return _Complex(self.re, -self.im)

    def scaled(self, factor: loops.Expr) -> "_Complex":
        return _Complex(self.re * factor, self.im * factor)

    def __add__(self, other: "_Complex") -> "_Complex":
        return _Complex(self.re + other.re, self.im + other.im)

    def __sub__(self, other: "_Complex") -> "_Complex":
        return _Complex(self.re - other.re, self.im - other.im)

    def __mul__(self, other: "_Complex") -> "_Complex":
        return _Complex(self.re * other.re - self.im * other.im, self.re * other.im + self.im * other.re)


_ZERO = _Complex(loops.const(0, _WIDE), loops.const(0, _WIDE))
_ONE = _Complex(loops.const(1, _WIDE), loops.const(0, _WIDE))


class _Plan:
    """The tables that all rows share. A work area has two sides, which the passes read and write in turn."""

    def __init__(self, k: te.KernelBuilder, length: Size) -> None:
        self._k, self._length, self._lanes = k, length, k.target.lanes(_WIDE)
        self._room = 1 << (2 * length - 1).bit_length() if isinstance(length, int) else 4 * length + 1
        n, passes = loops.index(length), k.counter()
        with k.while_((1 << passes) < loops.select((n & (n - 1)).equal(0), n, 2 * n - 1)):
            k.assign(passes, passes + 1)
        self._passes, self._size = k.position(passes), k.position(1 << passes)
        self._is_padded = loops.less(length, self._size) & loops.less(0, length)
        self._twiddles = k.scratch([2, self._room // 2 + 1], _WIDE)
        self._chirp, self._filter = k.scratch([2, length], _WIDE), self._work_area()
        self._make_twiddles()
        for _ in k.when(self._is_padded):
            self._make_chirp()

    def _work_area(self) -> te.Memory:
        return self._k.scratch([2, 2, self._room], _WIDE)

    def _make_twiddles(self) -> None:
        """The table doubles with each sine and cosine."""
        k, twiddles = self._k, self._twiddles
        _ONE.store(twiddles, 0)
        for doubling in k.loop(dims.maximum(self._passes - 1, 0)):
            known = k.position(1 << loops.index(doubling))
            rotation = _Complex.root(loops.index(known), self._size).held(k)
            for i in k.loop(known):
                (_Complex.at(twiddles, i) * rotation).store(twiddles, known + i)

    def _make_chirp(self) -> None:
        """`exp(-1j * pi * i**2 / length)`, and the spectrum of its conjugate as a filter that reaches both ways."""
        k, period = self._k, 2 * self._length
        share = k.variable(1 / loops.index(self._size).astype(_WIDE))
        self._clear(self._filter, 0)
        for i in k.loop(self._length):
            _Complex.root(loops.index(i * i % period), period).store(self._chirp, i)
            for place in (i, (self._size - i) * dims.minimum(i, 1)):
                _Complex.at(self._chirp, i).conjugate().scaled(share).store(self._filter, 0, place)
        self._stockham(self._filter)

    def _clear(self, work: te.Memory, start: Size) -> None:
        for i in self._k.between(start, self._size):
            _ZERO.store(work, 0, i)

    def _stockham(self, work: te.Memory) -> None:
        """Transform side 0. The spectrum is on side `passes % 2`, in its natural order.

        for stride in 1, 2, 4, ..., size / 2:
            for start in range(0, size / 2, stride):
                for i in range(start, start + stride):      # in vectors
                    a, b = x[i], x[i + size / 2]
                    y[start + i], y[start + i + stride] = a + b, (a - b) * twiddles[start]
            x, y = y, x
        """
        k, half = self._k, self._size // 2
        for number in k.loop(self._passes):
            stride, side = k.position(1 << loops.index(number)), number % 2
            for is_short in k.either(loops.less(stride, self._lanes)):
                lanes = 1 if is_short else self._lanes
                for group in k.loop(half // lanes):
                    start = k.position(loops.index(group * lanes) & -loops.index(stride))
                    for lane in k.vector(lanes):
                        i = group * lanes + lane
                        a, b = (_Complex.at(work, side, place).held(k) for place in (i, i + half))
                        (a + b).store(work, 1 - side, start + i)
                        ((a - b) * _Complex.at(self._twiddles, start)).store(work, 1 - side, start + i + stride)

    def transform(self, re: te.Tensor, im: te.Tensor, row: Shape, out: te.Memory) -> None:
        k, work, side = self._k, self._work_area(), self._passes % 2
        for i in k.loop(self._length):
            _Complex(re[*row, i].astype(_WIDE), im[*row, i].astype(_WIDE)).store(work, 0, i)
        for _ in k.when(self._is_padded):
            for i in k.loop(self._length):
                (_Complex.at(work, 0, i) * _Complex.at(self._chirp, i)).store(work, 0, i)
            self._clear(work, self._length)
            self._stockham(work)
            for i in k.loop(self._size):  # Between two conjugations, the next transform is the inverse.
                (_Complex.at(work, side, i) * _Complex.at(self._filter, side, i)).conjugate().store(work, 0, i)
        self._stockham(work)
        for is_padded in k.either(self._is_padded):
            for i in k.loop(self._length):
                value = _Complex.at(work, side, i)
                (value.conjugate() * _Complex.at(self._chirp, i) if is_padded else value).store(out, *row, i)

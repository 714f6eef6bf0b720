"""Rounding a matrix to a few bits, with a scale for each block of a row."""

from typing import NamedTuple

import numpy as np

from baton.base.dtypes import Array
from baton.ops.quantized_blocks import BITS, pack_bits
from baton.transforms.quantization.observing import in_blocks
from baton.transforms.quantization.weights import compensated

BLOCK = 32
_CACHED, _HELD = 1 << 16, 1 << 22  # Weights that are searched together, and that are rounded together.
_STRETCHES = (0.0, -0.25, 0.25, -0.5, 0.5, -0.75, 0.75, -1.0, 1.0)  # In steps, of where a block's peak is put.


class Blocks(NamedTuple):
    """The operands of `DequantizeBlocks`, whose zero point is the middle of the codes."""

    codes: Array
    scales: Array


class Correlations(NamedTuple):
    products: Array  # Of each two inputs, `in_blocks`.
    rows: int  # That they are summed over.


def stored_bits(bits: int) -> int:
    """In a graph or a file. The compiler packs codes that span only 5 bits in so many."""
    return min(each for each in BITS if each >= bits)


def round_blocks(matrix: Array, bits: int, seen: Correlations | None = None) -> Blocks:
    """`matrix` is [outputs, inputs]. With what was `seen` of the inputs, it is the results that are kept close."""
    count = max(_HELD // matrix.shape[1], 1)
    parts = [_rounded(matrix[start : start + count], bits, seen) for start in range(0, len(matrix), count)]
    return Blocks(*map(np.concatenate, zip(*parts, strict=True)))


def _rounded(matrix: Array, bits: int, seen: Correlations | None) -> Blocks:
    """NumPy is quickest along the last axis, so the work is done on the transpose."""
    middle, depth, weight = 2 ** (bits - 1), matrix.shape[1], np.ascontiguousarray(matrix.T, np.float32)
    blocks = _split(weight)
    power = seen.products.diagonal(axis1=1, axis2=2).ravel()[:depth] if seen else np.ones(depth)
    importance = _split((power / (power.mean() or 1) + 0.01).astype(np.float32)[:, None])
    count = max(_CACHED // blocks[0].size, 1)
    places = [slice(start, start + count) for start in range(0, len(blocks), count)]
    scales = _shortened(np.concatenate([_searched(blocks[at], importance[at], middle) for at in places]))
    steps = np.repeat(np.where(scales == 0, 1, scales), BLOCK, axis=0)[:depth]
    if seen:
        weight = _compensated(weight, steps, middle, seen)
    zero_point = 2 ** (stored_bits(bits) - 1)
    codes = _split((_nearest(weight / steps, middle) + zero_point).astype(np.uint8), zero_point)
    return Blocks(pack_bits(codes.transpose(2, 0, 1), stored_bits(bits)), np.ascontiguousarray(scales.T))


def _split(array: Array, filling: int = 0) -> Array:
    """[inputs, n] as [blocks, BLOCK, n]."""
    return np.pad(array, [(0, -len(array) % BLOCK), (0, 0)], constant_values=filling).reshape(-1, BLOCK, array.shape[1])


def _nearest(exact: Array, middle: int) -> Array:
    return np.asarray(np.rint(exact, out=exact).clip(-middle, middle - 1, out=exact))


def _searched(blocks: Array, importance: Array, middle: int) -> Array:
    """The scales, as [blocks, n], that leave the least squared error.

    The codes reach one step further below zero than above it, so a scale takes the sign that sends the block's peak
    there. Each candidate puts the peak a little nearer or further, and then fits the scale to the codes that result.
    Large weights count for more: the plain least squares would clip them, and language models then do worse than with
    no search at all.
    """
    low, high = blocks.min(axis=1), blocks.max(axis=1)
    peaks = np.where(high > -low, high, low)
    shares = blocks / np.where(peaks == 0, 1, peaks)[:, None]
    importance = importance * (shares**2 + np.float32(0.1))
    weighed, best, scales = shares * importance, np.zeros_like(peaks), np.zeros_like(peaks)
    for stretch in _STRETCHES:
        codes = _nearest(shares * np.float32(-middle - stretch), middle)
        along = np.einsum("bkn,bkn->bn", codes, weighed)
        fitted = along / np.maximum(np.einsum("bkn,bkn->bn", codes * importance, codes), np.float32(1e-30))
        scales, best = np.where(fitted * along > best, fitted, scales), np.maximum(fitted * along, best)
    return np.asarray(scales * peaks)


def _shortened(scales: Array) -> Array:
    """With values that float16 holds, so that they can be stored in it, unless a row is out of its range."""
    with np.errstate(over="ignore"):
        halves = scales.astype(np.float16).astype(np.float32)
    return np.where(np.abs(halves - scales) <= np.abs(scales).max(axis=0) / 256, halves, scales)


def _compensated(weight: Array, steps: Array, middle: int, seen: Correlations) -> Array:
    """The strongest inputs are rounded first, while most of the others can still make up for them."""
    order = np.argsort(seen.products.diagonal(axis1=1, axis2=2), axis=1, kind="stable")
    groups = np.arange(len(order))[:, None]
    products = seen.products[groups[..., None], order[..., None], order[:, None]]
    exact, spacing = (in_blocks(each[None])[groups, order] for each in (weight, steps))
    spacing[spacing == 0] = 1  # Padding.
    rounded = np.empty_like(exact)
    rounded[groups, order] = compensated(
        exact, products, seen.rows, lambda x, k: _nearest(x / spacing[:, k], middle) * spacing[:, k]
    )
    return rounded.reshape(-1, weight.shape[1])[: len(weight)]

"""Telling whether the weights that `torch.compile` compiled in are still those of the module.

PyTorch's version counters miss a change made through `.data`, through NumPy or by a fused optimizer. So the answer is
a hash of the contents, which is computed again only if the kernel cannot vouch for their pages.
"""

import ctypes
from collections.abc import Iterable, Sequence
from typing import Any

import xxhash

from baton.runtime import dlpack
from baton.runtime.written_pages import Watch, whole_pages


class Snapshot:
    """Of some tensors, whose shapes, strides and types PyTorch guards."""

    def __init__(self, tensors: Sequence[Any]) -> None:
        self._seen = _Memory(tensors)
        self._contents = _digest(map(_contents, tensors))

    def matches(self, tensors: Sequence[Any]) -> bool:
        if self._seen.is_unchanged(tensors):
            return True
        seen = _Memory(tensors)
        if matches := _digest(map(_contents, tensors)) == self._contents:
            self._seen = seen
        return matches


class _Memory:
    """Where tensors lie. Their whole pages are watched where they can be, and the rest is hashed."""

    def __init__(self, tensors: Sequence[Any]) -> None:
        self._addresses = [tensor.data_ptr() for tensor in tensors]
        spans = list(map(_span, tensors))
        # A device writes to pinned memory behind the kernel's back.
        self._watch = Watch([whole_pages(span) for span, x in zip(spans, tensors, strict=True) if not x.is_pinned()])
        watched, rest = set(self._watch.watched), list[range]()
        for span in dict.fromkeys(spans):
            pages = whole_pages(span)
            rest += [range(span.start, pages.start), range(pages.stop, span.stop)] if pages in watched else [span]
        self._rest = [(ctypes.c_char * len(span)).from_address(span.start) for span in rest if span]
        self._digest = _digest(self._rest)

    def is_unchanged(self, tensors: Sequence[Any]) -> bool:
        """The addresses come first, since only they tell that the memory is still there."""
        is_there = [tensor.data_ptr() for tensor in tensors] == self._addresses
        return is_there and self._watch.is_untouched() and _digest(self._rest) == self._digest


def _span(tensor: Any) -> range:
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return range(start := tensor.data_ptr(), start + (last + 1) * tensor.element_size() if tensor.numel() else start)


def _contents(tensor: Any) -> Any:
    return dlpack.to_numpy(tensor).ravel("K").view("uint8").data


def _digest(buffers: Iterable[Any]) -> int:
    digest = xxhash.xxh3_128()
    for buffer in buffers:
        digest.update(buffer)
    return digest.intdigest()

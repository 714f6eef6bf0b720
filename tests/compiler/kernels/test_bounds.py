"""Kernels read nothing outside their inputs, and nothing of their workspace that they have not written."""

import ctypes
import mmap

import numpy as np
import pytest
from compiler.kernels.layers import LAYERS, example
from support import assert_close

import baton


def fenced(array, side):
    """A copy of `array` that touches, at its start or its end, a page that cannot be read."""
    room = -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * mmap.PAGESIZE), np.uint8)
    for fence in (0, mmap.PAGESIZE + room):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + fence), mmap.PAGESIZE, 0) == 0
    start = mmap.PAGESIZE + (room - array.nbytes if side == "end" else 0)
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


@pytest.mark.parametrize("name", LAYERS)
def test_stays_within_its_memory(name):
    module, inputs, expected = example(name)
    model = baton.compile(module, threads=2)
    model.run({key: np.full_like(array, np.nan) for key, array in inputs.items()})  # Leaves NaN in the workspace.
    for side in ("start", "end"):
        assert_close(model.run({key: fenced(array, side) for key, array in inputs.items()})["out0"], expected)

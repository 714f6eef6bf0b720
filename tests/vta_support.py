"""Hardware descriptions and NumPy answers for the tests of VTA."""

import numpy as np

from baton import te, topi, vta


def hardware(**changes):
    return vta.Environment(vta.get_env().cfg_dict | changes)


DEFAULT = hardware()
# Two rows at once, narrower blocks and smaller buffers.
SMALL = hardware(
    LOG_BATCH=1, LOG_BLOCK=3, LOG_UOP_BUFF_SIZE=12, LOG_INP_BUFF_SIZE=14, LOG_WGT_BUFF_SIZE=15, LOG_ACC_BUFF_SIZE=16
)


def random(shape, dtype="int8", seed=0):
    limit = 128 if dtype == "int8" else 5000
    return np.random.default_rng(seed).integers(-limit, limit, shape, dtype)


def packed(array, a, b):
    first, second, *pixels = array.shape
    blocks = array.reshape(first // a, a, second // b, b, *pixels)
    return np.ascontiguousarray(np.moveaxis(blocks, (1, 3), (-2, -1)))


def convolved(data, weight, stride=1, padding=(0, 0, 0, 0), dilation=1):
    top, left, bottom, right = padding
    padded = np.pad(data.astype(np.float64), [(0, 0), (0, 0), (top, bottom), (left, right)])
    window = [(size - 1) * dilation + 1 for size in weight.shape[2:]]
    patches = np.lib.stride_tricks.sliding_window_view(padded, window, (2, 3))
    patches = patches[:, :, ::stride, ::stride, ::dilation, ::dilation]
    return np.moveaxis(np.tensordot(patches, weight.astype(np.float64), [(1, 4, 5), (1, 2, 3)]), 3, 1).astype(np.int32)


def narrowed(sums, shift=10):
    if isinstance(sums, np.ndarray):
        return np.clip(sums >> shift, -127, 127).astype(np.int8)
    return topi.cast(topi.clip(topi.right_shift(sums, shift), -127, 127), "int8")


def placeholders(*arrays):
    return [te.placeholder(array.shape, array.dtype.name, f"x{number}") for number, array in enumerate(arrays)]


def simulated(schedule, tensors, *arrays):
    result = np.zeros(tuple(map(int, tensors[-1].shape)), tensors[-1].dtype)
    vta.build(schedule, tensors)(*arrays, result)
    return result

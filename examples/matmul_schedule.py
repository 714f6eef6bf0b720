"""A matrix product scheduled by hand, timed against NumPy's on one thread.

    python examples/matmul_schedule.py [SIZE] [TARGET]

TARGET may be, for one, "llvm -mcpu=x86-64-v3".
"""

import os
import sys
import time

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # NumPy reads it when it is imported.

import numpy as np

from baton import te

ROWS = 6  # Of the tile that stays in registers.


def matmul(size, target="llvm"):
    """The schedule and the arguments of C = A @ B."""
    lanes = te.vector_lanes("float32", target)
    width = lanes * (4 if lanes == 16 else 2)  # AVX-512 has 32 registers, and AVX2 has 16.
    panels = -(-size // width)

    A = te.placeholder((size, size), name="A")
    B = te.placeholder((size, size), name="B")
    # B in panels as wide as the tile, so that the inner loop reads straight through memory.
    packed = te.compute(
        (panels, size, width), lambda p, k, j: te.if_then_else(p * width + j < size, B[k, p * width + j], 0), "packed"
    )
    k = te.reduce_axis((0, size), "k")
    C = te.compute((size, size), lambda i, j: te.sum(A[i, k] * packed[j // width, k, j % width], axis=k), "C")

    s = te.create_schedule(C.op)
    tile = s.cache_write(C, "local")
    i_outer, j_outer, i_inner, j_inner = s[C].tile(*C.op.axis, ROWS, width)
    s[C].reorder(j_outer, i_outer)
    s[C].unroll(i_inner)
    s[C].vectorize(j_inner)

    s[tile].compute_at(s[C], i_outer)
    i, j = s[tile].op.axis
    k_outer, k_inner = s[tile].split(k, 4)
    s[tile].reorder(k_outer, k_inner, i, j)
    s[tile].unroll(k_inner)
    s[tile].unroll(i)
    s[tile].vectorize(j)

    s[packed].compute_at(s[C], j_outer)
    s[packed].vectorize(packed.op.axis[2])
    return s, [A, B, C]


def seconds(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def main(size=1024, target="llvm"):
    size = int(size)
    kernel = te.build(*matmul(size, target), target)
    a, b = np.random.default_rng(0).standard_normal((2, size, size), np.float32)
    ours, theirs = np.empty_like(a), np.empty_like(a)
    times = [(seconds(lambda: kernel(a, b, ours)), seconds(lambda: np.matmul(a, b, out=theirs))) for _ in range(30)]
    np.testing.assert_allclose(ours, theirs, atol=1e-6 * size)
    baton, numpy = 2 * size**3 / np.median(times, axis=0) / 1e9
    print(f"Baton {baton:.0f} GFLOP/s, NumPy {numpy:.0f} GFLOP/s: {baton / numpy:.0%}")


if __name__ == "__main__":
    main(*sys.argv[1:])

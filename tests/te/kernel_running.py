"""Building a schedule and calling it."""

import numpy as np

from baton import te


def run(schedule, inputs, outputs, shapes=None, target="llvm"):
    """`inputs` maps each tensor or variable to its value. Each output lies between guards that must stay untouched."""
    schedule = schedule or te.create_schedule(outputs)
    kernel = te.build(schedule, [*inputs, *outputs], target)
    shapes = shapes or [tensor.shape for tensor in outputs]
    blocks = [np.full(int(np.prod(shape)) + 128, 77, t.dtype) for t, shape in zip(outputs, shapes, strict=True)]
    results = [block[64:-64].reshape(shape) for block, shape in zip(blocks, shapes, strict=True)]
    kernel(*inputs.values(), *results)
    for block in blocks:
        assert (np.r_[block[:64], block[-64:]] == np.array(77).astype(block.dtype)).all(), "it wrote out of bounds"
    return results[0] if len(results) == 1 else results


def numbers(*shape, dtype="float32", seed=0):
    """Small whole numbers, so that the order of a sum makes no difference."""
    return np.random.default_rng([seed, *shape]).integers(-4, 5, shape).astype(dtype)

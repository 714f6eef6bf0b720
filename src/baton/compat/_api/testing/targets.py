"""The part of `tvm.testing` that needs no pytest."""

import numpy as np
from numpy.typing import ArrayLike

from baton.relay.testing.helpers import enabled_targets


def device_enabled(target: str) -> bool:
    return str(target).partition(" ")[0] == "llvm"


def assert_allclose(actual: ArrayLike, desired: ArrayLike, rtol: float = 1e-7, atol: float = 1e-7) -> None:
    """Unlike NumPy's, this does not broadcast."""
    np.testing.assert_equal(np.shape(actual), np.shape(desired))
    np.testing.assert_allclose(np.asarray(actual), np.asarray(desired), rtol=rtol, atol=atol)


__all__ = ["assert_allclose", "device_enabled", "enabled_targets"]

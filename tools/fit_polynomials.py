"""Print the coefficients of the functions in src/baton/ir/loops, with the largest error of each fit."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

Curve = Callable[[NDArray[np.float64]], NDArray[np.float64]]
erf, erfc = np.vectorize(math.erf), np.vectorize(math.erfc)


def fit(
    name: str,
    f: Curve,
    low: float,
    high: float,
    degree: int,
    weight: Curve,
    fixed: tuple[float, ...] = (),
    dtype: type = np.float32,
) -> None:
    """Minimize the largest weighted error by Lawson's reweighting. `fixed` pins the lowest coefficients."""
    x = (low + high) / 2 + (high - low) / 2 * np.cos(np.pi * (np.arange(4000) + 0.5) / 4000)
    powers = np.vander(x, degree + 1, increasing=True) * weight(x)[:, None]
    free, wanted = powers[:, len(fixed) :], f(x) * weight(x) - powers[:, : len(fixed)] @ np.array(fixed)
    emphasis = np.ones_like(x)
    for _ in range(200):
        found = np.linalg.lstsq(free * np.sqrt(emphasis)[:, None], wanted * np.sqrt(emphasis), rcond=None)[0]
        error = np.abs(free @ found - wanted)
        emphasis *= error / (emphasis * error).max() + 1e-12
    print(f"{name} = ({', '.join(str(dtype(c)) for c in (*fixed, *found))})  # {error.max():.1e}")


def normal_tail(x: NDArray[np.float64]) -> NDArray[np.float64]:
    return erfc(x / math.sqrt(2)) / 2


def main() -> None:
    half = math.log(2) / 2
    fit("_EXP", np.exp, -half, half, 5, lambda r: np.exp(-r), (1.0,))
    fit("_EXPM1", lambda r: np.expm1(r) / r, -half, half, 5, np.ones_like, (1.0,))
    fit("_TANH", lambda s: np.tanh(np.sqrt(s)) / np.sqrt(s), 0, 0.625**2, 5, np.ones_like, (1.0,))
    fit("_ERF_NEAR", lambda s: erf(np.sqrt(s)) / np.sqrt(s), 0, 1, 5, np.ones_like)
    fit("_ERF_FAR", lambda x: np.log(erfc(x)), 1, 4, 6, lambda x: erfc(x) + 1e-6)
    fit("_NORMAL_TAIL", lambda x: np.log2(normal_tail(x)), 0, 6, 7, lambda x: normal_tail(x) + 3e-4, (-1.0,))
    fit("_LOG", lambda r: (np.log1p(r) - r) / r**2, math.sqrt(0.5) - 1, math.sqrt(2) - 1, 7, np.abs)
    fit("_LOG1P", lambda e: np.log1p(e) / e, 0, 1, 8, lambda e: e / np.log1p(e), (1.0,))
    fit("_SIN", lambda s: np.sinc(np.sqrt(s) / np.pi), 0, np.pi**2 / 4, 5, np.ones_like, (1.0,), np.float64)
    fit("_ATAN", lambda s: np.arctan(np.sqrt(s)) / np.sqrt(s), 0, 1, 8, np.ones_like, (1.0,))


if __name__ == "__main__":
    main()

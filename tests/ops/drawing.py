"""Random calls of operators. A file in `cases/` says how to draw them, and is found without being listed anywhere:

    @case("nn.leaky_relu", dtypes=FLOATS)
    def leaky_relu(d):
        return d.call(d.tensor(), alpha=d.choice(0.01, 0.5))

`test_operators.py` compiles a few draws of each case as one function, and compares it with the NumPy references.
"""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

import numpy as np
from support import random_array

from baton import ir
from baton.base import dims
from baton.base.dtypes import ALL, FLOATS, INTEGERS, SIGNED, to_numpy

__all__ = ["ALL", "FLOATS", "INTEGERS", "NUMBERS", "SIGNED", "Draw", "all_cases", "case"]

NUMBERS = FLOATS + INTEGERS
SIZES = (1, 1, 2, 3, 4, 5, 7, 8, 13, 16, 17, 33)  # Around the widths of vectors.
_CASES = []


@dataclass(frozen=True)
class Case:
    operator: str
    build: Callable
    dtypes: tuple[str, ...]
    draws: int
    symbolic: bool
    tolerance: float | None


def case(*operators, dtypes=NUMBERS, draws=3, symbolic=True, tolerance=None):
    """Register a function from a `Draw` to an expression, for each of `operators`.

    The first draw has the first of float32, int32 and `dtypes` that `dtypes` allows; the others have any of `dtypes`.
    The last draw has symbolic sizes, unless `symbolic` is False. `tolerance` replaces that of the element type.
    """

    def register(build):
        _CASES.extend(Case(name, build, tuple(dtypes), draws, symbolic, tolerance) for name in operators)
        return build

    return register


def all_cases():
    for file in sorted(Path(__file__).with_name("cases").glob("*.py")):
        import_module(f"ops.cases.{file.stem}")
    return list(_CASES)


class Draw:
    """The random choices of one call. `name` is the operator's, and `inputs` holds a value for each variable made."""

    def __init__(self, name, rng, dtype, prefix="", symbolic=False):
        self.name, self.rng, self.dtype, self.inputs = name, rng, dtype, {}
        self._prefix, self._symbolic = prefix, symbolic

    def call(self, *args, **attributes):
        """A call of the operator, with the arguments of its builder."""
        return ir.Op.get(self.name).build(*args, **attributes)

    def choice(self, *options):
        return options[self.rng.integers(len(options))]

    def flag(self):
        return self.choice(False, True)

    def integer(self, low, high):
        """Both ends are included."""
        return int(self.rng.integers(low, high + 1))

    def integers(self, count, low, high):
        return tuple(self.integer(low, high) for _ in range(count))

    def shuffled(self, items):
        return tuple(items[i] for i in self.rng.permutation(len(items)))

    def size(self):
        return self.choice(*SIZES)

    def shape(self, least=0, most=4):
        """Of a rank from `least` to `most`, with at most a few thousand elements."""
        rank = self.integer(least, most) or self.integer(least, most)
        while np.prod(shape := tuple(self.size() for _ in range(rank))) > 4000:
            pass
        return shape

    def shrunk(self, shape):
        """A shape that broadcasts to `shape`."""
        return tuple(self.choice(1, size, size) for size in shape[self.choice(0, self.integer(0, len(shape))) :])

    def axis(self, rank):
        return self.integer(-rank, rank - 1)

    def axes(self, rank):
        """One or more distinct axes, in any order, some counted from the end."""
        return tuple(axis - rank * self.flag() for axis in self.shuffled(range(rank))[: self.integer(1, rank)])

    def array(self, shape=None, dtype=None, *, low=None, high=None, special=False):
        """Small numbers, or those from `low` to `high`. `special` mixes in NaN, infinities, zeros and ties."""
        shape, dtype = self.shape() if shape is None else tuple(shape), dtype or self.dtype
        if low is None:
            values = random_array(self.rng, shape, dtype)
        elif dtype in FLOATS:
            values = np.asarray(self.rng.uniform(low, high, shape))
        else:
            values = self.rng.integers(low, high, shape, endpoint=True)
        if special and dtype in FLOATS:
            odd = self.rng.choice([np.nan, np.inf, -np.inf, 0.0, -0.0, 1, -1, 0.5, -1.5, 2.5], shape)
            values = np.where(self.rng.random(shape) < 0.2, odd, values.astype(np.float64))
        return np.asarray(values).astype(to_numpy(dtype))

    def input(self, array, *, fixed=False):
        """A variable that holds `array`. In a symbolic draw, equal sizes above 1 share a symbol, unless `fixed`."""
        name, symbolic = f"{self._prefix}x{len(self.inputs)}", self._symbolic and not fixed
        self.inputs[name] = array
        shape = [dims.Symbol(f"{self._prefix}n{size}") if symbolic and size > 1 else size for size in array.shape]
        return ir.var(name, shape=shape, dtype=array.dtype.name)

    def tensor(self, shape=None, dtype=None, *, fixed=False, **values):
        """A variable that holds `self.array(shape, dtype, **values)`."""
        return self.input(self.array(shape, dtype, **values), fixed=fixed)

    def weight(self, shape, dtype=None, **values):
        """A tensor of known shape, which may be a constant."""
        array = self.array(shape, dtype, **values)
        return ir.Constant(array) if self.flag() else self.input(array, fixed=True)

import numpy as np
from ops.drawing import ALL, FLOATS, INTEGERS, case

from baton.base import dtypes


def shapes(d):
    shape = d.shape()
    return d.shuffled([d.choice(shape, d.shrunk(shape)), d.shrunk(shape)])


def with_extremes(d, shape):
    values = d.array(shape, special=True)
    if d.dtype in INTEGERS:
        ends = np.array([dtypes.lowest(d.dtype), dtypes.highest(d.dtype)], d.dtype)
        return np.where(d.rng.random(shape) < 0.2, d.rng.choice(ends, shape), values)
    return values


@case("add", "subtract", "multiply")
@case("add", "multiply", dtypes=["bool"], draws=1)
@case("minimum", "maximum", "equal", "not_equal", "less", "less_equal", "greater", "greater_equal", dtypes=ALL)
@case("logical_and", "logical_or", "logical_xor", dtypes=["bool"])
@case("bitwise_and", "bitwise_or", "bitwise_xor", dtypes=[*INTEGERS, "bool"])
@case("left_shift", "right_shift", dtypes=INTEGERS)
def function(d):
    return d.call(*(d.input(with_extremes(d, shape)) for shape in shapes(d)))


@case("divide", "floor_divide", "mod", "floor_mod", draws=5)
@case("trunc_divide", "trunc_mod")
def division(d):
    a, b = (with_extremes(d, shape) for shape in shapes(d))
    return d.call(d.input(a), d.input(b if d.dtype in FLOATS else np.where(b == 0, np.ones_like(b), b)))


@case("power", draws=5)
def power(d):
    a, b = (with_extremes(d, shape) for shape in shapes(d))
    overflows = d.dtype in INTEGERS and np.abs(a.astype(float)).max() > 1
    return d.call(d.input(a), d.input(np.minimum(b, 63) if overflows else b))


@case("where", dtypes=ALL)
def where(d):
    shape = d.shape()
    condition = d.tensor(d.shrunk(shape), d.choice("bool", "bool", "int32", "float32"))
    return d.call(condition, d.tensor(d.shrunk(shape), special=True), d.tensor(d.shrunk(shape), special=True))

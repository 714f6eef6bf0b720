import numpy as np
from ops.drawing import ALL, case

from baton.ops.dynamic import Measure


def numbers(d, values):
    return d.input(np.array(values, d.choice("int32", "int64")), fixed=True)


@case("baton.blank", dtypes=["bool"], draws=1)
def blank(d):
    return d.call(Measure()(numbers(d, d.shape(2, 2))), (None, 3, None))


@case("baton.require", dtypes=["int64"], draws=2)
def require(d):
    x = d.tensor()
    return d.call(x, x < 10, "{} is too large")


@case("dyn.zeros", "dyn.ones", dtypes=ALL, draws=2)
def filled(d):
    return d.call(numbers(d, d.shape(1)), d.dtype)


@case("dyn.full", dtypes=ALL, draws=2)
def full(d):
    return d.call(d.tensor(()), numbers(d, d.shape(1)))


@case("dyn.broadcast_to", dtypes=ALL, draws=2)
def broadcast_to(d):
    shape = d.shape(1, 3)
    return d.call(d.tensor(d.shrunk(shape)), numbers(d, shape))


@case("dyn.reshape", dtypes=ALL, draws=2)
def reshape(d):
    a, b, c = shape = d.shape(3, 3)
    return d.call(d.tensor(shape), numbers(d, d.choice((c, b, a), (-1, b), (0, -1), (-3, 0))))


@case("dyn.squeeze", dtypes=ALL, draws=2)
def squeeze(d):
    shape = d.shuffled((*d.shape(1, 2), 1))
    return d.call(d.tensor(shape), numbers(d, [shape.index(1) - len(shape) * d.flag()]))


@case("dyn.expand_dims", dtypes=ALL, draws=2)
def expand_dims(d):
    shape = d.shape(0, 2)
    return d.call(d.tensor(shape), numbers(d, d.axis(len(shape) + 1)), d.integer(1, 2))


@case("dyn.tile", dtypes=ALL, draws=2)
def tile(d):
    return d.call(d.tensor(d.shape(0, 2)), numbers(d, d.integers(d.integer(1, 2), 1, 3)))


@case("dyn.strided_slice", dtypes=ALL, draws=2)
def strided_slice(d):
    shape = d.shape(1, 2)
    bounds = d.integers(len(shape), -5, 2), d.integers(len(shape), -20, 40), [d.choice(1, 2, -1) for _ in shape]
    return d.call(d.tensor(shape), *(numbers(d, bound) for bound in bounds), d.choice("end", "end", "size"))


@case("arange", dtypes=["float32", "int32", "int64", "float64"])
def arange(d):
    bounds = d.tensor((), low=-9, high=0), d.tensor((), low=0, high=40), d.tensor((), low=1, high=3)
    return d.call(*bounds, dtype=d.dtype)

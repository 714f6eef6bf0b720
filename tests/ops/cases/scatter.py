import math

import numpy as np
from ops.drawing import ALL, FLOATS, INTEGERS, case

from baton import ir
from baton.ops.base import replaced

UPDATES = ("update", "add", "mul", "min", "max")


def coordinates(d, sizes, shape):
    """Indices into `sizes`, along a first axis of known length."""
    array = np.array([d.array(shape, "int64", low=-size, high=size - 1) for size in sizes], d.choice("int32", "int64"))
    return d.input(array, fixed=True)


def update_for(d):
    return "update" if d.dtype == "bool" else d.choice(*UPDATES, *["mean"] * (d.dtype in FLOATS))


@case("gather_nd", dtypes=ALL, draws=4)
def gather_nd(d):
    shape = d.shape(1)
    batch = d.integer(0, len(shape) - 1)
    indices = coordinates(d, shape[batch : d.integer(batch + 1, len(shape))], shape[:batch] + d.shape(0, 2))
    return d.call(d.tensor(shape), indices, batch)


@case("adv_index", dtypes=ALL)
def adv_index(d):
    shape, common = d.shape(1, 3), d.shape(0, 2)
    sizes = shape[: d.integer(1, len(shape))]
    return d.call([d.tensor(shape), *(d.tensor(d.shrunk(common), "int64", low=-n, high=n - 1) for n in sizes)])


@case("one_hot", "dyn.one_hot", dtypes=ALL)
def one_hot(d):
    shape, depth = d.shape(0, 3), d.size()
    indices, axis = d.tensor(shape, d.choice("int32", "int64"), low=-1, high=depth), d.axis(len(shape) + 1)
    return d.call(indices, d.weight(()), d.weight(()), depth if d.name == "one_hot" else ir.const(depth), axis, d.dtype)


@case("unravel_index", dtypes=INTEGERS)
def unravel_index(d):
    return d.call(d.tensor(d.shape(0, 2), low=0, high=120), d.tensor([d.integer(1, 4)], low=1, high=6))


@case("scatter_elements", dtypes=ALL, draws=6)
@case("scatter", "scatter_add", draws=1)
def scatter_elements(d):
    shape = d.shape(1, 3)
    axis = d.axis(len(shape))
    picked = replaced([d.choice(size, d.integer(1, size)) for size in shape], axis % len(shape), d.size())
    indices = d.tensor(picked, d.choice("int32", "int64"), low=-shape[axis], high=shape[axis] - 1)
    reduction = [update_for(d)] * (d.name == "scatter_elements")
    return d.call(d.tensor(shape), indices, d.tensor(picked), axis, *reduction)


@case("scatter_nd", dtypes=ALL, draws=6)
def scatter_nd(d):
    shape, places = d.shape(1, 3), d.shape(0, 2)
    count = d.integer(1, len(shape))
    indices = coordinates(d, shape[:count], places)
    return d.call(d.tensor(shape), indices, d.tensor(places + shape[count:]), update_for(d))


@case("invert_permutation", dtypes=INTEGERS, draws=2)
def invert_permutation(d):
    return d.call(d.input(d.rng.permutation(d.size()).astype(d.dtype)))


def sparse_indices(d, shape, count):
    return np.stack(np.unravel_index(d.rng.integers(math.prod(shape), size=count), shape), 1)


@case("sparse_to_dense", "dyn.sparse_to_dense", dtypes=ALL, draws=2)
def sparse_to_dense(d):
    shape, count = d.shape(1, 3), d.size()
    indices, values = d.input(sparse_indices(d, shape, count), fixed=True), d.tensor(d.choice((), [count], [count]))
    return d.call(indices, values, d.weight(()), shape if d.name == "sparse_to_dense" else ir.const(shape))


@case("sparse_reshape", "baton.recoordinate", dtypes=("int32", "int64"), draws=2)
def sparse_reshape(d):
    shape = d.shape(1, 3)
    new = d.choice(d.shuffled(shape), (*shape[1:], 1, shape[0]))
    new = replaced(new, 0, -1) if d.name == "sparse_reshape" else new
    return d.call(*(d.input(np.array(x, d.dtype)) for x in (sparse_indices(d, shape, d.size()), shape, new)))


@case("sparse_fill_empty_rows", draws=1)
def sparse_fill_empty_rows(d):
    indices, shape = sparse_indices(d, (9, 4), 7), np.array([9, 4])
    return d.call(d.input(indices), d.tensor([7]), d.input(shape), d.tensor([1]))


@case("baton.segment_sum", "baton.dyn.segment_sum", draws=2)
def segment_sum(d):
    shape, count = d.shape(1, 3), d.size()
    ids = d.tensor(shape[:1], "int32", low=0, high=count - 1)
    return d.call(d.tensor(shape), ids, ir.const(count) if "dyn" in d.name else count)

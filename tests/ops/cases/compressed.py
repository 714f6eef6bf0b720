import numpy as np
from ops.drawing import case


def positions(d, rows, columns):
    """The number of entries of a random sparse matrix, and its indices and indptr."""
    mask, dtype = d.rng.random((rows, columns)) < 0.4, d.choice("int32", "int64")
    indptr = np.concatenate([[0], mask.sum(1).cumsum()])
    return int(mask.sum()), [d.input(part.astype(dtype)) for part in (mask.nonzero()[1], indptr)]


@case("nn.sparse_dense", "baton.sparse_product")
def product(d):
    (rows, columns, length), (height, width) = d.shape(3, 3), d.integers(2, 1, 3)
    count, where = positions(d, rows, columns)
    if d.name == "baton.sparse_product":
        return d.call(d.tensor((columns * width, length)), d.tensor((count, height, width)), *where)
    block = d.choice((), (height, width))
    return d.call(d.tensor((length, columns * (width if block else 1))), d.tensor((count, *block)), *where, d.flag())


@case("nn.sparse_add")
def add(d):
    shape = d.shape(2, 2)
    count, where = positions(d, *shape)
    return d.call(d.tensor(shape), d.tensor([count]), *where)


@case("nn.sparse_transpose", "baton.sort_by_column", draws=2)
def transpose(d):
    count, where = positions(d, *[d.size()] * 2)
    return d.call(d.tensor([count]), *where) if d.name == "nn.sparse_transpose" else d.call(*where)

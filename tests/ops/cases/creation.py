from ops.drawing import ALL, case

from baton.base import dims


@case("zeros", "ones", dtypes=ALL)
def filled(d):
    return d.call(d.shape(), d.dtype)


@case("full", dtypes=ALL)
def full(d):
    return d.call(d.tensor(()), d.shape(), d.choice("", "float32", "float64"))


@case("baton.iota", dtypes=["int64"])
def iota(d):
    x = d.tensor(d.shape(1, 1))
    return x + d.call(x.tensor_type.shape[0])


@case("baton.sizes", dtypes=["int32", "int64"])
def sizes(d):
    x = d.tensor([d.size(), 1, 1])
    size = x.tensor_type.shape[0]
    return x + d.call((size, 2 * size + 1, size // 2, dims.minimum(size, 4), 7, -size), (2, 3), d.dtype)


@case("shape_of", dtypes=ALL)
def shape_of(d):
    return d.call(d.tensor(), d.choice("int32", "int64"))


@case("meshgrid", dtypes=ALL, draws=2)
def meshgrid(d):
    return d.call([d.tensor(d.shape(0, 1)) for _ in range(d.integer(1, 3))], d.choice("ij", "xy"))

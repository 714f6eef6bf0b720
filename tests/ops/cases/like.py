from ops.drawing import ALL, case

from baton import ir


@case("zeros_like", "ones_like", "ndarray_size", dtypes=ALL, draws=2)
def of_shape(d):
    return d.call(d.tensor())


@case("full_like", "cast_like", dtypes=["float32", "int32", "float16", "bool"], draws=2)
def converted(d):
    return d.call(d.tensor(), d.tensor((), "int8"))


@case("baton.implicit_cast", dtypes=["float32", "float64", "float16", "int32"], draws=4)
def implicitly_converted(d):
    return d.call(d.tensor(), dtype=d.choice("float16", "float32", "float64"))


@case("reshape_like", dtypes=ALL, draws=2)
def reshape_like(d):
    a, b, c = shape = d.shape(3, 3)
    return d.call(d.tensor(shape), d.tensor((a, c, b)), lhs_begin=1, rhs_begin=-2)


@case("broadcast_to_like", dtypes=ALL, draws=2)
def broadcast_to_like(d):
    shape = d.shape()
    return d.call(d.tensor(d.shrunk(shape)), d.tensor(shape))


@case("slice_like", dtypes=ALL)
def slice_like(d):
    shape = d.shape(1)
    return d.call(d.tensor(shape), d.tensor([d.integer(1, n) for n in shape]), d.choice(None, d.axes(len(shape))))


@case("baton.positions", draws=2)
def positions(d):
    shape = d.shape(1)
    return d.call(d.tensor(shape), d.axis(len(shape)))


@case("collapse_sum_like")
def collapse_sum_like(d):
    shape = d.shape()
    return d.call(d.tensor(shape), d.tensor(d.shrunk(shape)))


@case("collapse_sum_to")
def collapse_sum_to(d):
    small = d.shrunk(shape := d.shape())
    return d.call(d.tensor(shape), ir.const(small, "int32"), small)

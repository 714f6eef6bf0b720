from ops.drawing import ALL, case

from baton.ops.base import replaced


@case("baton.slice_at", dtypes=ALL)
def slice_at(d):
    shape = d.shape(1, 3)
    axis = d.integer(0, len(shape) - 1)
    start = d.tensor((), "int64", low=-1, high=shape[axis])
    return d.call(d.tensor(shape, fixed=True), start, axis, d.integer(1, shape[axis]))


@case("baton.join", dtypes=ALL)
def join(d):
    shape = d.shape(1, 3)
    axis, sizes = d.integer(0, len(shape) - 1), [d.size(), d.choice(0, 1), d.size()]
    return d.call([d.tensor(replaced(shape, axis, size)) for size in sizes], axis)

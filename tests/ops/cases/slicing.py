from ops.drawing import ALL, case

from baton import ir


@case("baton.crop", dtypes=ALL)
def crop(d):
    x = d.tensor(d.shape(1))
    axis = d.axis(x.tensor_type.rank)
    return d.call(x, [d.integer(0, 1)], [x.tensor_type.shape[axis]], axes=[axis])


@case("reverse", dtypes=ALL)
def reverse(d):
    shape = d.shape(1)
    return d.call(d.tensor(shape), d.axis(len(shape)))


@case("stack", dtypes=ALL)
def stack(d):
    shape = d.shape(0, 3)
    return d.call([d.tensor(shape) for _ in range(d.integer(1, 4))], d.axis(len(shape) + 1))


@case("sliding_window", dtypes=ALL)
def sliding_window(d):
    shape = d.shape(1, 3)
    axis = d.axis(len(shape))
    window = [d.integer(1, min(size, 3)) for size in shape[axis:]]
    return d.call(d.tensor(shape), axis, window, d.integers(len(window), 1, 3))


@case("strided_set", dtypes=ALL)
def strided_set(d):
    shape = d.shape(1, 2)
    bounds = d.integers(len(shape), -5, 5), d.integers(len(shape), -20, 20), [d.choice(1, 2, -1) for _ in shape]
    lengths = [len(range(size)[slice(*bound)]) for size, *bound in zip(shape, *bounds, strict=True)]
    return d.call(d.tensor(shape), d.tensor(lengths), *(d.input(ir.const(b).value, fixed=True) for b in bounds))

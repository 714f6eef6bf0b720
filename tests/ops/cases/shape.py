from ops.drawing import ALL, case


@case("reshape", dtypes=ALL, draws=5)
def reshape(d):
    a, b, c = shape = d.shape(3, 3)
    codes = (c, b, a), (-1, b), (0, -1), (-3, -2), (0, -3), (-4, 1, -1, -2), (a * b * c,)
    return d.call(d.tensor(shape), d.choice(*codes))


@case("expand_dims", dtypes=ALL)
def expand_dims(d):
    shape = d.shape()
    return d.call(d.tensor(shape), d.axis(len(shape) + 1), d.integer(0, 2))


@case("squeeze", dtypes=ALL)
def squeeze(d):
    shape = d.shuffled((*d.shape(0, 3), 1))
    return d.call(d.tensor(shape), d.choice(None, [shape.index(1)], [shape.index(1) - len(shape)]))


@case("nn.batch_flatten", dtypes=ALL)
def batch_flatten(d):
    return d.call(d.tensor(d.shape(1)))


@case("transpose", dtypes=ALL, draws=6)
def transpose(d):
    shape = d.shape(2, 5)
    axes = [axis - len(shape) * d.flag() for axis in d.shuffled(range(len(shape)))]
    return d.call(d.tensor(shape), d.choice(None, axes, axes))


@case("broadcast_to", dtypes=ALL)
def broadcast_to(d):
    shape = d.shape()
    return d.call(d.tensor(d.shrunk(shape)), shape)


@case("tile", dtypes=ALL)
def tile(d):
    return d.call(d.tensor(d.shape(0, 3)), d.integers(d.integer(1, 3), 1, 3))


@case("repeat", dtypes=ALL)
def repeat(d):
    shape = d.shape(1)
    return d.call(d.tensor(shape), d.integer(0, 4), d.axis(len(shape)))


@case("contrib_reverse_reshape", dtypes=ALL, draws=2)
def reverse_reshape(d):
    return d.call(d.tensor(d.shape(3, 3)), d.choice((-1, 0), (0, -3), (1, -2)))

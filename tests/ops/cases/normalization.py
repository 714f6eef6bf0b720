from ops.drawing import FLOATS, case


@case("nn.layer_norm", "nn.instance_norm", "nn.batch_norm", dtypes=FLOATS, draws=4)
def normalization(d):
    shape = d.shape(3 if d.name == "nn.instance_norm" else 1)
    axis = d.choice(-1, d.axis(len(shape)))
    vectors = [d.tensor([shape[axis]], low=0.5, high=2) for _ in range(4 if d.name == "nn.batch_norm" else 2)]
    return d.call(d.tensor(shape), *vectors, axis=axis, epsilon=d.choice(1e-3, 0.1), center=d.flag(), scale=d.flag())


@case("nn.group_norm", dtypes=FLOATS)
def group_norm(d):
    groups, shape = d.integer(1, 3), list(d.integers(d.integer(2, 4), 2, 5))
    shape[axis := d.choice(1, -1)] *= groups
    gamma, beta = (d.tensor([shape[axis]]) for _ in range(2))
    return d.call(d.tensor(shape), gamma, beta, groups, axis, 0.1, center=d.flag(), scale=d.flag())


@case("baton.standardize", dtypes=FLOATS, draws=4)
def standardize(d):
    groups, shape = d.integer(1, 3), list(d.integers(d.integer(1, 4), 2, 5))
    axes = tuple(sorted({d.integer(0, len(shape) - 1) for _ in range(2)}))
    shape[axis := d.choice(*axes)] *= groups
    return d.call(d.tensor(shape), axes, 0.1, d.flag(), groups, axis)


@case("nn.lrn", dtypes=FLOATS)
def lrn(d):
    shape = d.shape(1)
    return d.call(d.tensor(shape), d.integer(1, 6), d.axis(len(shape)), 1.5, 0.3, d.choice(0.75, 0.6))


@case("nn.l2_normalize", dtypes=FLOATS)
def l2_normalize(d):
    shape = d.shape(1)
    return d.call(d.tensor(shape), d.choice(1e-3, 2.0), d.choice(None, d.axes(len(shape))))


@case("nn.dropout")
def dropout(d):
    return d.call(d.tensor(), d.choice(0.0, 0.5))

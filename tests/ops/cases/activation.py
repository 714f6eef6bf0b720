from ops.drawing import FLOATS, case


@case("nn.relu")
def relu(d):
    return d.call(d.tensor(special=True))


@case("nn.leaky_relu", dtypes=FLOATS)
def leaky_relu(d):
    return d.call(d.tensor(special=True), alpha=d.choice(0.01, 0.5, 2.0, -1.0))


@case("nn.prelu", "nn.bias_add")
def with_a_vector(d):
    shape = d.shape(1)
    axis = d.axis(len(shape))
    return d.call(d.tensor(shape), d.tensor([shape[axis]]), axis=axis)


@case("clip")
def clip(d):
    return d.call(d.tensor(special=True), d.choice(-1000.0, -0.5, 0, 2), d.choice(0.25, 6, 1e30, float("inf")))


@case("baton.gelu", dtypes=FLOATS, draws=4)
def gelu(d):
    return d.call(d.tensor(low=-8, high=8, special=True), d.choice("none", "tanh"))


@case("nn.softmax", "nn.fast_softmax", "nn.log_softmax", dtypes=FLOATS, draws=4)
def softmax(d):
    shape, spread = d.shape(1), d.choice(1, 200)
    return d.call(d.tensor(shape, low=-spread, high=spread), d.choice(-1, d.axis(len(shape))))


@case("nn.fifo_buffer")
def fifo_buffer(d):
    shape = list(buffer := d.shape(1))
    axis = d.axis(len(shape))
    shape[axis] = d.integer(1, shape[axis])
    return d.call(d.tensor(shape), d.tensor(buffer), axis)

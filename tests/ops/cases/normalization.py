from ops.drawing import FLOATS, case


@case("nn.layer_norm", "nn.instance_norm", "nn.batch_norm", dtypes=FLOATS, draws=4)
def normalization(d):
    shape = d.shape(3 if d.name == "nn.instance_norm" else 1)
    axis = d.choice(-1, d.axis(len(shape)))
    vectors = [d.tensor([shape[axis]], low=0.5, high=2) for _ in range(4 if d.name == "nn.batch_norm" else 2)]
    return d.call(d.tensor(shape), *vectors, axis=axis, epsilon=d.choice(1e-3, 0.1), center=d.flag(), scale=d.flag())

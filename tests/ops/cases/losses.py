from ops.drawing import FLOATS, case


@case("nn.cross_entropy", "nn.cross_entropy_with_logits", dtypes=FLOATS)
def cross_entropy(d):
    shape = d.shape(2, 2)
    return d.call(d.tensor(shape, low=0.1, high=1), d.tensor(shape, low=0, high=1))


@case("nn.nll_loss", dtypes=FLOATS)
def nll_loss(d):
    images, classes, *rest = shape = d.shape(2)
    targets = d.tensor((images, *rest), d.choice("int32", "int64", "uint8"), low=0, high=classes - 1)
    weights = d.tensor([classes], low=0.5, high=2)
    return d.call(d.tensor(shape, low=0, high=1), targets, weights, d.choice("none", "sum", "mean"), d.choice(-100, 1))

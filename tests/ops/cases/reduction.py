from ops.drawing import ALL, FLOATS, case


def over_axes(d, x, **attributes):
    axes = d.axes(x.tensor_type.rank)
    return d.call(x, d.choice(None, axes, axes, -1), keepdims=d.flag(), exclude=d.choice(0, 0, 1) == 1, **attributes)


@case("sum", "mean", draws=5)
@case("all", "any", dtypes=["bool"])
def total(d):
    return over_axes(d, d.tensor(d.shape(1)))


@case("prod")
def product(d):
    return over_axes(d, d.tensor(d.shape(1), **({"low": 0.9, "high": 1.1} if d.dtype in FLOATS else {})))


@case("max", "min", dtypes=ALL, draws=4)
def extreme(d):
    return over_axes(d, d.tensor(d.shape(1), special=d.flag()))


@case("argmax", "argmin", dtypes=ALL, draws=5)
def position(d):
    return over_axes(d, d.tensor(d.shape(1), special=d.flag()), select_last_index=d.flag())

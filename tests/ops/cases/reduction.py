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
    x = d.tensor(d.shape(1), special=d.flag())
    return over_axes(d, x, select_last_index=d.flag(), dtype=d.choice("int32", "int64"))


@case("sum", "prod", dtypes=["bool"], draws=1)
def on_bool(d):
    return over_axes(d, d.tensor(d.shape(1)))


@case("variance", dtypes=FLOATS)
def variance(d):
    x = d.tensor((3, *d.shape(1, 2), 2))
    return d.call(x, d.tensor([2]), d.choice(None, [0], [1, -1]), keepdims=d.flag(), unbiased=d.flag())


@case("cumsum", "cumprod", dtypes=ALL, draws=6)
def scan(d):
    shape = d.shape(1, 3)
    x = d.tensor(shape, **({"low": 0.99, "high": 1.01} if d.dtype in FLOATS and d.name == "cumprod" else {}))
    axis = d.axis(len(shape))
    return d.call(
        x, d.choice(None, axis, axis), d.choice("", "", "float64" if d.dtype in FLOATS else "int64"), d.flag()
    )


@case("einsum", dtypes=["float32", "float64", "int32"])
def einsum(d):
    equation = d.choice("ij,jk", "bij,bkj->bki", "iij->ji", "i,j,ij->", "ij,jk,kb->bi")
    sizes = {label: d.size() for label in "bijk"}
    return d.call([d.tensor([sizes[x] for x in term]) for term in equation.split("->")[0].split(",")], equation)

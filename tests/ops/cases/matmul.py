from ops.drawing import ALL, FLOATS, INTEGERS, case


def out_dtype(d):
    return d.choice("", "float32" if d.dtype in FLOATS else "int32") if "64" not in d.dtype else ""


@case("nn.dense")
def dense(d):
    shape = d.shape(1, 3)
    return d.call(d.tensor(shape), d.weight((d.size(), shape[-1])), out_dtype=out_dtype(d))


@case("nn.contrib_dense_pack", draws=1)
def dense_pack(d):
    features = d.size()
    return d.call(d.tensor((d.size(), features)), d.weight((3, features, 4)), d.choice("NC", "NC4n"))


@case("nn.bitserial_dense", dtypes=INTEGERS, draws=1)
def bitserial_dense(d):
    return d.call(d.tensor((3, 32)), d.weight((5, 32)), 5, *d.integers(2, 1, 3), unipolar=d.flag())


@case("nn.bitpack", dtypes=INTEGERS)
def bitpack(d):
    width, axis, shape = d.choice(8, 16, 32), d.integer(0, 1), list(d.integers(2, 1, 3))
    shape[axis] *= width
    return d.call(d.tensor(shape), d.integer(1, 3), axis, d.axis(3), f"uint{width}")


@case("nn.matmul", "nn.batch_matmul")
def matmul(d):
    batch, (rows, depth, columns), flips = d.shape(0, 2), d.shape(3, 3), (d.flag(), d.flag())
    a, b = (pair[::-1] if flip else pair for pair, flip in zip([(rows, depth), (depth, columns)], flips, strict=True))
    right = d.weight(b) if d.name == "nn.matmul" else d.tensor((*d.shrunk(batch), *b))
    left = d.tensor((*d.shrunk(batch), *a))
    return d.call(left, right, out_dtype=out_dtype(d), transpose_a=flips[0], transpose_b=flips[1])


@case("baton.pack_panels", dtypes=ALL)
def pack_panels(d):
    return d.call(d.tensor(d.shape(2)), d.choice(4, 16, 24))


@case("baton.attention", dtypes=FLOATS, draws=2)
def attention(d):
    batch, (queries, features, positions, outputs) = d.integers(d.integer(0, 2), 1, 3), d.shape(4, 4)
    query, key = d.tensor((*batch, queries, features)), d.tensor((*d.shrunk(batch), features, positions))
    value, bias = d.tensor((*d.shrunk(batch), positions, outputs)), d.tensor(d.shrunk((*batch, queries, positions)))
    options = {"softcap": d.choice(0.0, 1.5), "masking": d.flag(), "zero_rows": d.choice("", "blind", "all")}
    return d.call(query, key, value, bias, scale=d.choice(1.0, 0.3), **options)

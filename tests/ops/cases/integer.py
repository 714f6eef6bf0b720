from ops.drawing import case

from baton import ir


@case("baton.scale_steps", dtypes=("int32", "uint8", "int8"), draws=2)
def scale_steps(d):
    shape = d.shape(1, 3)
    return d.call(d.tensor(shape), ir.const(d.rng.random(shape[-1:])), ir.const(d.integer(-5, 5)))


@case("baton.snap_steps", dtypes=("float32",), draws=1)
def snap_steps(d):
    return d.call(d.tensor() * 4.0, -3, 5)


@case("baton.look_up", dtypes=("int8",), draws=1)
def look_up(d):
    return d.call(d.tensor(), ir.const(d.rng.random(256)), -128)


@case("baton.pack_words", dtypes=("int8",), draws=2)
def pack_words(d):
    return d.call(d.tensor(d.shape(2)), d.choice(2, 4))


@case("baton.shrink", dtypes=("int8", "uint8", "int16", "int32"), draws=4)
def shrink(d):
    shape, doubles = d.shape(), d.flag()
    data = d.tensor(shape, "int32", low=-(2**29), high=2**29)
    multiplier = d.tensor(d.shrunk(shape), "int32", low=2**30, high=2**31 - 1)
    shift = d.tensor(d.shrunk(shape), "int8", low=-32, high=-1)
    return d.call(data, multiplier, shift, d.tensor((), "int32"), d.dtype, d.flag(), d.flag(), d.flag(), doubles)

from ops.drawing import ALL, FLOATS, INTEGERS, case

from baton import ir
from baton.base.dtypes import itemsize


@case("exp", "log", "log2", "log10", "sqrt", "rsqrt", "erf", "sigmoid", dtypes=FLOATS)
@case("sin", "cos", "tan", "sinh", "cosh", "tanh", "asin", "acos", "atan", "asinh", "acosh", "atanh", dtypes=FLOATS)
@case("floor", "ceil", "trunc", "round", "baton.round_even", "negative", "abs", "sign", "isnan", "isinf", "isfinite")
@case("fast_exp", "fast_tanh", "fast_erf", dtypes=FLOATS, draws=1)
@case("logical_not", dtypes=["bool"])
@case("bitwise_not", dtypes=[*INTEGERS, "bool"])
@case("copy", dtypes=ALL)
def function(d):
    return d.call(d.tensor(special=True))


@case("cast", dtypes=ALL, draws=16)
def cast(d):
    dtype = d.choice(*ALL)
    undefined_below_zero = d.dtype in FLOATS and dtype.startswith("uint")
    return d.call(d.tensor(low=0, high=100) if undefined_below_zero else d.tensor(special=dtype not in INTEGERS), dtype)


@case("reinterpret", dtypes=FLOATS, draws=5)
def reinterpret(d):
    bits = d.call(d.tensor(), f"{d.choice('int', 'uint')}{8 * itemsize(d.dtype)}")
    return ir.Tuple([bits, d.call(bits + 1, d.dtype)])


@case("fixed_point_multiply", dtypes=["int32"], draws=2)
def fixed_point_multiply(d):
    return d.call(d.tensor(low=-(2**20), high=2**20), d.integer(2**30, 2**31 - 1), d.integer(-12, 4))


@case("fixed_point_multiply_per_axis", dtypes=["int32"], draws=2)
def fixed_point_multiply_per_axis(d):
    shape = d.shape(1)
    axes = d.axes(len(shape))
    sizes = [shape[axis] for axis in axes]
    factors = d.tensor(sizes, low=2**30, high=2**31 - 1), d.tensor(sizes, low=0, high=4), d.tensor(sizes, low=0, high=9)
    return d.call(d.tensor(shape, low=-(2**20), high=2**20), *factors, d.flag(), d.flag(), axes)

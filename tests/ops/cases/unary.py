from ops.drawing import ALL, FLOATS, INTEGERS, case


@case("exp", "log", "log2", "log10", "sqrt", "rsqrt", "erf", "sigmoid", dtypes=FLOATS)
@case("sin", "cos", "tan", "sinh", "cosh", "tanh", "asin", "acos", "atan", "asinh", "acosh", "atanh", dtypes=FLOATS)
@case("floor", "ceil", "trunc", "round", "baton.round_even", "negative", "abs", "sign", "isnan", "isinf", "isfinite")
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

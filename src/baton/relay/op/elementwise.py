"""Operators that work element by element."""

from baton.relay.op._building import builder

__all__ = [
    "abs",
    "acos",
    "acosh",
    "add",
    "asin",
    "asinh",
    "atan",
    "atanh",
    "bitwise_and",
    "bitwise_not",
    "bitwise_or",
    "bitwise_xor",
    "cast",
    "cast_like",
    "ceil",
    "clip",
    "copy",
    "cos",
    "cosh",
    "divide",
    "equal",
    "erf",
    "exp",
    "fast_erf",
    "fast_exp",
    "fast_tanh",
    "fixed_point_multiply",
    "fixed_point_multiply_per_axis",
    "floor",
    "floor_divide",
    "floor_mod",
    "greater",
    "greater_equal",
    "isfinite",
    "isinf",
    "isnan",
    "left_shift",
    "less",
    "less_equal",
    "log",
    "log2",
    "log10",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "maximum",
    "minimum",
    "mod",
    "multiply",
    "negative",
    "not_equal",
    "power",
    "reinterpret",
    "right_shift",
    "round",
    "rsqrt",
    "sigmoid",
    "sign",
    "sin",
    "sinh",
    "sqrt",
    "subtract",
    "tan",
    "tanh",
    "trunc",
    "trunc_divide",
    "trunc_mod",
    "where",
]

add = builder("add")
subtract = builder("subtract")
multiply = builder("multiply")
divide = builder("divide")
floor_divide = builder("floor_divide")
mod = builder("mod")
floor_mod = builder("floor_mod")
power = builder("power")
minimum = builder("minimum")
maximum = builder("maximum")
equal = builder("equal")
not_equal = builder("not_equal")
less = builder("less")
less_equal = builder("less_equal")
greater = builder("greater")
greater_equal = builder("greater_equal")
logical_and = builder("logical_and")
logical_or = builder("logical_or")
logical_xor = builder("logical_xor")
bitwise_and = builder("bitwise_and")
bitwise_or = builder("bitwise_or")
bitwise_xor = builder("bitwise_xor")
left_shift = builder("left_shift")
right_shift = builder("right_shift")
where = builder("where")
exp = builder("exp")
log = builder("log")
log2 = builder("log2")
log10 = builder("log10")
sqrt = builder("sqrt")
sin = builder("sin")
cos = builder("cos")
tan = builder("tan")
sinh = builder("sinh")
cosh = builder("cosh")
tanh = builder("tanh")
asin = builder("asin")
acos = builder("acos")
atan = builder("atan")
asinh = builder("asinh")
acosh = builder("acosh")
atanh = builder("atanh")
erf = builder("erf")
rsqrt = builder("rsqrt")
sigmoid = builder("sigmoid")
floor = builder("floor")
ceil = builder("ceil")
trunc = builder("trunc")
round = builder("round")
negative = builder("negative")
abs = builder("abs")
sign = builder("sign")
isnan = builder("isnan")
isinf = builder("isinf")
isfinite = builder("isfinite")
logical_not = builder("logical_not")
bitwise_not = builder("bitwise_not")
copy = builder("copy")
cast = builder("cast")
clip = builder("clip")
cast_like = builder("cast_like")
reinterpret = builder("reinterpret")
trunc_divide = builder("trunc_divide")
trunc_mod = builder("trunc_mod")
fixed_point_multiply = builder("fixed_point_multiply")
fixed_point_multiply_per_axis = builder("fixed_point_multiply_per_axis")
fast_exp = builder("fast_exp")
fast_tanh = builder("fast_tanh")
fast_erf = builder("fast_erf")

"""The C for each `loops.Apply`.

An integer operation is written as it is where the operands' bounds show that C defines it, and otherwise goes through
a helper that wraps around. A comparison that the bounds decide is folded, since compilers warn of it.
"""

import operator
from collections.abc import Callable
from itertools import product

from baton.base import dtypes
from baton.compiler.codegen.c.blocks import INDENT
from baton.compiler.codegen.c.support import Support
from baton.compiler.codegen.c.text import (
    Binding,
    Bounds,
    Operand,
    bits,
    call,
    fits,
    infix,
    limits,
    literal,
    suffix,
    value_type,
)

_SYMBOLS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "rem": "%", "and": "&", "or": "|", "xor": "^"}
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<="}
_LIBRARY_NAMES = {"abs": "fabs", "rem": "fmod", "round_even": "rint"}
_ON_BOOLEANS = {"add": "xor", "sub": "xor", "mul": "and", "min": "and", "max": "or"}
_EXACT: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "shl": operator.lshift,
    "shr": operator.rshift,
    "min": min,
    "max": max,
    "div": lambda a, b: abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1),
}


def compute(support: Support, operation: str, args: list[Operand]) -> Operand:
    dtype = args[-1].dtype
    if operation == "select":
        return choose(*args)
    if operation in _COMPARISONS:
        return compare(operation, *args)
    if operation == "fma":
        return compute(support, "add", [args[2], compute(support, "mul", args[:2])])
    if operation == "bounded_add":
        return infix("+", args[0], args[1], dtype)
    if dtype in dtypes.FLOATS:
        return _on_floats(support, operation, args)
    result = _on_booleans(operation, args) if dtype == "bool" else _on_integers(support, operation, args)
    return result if result.constant is None else literal(result.constant, dtype)


def choose(condition: Operand, a: Operand, b: Operand) -> Operand:
    if condition.constant is not None:
        return a if condition.constant else b
    bounds = None if a.dtype in dtypes.FLOATS else hull(a.bounds, b.bounds)
    text = f"{condition.within(Binding.OR)} ? {a.within(Binding.SUM)} : {b.within(Binding.SUM)}"
    return Operand(text, a.dtype, Binding.CHOICE, bounds)


def hull(a: Bounds, b: Bounds) -> Bounds:
    return min(a[0], b[0]), max(a[1], b[1])


def compare(operation: str, a: Operand, b: Operand) -> Operand:
    if a.dtype not in dtypes.FLOATS:
        low, high = (0, 0) if a.text == b.text else corners("sub", a.bounds, b.bounds)
        answers = {getattr(operator, operation)(difference, 0) for difference in (low, high, min(max(0, low), high))}
        if len(answers) == 1:
            return literal(answers.pop(), "bool")
    if a.constant is not None:
        return infix(_COMPARISONS[operation].replace("<", ">"), b, a, "bool")
    return infix(_COMPARISONS[operation], a, b, "bool")


def corners(operation: str, a: Bounds, b: Bounds) -> Bounds:
    """The bounds of the result without wrapping, for an operation that is monotonic in each operand."""
    values = [_EXACT[operation](x, y) for x, y in product(a, b)]
    return min(values), max(values)


def negation(x: Operand) -> Operand:
    if x.constant is not None:
        return literal(not x.constant, "bool")
    return Operand(f"!{x.within(Binding.ATOM)}", "bool", Binding.COMPARISON)


def _helper(support: Support, name: str, args: list[Operand], body: str, bounds: Bounds | None = None) -> Operand:
    """A function of `a`, or of `a` and `b`, that gives a value of their type."""
    dtype = args[0].dtype
    type_ = value_type(dtype)
    parameters = ", ".join(f"{type_} {letter}" for letter in "ab"[: len(args)])
    function = support.function(f"{name}_{suffix(dtypes.accumulator(dtype))}", type_, parameters, body)
    return call(function, args, dtype, bounds if bounds and fits(bounds, dtype) else None)


def _on_floats(support: Support, operation: str, args: list[Operand]) -> Operand:
    dtype = args[0].dtype
    match operation:
        case "add" | "sub" | "mul" | "div":
            return infix(_SYMBOLS[operation], args[0], args[1], dtype)
        case "neg":
            return Operand(f"-{args[0].within(Binding.ATOM)}", dtype, Binding.UNARY)
        case "min" | "max":
            return _helper(support, operation, args, f"b != b || b {'<' if operation == 'min' else '>'} a ? b : a")
    name = _LIBRARY_NAMES.get(operation, operation) + "f" * (dtype != "float64")
    return call(support.from_library(name), args, dtype)


def _on_booleans(operation: str, args: list[Operand]) -> Operand:
    match _ON_BOOLEANS.get(operation, operation):
        case "not":
            return negation(args[0])
        case "xor":
            return compare("ne", *args)
        case "and" | "or" as logic:
            for known, other in (args, args[::-1]):
                if known.constant is not None:
                    return other if bool(known.constant) == (logic == "and") else known
            return infix("&&" if logic == "and" else "||", args[0], args[1], "bool")
    return args[0]  # The sign of one bit changes nothing, and nor does dividing by true.


def _on_integers(support: Support, operation: str, args: list[Operand]) -> Operand:
    a, b, dtype = args[0], args[-1], args[0].dtype
    type_, word = value_type(dtype), "uint64_t" if bits(dtype) == 64 else "uint32_t"
    match operation:
        case "neg":
            return _on_integers(support, "sub", [literal(0, dtype), a])
        case "not":
            return _bitwise("xor", a, literal(-1, dtype))
        case "abs":
            body, largest = f"a < 0 ? ({type_})(0 - ({word})a) : a", max(map(abs, a.bounds))
            return a if a.bounds[0] >= 0 else _helper(support, "abs", args, body, (0, largest))
        case "and" | "or" | "xor":
            return _bitwise(operation, a, b)
        case "min" | "max":
            if (ordered := compare("le", a, b).constant) is not None:
                return a if bool(ordered) == (operation == "min") else b
            body = f"b {'<' if operation == 'min' else '>'} a ? b : a"
            return _helper(support, operation, args, body, corners(operation, a.bounds, b.bounds))
        case "shl" | "shr":
            if not 0 <= b.bounds[0] <= b.bounds[1] < bits(dtype):
                b = _bitwise("and", b, literal(bits(dtype) - 1, dtype))
            bounds, b = (
                corners(operation, a.bounds, b.bounds),
                b if b.constant is None else literal(b.constant, "int32"),
            )
            if operation == "shr" or (a.bounds[0] >= 0 and fits(bounds, dtype)):
                return infix("<<" if operation == "shl" else ">>", a, b, dtype, bounds)
            return _helper(support, "shl", [a, b], f"({type_})(({word})a << b)", bounds)
        case "div" | "rem":
            return _divide(support, operation, a, b, word)
    if b.constant == (operation == "mul"):
        return a
    if operation != "mul" and b.constant is not None and limits(dtype)[0] < b.constant < 0:
        operation, b = "add" if operation == "sub" else "sub", literal(-b.constant, dtype)
    symbol, bounds = _SYMBOLS[operation], corners(operation, a.bounds, b.bounds)
    if a.constant is not None and b.constant is not None:
        return literal(bounds[0], dtype)
    if fits(bounds, dtype) or type_ == word:
        return infix(symbol, a, b, dtype, bounds if fits(bounds, dtype) else None)
    return _helper(support, operation, [a, b], f"({type_})(({word})a {symbol} ({word})b)")


def _bitwise(operation: str, a: Operand, b: Operand) -> Operand:
    if a.constant is not None and b.constant is not None:
        function = {"and": operator.and_, "or": operator.or_, "xor": operator.xor}[operation]
        return literal(function(a.constant, b.constant), a.dtype)
    tops = [x.bounds[1] for x in (a, b) if x.bounds[0] >= 0]
    bounds = None
    if operation == "and" and tops:
        bounds = 0, min(tops)
    elif len(tops) == 2:
        bounds = 0, (1 << max(tops).bit_length()) - 1
    return infix(_SYMBOLS[operation], a, b, a.dtype, bounds)


def _divide(support: Support, operation: str, a: Operand, b: Operand, word: str) -> Operand:
    dtype, (low, high) = a.dtype, b.bounds
    if low > 0 or high < -1:
        most = max(abs(low), abs(high)) - 1
        remainders = max(-most, min(a.bounds[0], 0)), min(most, max(a.bounds[1], 0))
        bounds = corners("div", a.bounds, b.bounds) if operation == "div" else remainders
        return infix(_SYMBOLS[operation], a, b, dtype, bounds)
    by_minus_one = f"({value_type(dtype)})(0 - ({word})a)" if operation == "div" else "0"
    guard = f"b == -1 ? {by_minus_one} : " if dtype in dtypes.SIGNED else ""
    return _helper(support, operation, [a, b], f"b == 0 ? 0 : {guard}a {_SYMBOLS[operation]} b")


def cast(support: Support, x: Operand, dtype: str) -> Operand:
    """Convert between types other than the half-precision ones."""
    if dtype == "bool":
        return x if x.dtype == "bool" else compare("ne", x, literal(0, x.dtype))
    if x.dtype in dtypes.FLOATS:
        if dtype not in dtypes.FLOATS:
            return cast(support, _truncate(support, x, dtype), dtype)
        return x if value_type(x.dtype) == value_type(dtype) else _converted(x, dtype)
    if x.constant is not None and (dtype not in dtypes.FLOATS or abs(x.constant) < 1 << 24):
        return literal(x.constant, dtype)
    if x.dtype == dtype:
        return x
    x = x.uncast or x
    if dtype in dtypes.FLOATS or not fits(x.bounds, dtype):
        return _converted(x, dtype)
    return Operand(_converted(x, dtype).text, dtype, Binding.UNARY, x.bounds, x)


def _converted(x: Operand, dtype: str) -> Operand:
    return Operand(f"({value_type(dtype)}){x.within(Binding.UNARY)}", dtype, Binding.UNARY)


def _truncate(support: Support, x: Operand, dtype: str) -> Operand:
    """A float as an integer at least as wide as `dtype`. One that is out of range, or NaN, gives the lowest."""
    wide = dtype if bits(dtype) == 64 else "int64" if dtype == "uint32" else "int32"
    source, (low, high) = dtypes.accumulator(x.dtype), limits(wide)
    inside = f"a >= {literal(low, source)} && a < {literal(high + 1, source)}"
    outside = literal(low, wide)
    if wide == "uint64":
        outside = _converted(_truncate(support, Operand("a", source), "int64"), wide)
    name, type_ = f"{suffix(source)}_to_{suffix(wide)}", value_type(wide)
    body = f"{inside} ? ({type_})a : {outside}"
    return call(support.function(name, type_, f"{value_type(source)} a", body), [x], wide)


def bitcast(support: Support, x: Operand, dtype: str) -> Operand:
    """The same bits, between types that are neither half-precision nor bool."""
    if (x.dtype in dtypes.FLOATS) == (dtype in dtypes.FLOATS):
        return cast(support, x, dtype)
    source, target = value_type(x.dtype), value_type(dtype)
    body = [f"{INDENT}const union {{ {source} from; {target} to; }} both = {{a}};", f"{INDENT}return both.to;"]
    return call(support.function(f"{suffix(x.dtype)}_as_{suffix(dtype)}", target, f"{source} a", body), [x], dtype)

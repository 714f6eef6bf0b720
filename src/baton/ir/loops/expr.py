"""Values of the loop language. They form a graph without side effects; a shared node is computed once a statement.

Positions and extents are `dims.Size`, which simplifies itself; only data is an `Expr`. An operation on a vector and
a scalar applies the scalar to every lane.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from functools import reduce
from numbers import Real
from typing import TYPE_CHECKING, Any, TypeAlias

from baton.base import dims, dtypes
from baton.base.dims import Size, Symbol
from baton.base.errors import ArgumentError

COMPARISONS = ("eq", "ne", "lt", "le")
REDUCTIONS = ("reduce_add", "reduce_mul", "reduce_min", "reduce_max", "reduce_and", "reduce_or")

in_formula = ContextVar("in_formula", default=False)  # Whether a user's function is building an expression.


def traced(function: Callable[..., Any], *args: Any, as_user: bool = True) -> Any:
    """Call a function that builds expressions. A user's follows TVM's rules for promotion, `==` and `if`."""
    token = in_formula.set(as_user)
    try:
        return function(*args)
    finally:
        in_formula.reset(token)


@dataclass(frozen=True, eq=False)
class Buffer:
    """A flat array. No two buffers of a function overlap, unless both are only read."""

    name: str
    dtype: str
    size: Size

    @property
    def bytes(self) -> Size:
        return self.size * dtypes.itemsize(self.dtype)


@dataclass(frozen=True, eq=False, repr=False)
class Expr:
    dtype: str
    lanes: int

    def astype(self, dtype: str) -> Expr:
        dtype = dtype if dtype in dtypes.ALL else dtypes.name_of(dtype)
        return self if dtype == self.dtype else Apply(dtype, self.lanes, "cast", (self,))

    def bitcast(self, dtype: str) -> Expr:
        """The same bits. Outside a vector loop, a vector may also be cut into wider or narrower lanes."""
        return Apply(dtype, self.lanes * dtypes.itemsize(self.dtype) // dtypes.itemsize(dtype), "bitcast", (self,))

    def equal(self, other: Value) -> Expr:
        return apply("eq", self, other)

    def not_equal(self, other: Value) -> Expr:
        return apply("ne", self, other)

    def __add__(self, other: Value) -> Expr:
        return _arithmetic("add", self, other)

    def __radd__(self, other: Value) -> Expr:
        return _arithmetic("add", other, self)

    def __sub__(self, other: Value) -> Expr:
        return _arithmetic("sub", self, other)

    def __rsub__(self, other: Value) -> Expr:
        return _arithmetic("sub", other, self)

    def __mul__(self, other: Value) -> Expr:
        return _arithmetic("mul", self, other)

    def __rmul__(self, other: Value) -> Expr:
        return _arithmetic("mul", other, self)

    def __truediv__(self, other: Value) -> Expr:
        return _arithmetic("div", self, other)

    def __rtruediv__(self, other: Value) -> Expr:
        return _arithmetic("div", other, self)

    def __floordiv__(self, other: Value) -> Expr:
        return _arithmetic("floordiv", self, other)

    def __rfloordiv__(self, other: Value) -> Expr:
        return _arithmetic("floordiv", other, self)

    def __mod__(self, other: Value) -> Expr:
        return _arithmetic("floormod", self, other)

    def __rmod__(self, other: Value) -> Expr:
        return _arithmetic("floormod", other, self)

    def __and__(self, other: Value) -> Expr:
        return _arithmetic("and", self, other)

    def __rand__(self, other: Value) -> Expr:
        return _arithmetic("and", other, self)

    def __or__(self, other: Value) -> Expr:
        return _arithmetic("or", self, other)

    def __ror__(self, other: Value) -> Expr:
        return _arithmetic("or", other, self)

    def __xor__(self, other: Value) -> Expr:
        return _arithmetic("xor", self, other)

    def __rxor__(self, other: Value) -> Expr:
        return _arithmetic("xor", other, self)

    def __lshift__(self, other: Value) -> Expr:
        return _arithmetic("shl", self, other)

    def __rlshift__(self, other: Value) -> Expr:
        return _arithmetic("shl", other, self)

    def __rshift__(self, other: Value) -> Expr:
        return _arithmetic("shr", self, other)

    def __rrshift__(self, other: Value) -> Expr:
        return _arithmetic("shr", other, self)

    def __lt__(self, other: Value) -> Expr:
        return _arithmetic("lt", self, other)

    def __le__(self, other: Value) -> Expr:
        return _arithmetic("le", self, other)

    def __gt__(self, other: Value) -> Expr:
        return _arithmetic("lt", other, self)

    def __ge__(self, other: Value) -> Expr:
        return _arithmetic("le", other, self)

    def __neg__(self) -> Expr:
        return apply("neg", self)

    def __invert__(self) -> Expr:
        return apply("not", self)

    if not TYPE_CHECKING:  # Baton's own code writes `equal`, and takes `==` to ask whether two nodes are one.
        __hash__ = object.__hash__
        __array_ufunc__ = None  # A NumPy number on the left defers to this class.

        def __eq__(self, other: object) -> Any:
            return _equality("eq", self, other)

        def __ne__(self, other: object) -> Any:
            return _equality("ne", self, other)

        def __bool__(self) -> bool:
            if in_formula.get():
                raise ArgumentError(
                    f"{self} has no value until the kernel runs; "
                    "use te.if_then_else, te.all and te.any in place of if, and, or"
                )
            return True

    def __repr__(self) -> str:
        from baton.ir.loops.text import to_text

        return to_text(self)


Value: TypeAlias = Expr | Size | float


@dataclass(frozen=True, eq=False, repr=False)
class Const(Expr):
    value: int | float


@dataclass(frozen=True, eq=False, repr=False)
class Var(Expr):
    """A variable; `Assign` gives it its value."""


@dataclass(frozen=True, eq=False, repr=False)
class Index(Expr):
    """A size or a position, as int64 data."""

    value: Size


@dataclass(frozen=True, eq=False, repr=False)
class NonNegative(Expr):
    """`value >= 0`. Apart from `Apply` so that it can be decided once the symbols' ranges are known."""

    value: Size


@dataclass(frozen=True, eq=False, repr=False)
class Ramp(Expr):
    """0, 1, 2, ... across the lanes."""


@dataclass(frozen=True, eq=False, repr=False)
class FirstLanes(Expr):
    """The mask that is true in the first `count` lanes."""

    count: Size


@dataclass(frozen=True, eq=False, repr=False)
class Load(Expr):
    """Consecutive elements from `offset` on. Lanes that are masked off read nothing and are zero."""

    buffer: Buffer
    offset: Size
    mask: Expr | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Gather(Expr):
    buffer: Buffer
    offsets: Expr
    mask: Expr | None = None
    places: tuple[Size, ...] = ()  # The offset of each active lane, if those are evenly spaced or a fixed way apart.


@dataclass(frozen=True, eq=False, repr=False)
class Apply(Expr):
    """Arithmetic, a comparison, a conversion or a mathematical function, lane by lane; or a reduction of the lanes.

    `div` and `rem` truncate on integers. `min` and `max` return NaN if either operand is NaN.
    Integers wrap around, but `bounded_add` is for a sum that is known not to.
    """

    operation: str
    args: tuple[Expr, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Equality(Apply):
    """What `==` and `!=` give for two nodes that are not the same one, which is all that Python's `if` can ask."""

    def __bool__(self) -> bool:
        return self.operation == "ne"


@dataclass(frozen=True, eq=False, repr=False)
class Branch(Expr):
    """A choice that evaluates only the side it takes."""

    condition: Expr
    then: Expr
    otherwise: Expr


@dataclass(frozen=True, eq=False, repr=False)
class Bind(Expr):
    """`body`, with `symbol` standing for the int64 `value`: how data becomes a position."""

    symbol: Symbol
    value: Expr
    body: Expr


@dataclass(frozen=True, eq=False, repr=False)
class Checked(Expr):
    """`value`, provided that `ok` holds. If not, the function stops and reports `fault`, with `value` for `{}`."""

    value: Expr
    ok: Expr
    fault: str


def const(value: Value, dtype: str) -> Expr:
    if isinstance(value, Expr):
        return value
    if isinstance(value, dims.Dim):
        return index(value).astype(dtype)
    return Const(dtype, 1, float(value) if dtype in dtypes.FLOATS else int(value))


def index(value: Size) -> Expr:
    return const(value, "int64") if isinstance(value, int) else Index("int64", 1, value)


def _typed(operands: tuple[Value, ...]) -> tuple[Expr, ...]:
    dtype = next(operand.dtype for operand in operands if isinstance(operand, Expr))
    args = tuple(const(operand, dtype) for operand in operands)
    assert all(arg.dtype == dtype for arg in args), [arg.dtype for arg in args]
    return args


def apply(operation: str, *operands: Value) -> Expr:
    """An operation on operands of one type; numbers and sizes take the type of the others."""
    args = _typed(operands)
    if operation in ("and", "or") and args[0].dtype == "bool":
        for known, other in (args, args[::-1]):
            if isinstance(known, Const):
                return other if bool(known.value) == (operation == "and") else known
    lanes = 1 if operation in REDUCTIONS else max(arg.lanes for arg in args)
    return Apply("bool" if operation in COMPARISONS else args[0].dtype, lanes, operation, args)


def promoted(*operands: Any) -> tuple[Expr, ...]:
    """The operands, of which one is an `Expr`, in one type: a float type before an integer one, then the wider.

    A number or a size takes the type of the others, if that can hold it.
    """
    values = [each.as_expr() if hasattr(each, "as_expr") else each for each in operands]
    dtype = reduce(_wider, (value.dtype for value in values if isinstance(value, Expr)))
    for value in values:
        if not isinstance(value, Expr | dims.Dim | Real):
            raise ArgumentError(f"expected a number or an expression, such as A[i], not {value!r}")
        if dtype in dtypes.FLOATS or isinstance(value, Expr | bool):
            continue
        if not in_formula.get() and (isinstance(value, dims.Dim) or float(value).is_integer()):
            continue  # An operator's attribute may be a float, whatever its data is.
        if not isinstance(value, dims.Dim) and not hasattr(value, "__index__"):
            dtype = "float32"
        elif isinstance(value, dims.Dim) or dtype == "bool":
            dtype = _wider(dtype, "int32")
        elif not dtypes.lowest(dtype) <= int(value) <= dtypes.highest(dtype):
            dtype = _wider(dtype, dims.immediate(int(value)).dtype)
    return tuple(const(value, dtype).astype(dtype) for value in values)


def _wider(a: str, b: str) -> str:
    if a == b:
        return a
    if "handle" in (a, b):
        raise ArgumentError("an address takes no arithmetic; give access_ptr an offset")
    return max(a, b, key=lambda t: (t in dtypes.FLOATS, t != "bool", dtypes.itemsize(t), t in dtypes.UNSIGNED))


def _arithmetic(operation: str, left: Any, right: Any) -> Expr:
    if getattr(right, "ndim", 0):  # A whole tensor, which has operators of its own.
        return NotImplemented  # type: ignore[no-any-return]
    a, b = promoted(left, right)
    if operation in ("and", "or", "xor", "shl", "shr") and a.dtype in dtypes.FLOATS:
        raise ArgumentError(f"the bitwise operation {operation!r} does not take {a.dtype} values")
    if operation not in ("floordiv", "floormod"):
        return apply(operation, a, b)
    if a.dtype in dtypes.FLOATS:
        quotient = apply("floor", a / b)
        return quotient if operation == "floordiv" else a - quotient * b
    rest = apply("rem", a, b)
    overshot = rest.not_equal(0) & ((rest < 0) ^ (b < 0))
    return a / b - overshot.astype(a.dtype) if operation == "floordiv" else select(overshot, rest + b, rest)


def _equality(operation: str, left: Expr, right: Any) -> Any:
    if left is right and not in_formula.get():
        return operation == "eq"
    if not isinstance(right, Expr | dims.Dim | Real) or "handle" in (left.dtype, getattr(right, "dtype", "")):
        return NotImplemented
    args = promoted(left, right)
    return Equality("bool", max(arg.lanes for arg in args), operation, args)


def fma(a: Value, b: Value, c: Value) -> Expr:
    """`a * b + c`, fused where the machine can."""
    return apply("fma", a, b, c)


def dot(left: Expr, words: Expr, total: Expr, *, small: bool = False) -> Expr:
    """Each lane of the int32 `total`, plus the dot product of `left` with the signed integers in that lane of `words`.

    `left` is four lanes of 8 bits, or two of int16. A word holds as many integers, the first in its lowest bits.
    Unsigned words hold unsigned bytes, for a signed `left`.
    `small` promises that the sum of two neighbouring products fits int16, and that `left` is never -128.
    """
    return Apply("int32", total.lanes, "small_dot" if small else "dot", (left, words, total))


def dot_in_halves(left: Expr, words: Expr, total: Expr) -> Expr:
    """`pmaddubsw`: as `dot` with unsigned words, but each half of a lane adds up two of the products, in int16."""
    return Apply("int32", total.lanes, "dot_in_halves", (left, words, total))


def matrix_dot(rows: Expr, columns: Expr, total: Expr) -> Expr:
    """`smmla`: the 2 x 2 int32 `total`, plus two rows times two columns, each an int64 lane of eight signed bytes."""
    return Apply("int32", 4, "matrix_dot", (rows, columns, total))


def shuffle(a: Expr, b: Expr, picks: Sequence[int]) -> Expr:
    """Lanes of `a`, and after them of `b`, by number. Both have a lane for each pick. Only LLVM's back end has it."""
    return Apply(a.dtype, len(picks), "shuffle", (a, b, *(const(pick, "int32") for pick in picks)))


def minimum(a: Value, b: Value) -> Expr:
    return apply("min", a, b)


def maximum(a: Value, b: Value) -> Expr:
    return apply("max", a, b)


def select(condition: Expr, then: Value, otherwise: Value) -> Expr:
    """A choice that may evaluate both sides."""
    a, b = _typed((then, otherwise))
    if isinstance(condition, Const):
        return a if condition.value else b
    return Apply(a.dtype, max(condition.lanes, a.lanes, b.lanes), "select", (condition, a, b))


def branch(condition: Expr, then: Value, otherwise: Value) -> Expr:
    a, b = _typed((then, otherwise))
    if isinstance(condition, Const):
        return a if condition.value else b
    return Branch(a.dtype, max(condition.lanes, a.lanes, b.lanes), condition, a, b)


def checked(value: Expr, ok: Expr, fault: str) -> Expr:
    return Checked(value.dtype, max(value.lanes, ok.lanes), value, ok, fault)


def less(a: Size, b: Size) -> Expr:
    margin = b - a - 1
    if dims.nonnegative(margin) or dims.nonnegative(a - b):
        return const(dims.nonnegative(margin), "bool")
    return NonNegative("bool", 1, margin)


def within(position: Size, extent: Size) -> Expr:
    return less(-1, position) & less(position, extent)

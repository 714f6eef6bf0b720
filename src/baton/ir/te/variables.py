"""The numbers of a formula: axes, sizes and typed constants.

All whole ones are `dims.Size`, so index arithmetic simplifies itself. `_operate` turns one into data when a formula
compares it, or mixes it with a float.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from baton.base import dims, dtypes
from baton.base.dims import Dim, IntImm, Size, Symbol
from baton.base.dims.polynomials import NO_SAMPLES
from baton.base.errors import ArgumentError, OpenSizeError
from baton.ir import loops
from baton.ir.loops import Expr
from baton.ir.loops.expr import Equality, in_formula

_MARGINS = {"lt": (-1, -1), "le": (-1, 0), "gt": (1, -1), "ge": (1, 0)}  # `a < b` is `-(a - b) - 1 >= 0`.


@dataclass(frozen=True, eq=False, repr=False)
class _Undecided(loops.NonNegative):
    def __bool__(self) -> bool:
        raise OpenSizeError(
            f"whether {self.value} >= 0 is not known until the kernel runs; "
            "use te.if_then_else, te.all and te.any in place of if, and, or"
        )


def _operate(name: str, left: Any, right: Any) -> Any:
    """`operator.<name>(left, right)`, where one of them is a size, or NotImplemented if sizes stay sizes here."""
    symbols = dims.symbols(left) | dims.symbols(right)
    if not in_formula.get() and not any(isinstance(symbol, IterVar) for symbol in symbols):
        return NotImplemented
    if isinstance(left, int | np.integer | Dim) and isinstance(right, int | np.integer | Dim):
        left, right = as_size(left), as_size(right)
        if name in ("eq", "ne"):
            return Equality("bool", 1, name, (loops.index(left), loops.index(right)))
        if name in _MARGINS:
            sign, slack = _MARGINS[name]
            return _Undecided("bool", 1, sign * (left - right) + slack)
        if name == "truediv":
            raise OpenSizeError(f"{left} / {right} divides whole numbers; write // or convert one with astype")
        return getattr(operator, f"__{name}__")(as_value(left), right) if name in _BITWISE else NotImplemented
    if not isinstance(left, float | Dim) or not isinstance(right, float | Dim):
        return NotImplemented
    return getattr(operator, f"__{name}__")(as_value(left), as_value(right))


_BITWISE = ("and", "or", "xor", "lshift", "rshift")


class _Variable(Symbol):
    operate = staticmethod(_operate)
    dtype = "int32"

    @staticmethod
    def convert(size: Size, dtype: str) -> Expr:
        return loops.index(size).astype(dtypes.name_of(dtype))


class Var(_Variable):
    """A size, or a whole number that is passed to the kernel. Variables of one name are the same."""

    def __init__(self, name: str, dtype: str = "int32", span: object = None) -> None:
        super().__init__(name)
        self.dtype = dtype

    def __reduce__(self) -> tuple[Any, ...]:
        return Var, (self.name, self.dtype)


@dataclass(frozen=True)
class Range:
    min: Size
    extent: Size


class IterVar(_Variable):
    """An axis, which runs through `extent` values from `start` on."""

    DataPar: ClassVar[int] = 0
    ThreadIndex: ClassVar[int] = 1
    CommReduce: ClassVar[int] = 2
    Ordered: ClassVar[int] = 3
    Opaque: ClassVar[int] = 4
    Unrolled: ClassVar[int] = 5
    Vectorized: ClassVar[int] = 6
    Parallelized: ClassVar[int] = 7
    Tensorized: ClassVar[int] = 8

    extent: Size

    def __init__(self, name: str, extent: Size, iter_type: int = 0, start: Size = 0, thread_tag: str = "") -> None:
        super().__init__(name, Symbol.fresh(name).key[1], extent)
        self.iter_type, self.start, self.thread_tag = iter_type, start, thread_tag
        if not isinstance(start, int) or start:
            self.is_nonnegative = dims.nonnegative(start)
            self.lowers, self.uppers = ((start, 1),), ((start + extent - 1, 1),)
            self.samples = NO_SAMPLES

    def __reduce__(self) -> tuple[Any, ...]:
        return IterVar, (self.name, self.extent, self.iter_type, self.start, self.thread_tag)

    @property
    def var(self) -> Self:
        return self

    @property
    def dom(self) -> Range:
        return Range(*as_shape([self.start, self.extent]))

    def same_as(self, other: object) -> bool:
        return self is other


class WholeConstant(IntImm):
    """A number that keeps its type in a formula, where one of Python's takes the type of the other operand."""

    def as_expr(self) -> Expr:
        return loops.const(int(self), self.dtype)

    def astype(self, dtype: str) -> Expr:
        return self.as_expr().astype(dtype)


class FloatImm(float):
    dtype: str

    def __new__(cls, dtype: str, value: float, span: object = None) -> Self:
        number = super().__new__(cls, value)
        number.dtype = dtype
        return number

    @property
    def value(self) -> float:
        return float(self)

    def as_expr(self) -> Expr:
        return loops.const(float(self), self.dtype)

    def astype(self, dtype: str) -> Expr:
        return self.as_expr().astype(dtype)

    def __mul__(self, other: Any) -> Any:
        """A symbolic size is whole, so only a whole number can scale it."""
        if isinstance(other, Expr) or (isinstance(other, Dim) and in_formula.get()):
            return self.as_expr() * other
        return int(self) * other if isinstance(other, Dim) and self.is_integer() else float(self) * other

    __rmul__ = __mul__


VSCALE = Var("vscale")


def vscale() -> Var:
    """How many times 128 bits the target's vectors hold."""
    return VSCALE


def const(value: float, dtype: str | None = None, span: object = None) -> IntImm | FloatImm:
    name = dtypes.name_of(dtype or ("float32" if isinstance(value, float) else "int32"))
    return FloatImm(name, value) if name in dtypes.FLOATS else WholeConstant(name, int(value))


def min_value(dtype: str, span: object = None) -> IntImm | FloatImm:
    return const(dtypes.lowest_finite(dtypes.name_of(dtype)), dtype)


def max_value(dtype: str, span: object = None) -> IntImm | FloatImm:
    name = dtypes.name_of(dtype)
    return const(-dtypes.lowest_finite(name) if name in dtypes.FLOATS else dtypes.highest(name), name)


def as_value(value: Any) -> Expr:
    """`value` as data. With nothing to take a type from, a whole number is int32 and any other float32."""
    if isinstance(value, Expr):
        return value
    if hasattr(value, "as_expr"):
        expr: Expr = value.as_expr()
        return expr
    if isinstance(value, Dim):
        wide = any(getattr(symbol, "dtype", "") == "int64" for symbol in value.symbols)
        return loops.const(value, value.dtype if isinstance(value, Var) else "int64" if wide else "int32")
    if isinstance(value, np.generic | IntImm):
        return loops.const(np.asarray(value).item(), dtypes.name_of(value.dtype))
    if not isinstance(value, int | float):
        raise ArgumentError(f"expected a number or an expression, such as A[i], not {value!r}")
    if isinstance(value, bool | float):
        return loops.const(value, "bool" if isinstance(value, bool) else "float32")
    return loops.const(value, dims.immediate(value).dtype)


def as_index(index: Any) -> Size | Expr:
    """A size wherever it is one, since only then can bounds be inferred from it."""
    if isinstance(index, int | Dim):
        return index
    if isinstance(index, np.integer):
        return int(index)
    value = inner = as_value(index)
    if value.dtype in dtypes.FLOATS:
        raise ArgumentError(f"an index or a size must be a whole number, and {value} is {value.dtype}")
    while isinstance(inner, loops.Apply) and inner.operation == "cast" and inner.dtype in ("int32", "int64"):
        inner = inner.args[0]
    if isinstance(inner, loops.Const) and inner.dtype in dtypes.INTEGERS:
        return int(inner.value)
    return inner.value if isinstance(inner, loops.Index) else value


def as_size(size: Any) -> Size:
    if isinstance(size, float) and size.is_integer():  # TVM lets `N / 32` pass.
        return int(size)
    if isinstance(known := as_index(size), Expr):
        raise ArgumentError(f"a size cannot depend on data, as {known} does")
    return known


def as_shape(shape: Any) -> dims.Shape:
    """One size stands for a shape of one axis."""
    sizes = map(as_size, [shape] if isinstance(shape, int | float | np.integer | Dim | Expr) else shape)
    return tuple(dims.immediate(int(size)) if isinstance(size, int) else size for size in sizes)


def reduce_axis(dom: Sequence[Size] | Range, name: str = "rv", thread_tag: str = "", span: object = None) -> IterVar:
    """An index to reduce over, which runs through `range(*dom)`."""
    if isinstance(dom, Range):
        dom = dom.min, dom.min + dom.extent
    if not isinstance(dom, tuple | list) or len(dom) != 2:
        raise ArgumentError(f"the range of a reduction is a pair (start, stop), not {dom!r}")
    start, stop = map(as_size, dom)
    return IterVar(name, stop - start, IterVar.CommReduce, start, thread_tag)


def thread_axis(dom: Any = None, tag: str = "", name: str = "", span: object = None) -> IterVar:
    """What `Stage.bind` binds a loop to, such as `thread_axis("cthread")`."""
    dom, tag = (None, dom) if isinstance(dom, str) else (dom, tag)
    if not tag:
        raise ArgumentError('a thread axis needs a tag, such as "vthread"')
    extent = reduce_axis(dom).extent if dom else dims.ANY
    return IterVar(name or tag, extent, IterVar.ThreadIndex, thread_tag=tag)

"""PyTorch's symbolic sizes, and what it assumed of them, as Baton's.

Both come as text in Python's syntax. It is parsed, and never run.
"""

import ast
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import torch

from baton.base import dims
from baton.base.dims import ANY, Size
from baton.frontends.torch.values import element_type
from baton.ir import TensorType

Ratio = tuple[Size, Size]  # The denominator is positive.
Bound = tuple[Size, Size]  # The first is at least the second.

_SCALARS = {"int64": (torch.SymInt, int), "float64": (torch.SymFloat, float)}


class Inexpressible(Exception):
    """It depends on the contents of tensors, or on how Python rounds its floats."""


def is_short(number: float) -> bool:
    """Whether it has so few bits that products with it are exact."""
    return number.as_integer_ratio()[1] <= 1 << 10


def _whole(ratio: Ratio) -> Size:
    if ratio[1] != 1:
        raise Inexpressible
    return ratio[0]


def _positive(size: Size) -> Size:
    if not dims.nonnegative(size) and dims.nonnegative(-size):
        raise Inexpressible
    return size


def _is_power_of_two(size: Size) -> bool:
    return isinstance(size, int) and size.bit_count() == 1


def _exact(*ratios: Ratio) -> None:
    """Python has floats where these are fractions. They round to the same whole number only if one step is inexact.

    So `n / 3 + 1` is a fraction here, and `n / 49 * 49`, which may come out under `n`, is left to the floats.
    """
    if not any(_is_power_of_two(denominator) for _, denominator in ratios):
        raise Inexpressible


def _sum(a: Ratio, b: Ratio) -> Ratio:
    _exact(a, b)
    return a[0] * b[1] + b[0] * a[1], a[1] * b[1]


def _product(a: Ratio, b: Ratio) -> Ratio:
    for one, other in ((a, b), (b, a)):
        if not all(map(_is_power_of_two, other)):
            _exact(one)
    return a[0] * b[0], a[1] * b[1]


def _quotient(a: Ratio, b: Ratio) -> Ratio:
    _exact(b)
    return a[0] * b[1], a[1] * _positive(b[0])


def _floor(a: Ratio) -> Ratio:
    return a[0] // a[1], 1


def _truncated(a: Ratio) -> Ratio:
    return dims.maximum(a[0], 0) // a[1] - dims.maximum(-a[0], 0) // a[1], 1


def _rounded(a: Ratio) -> Ratio:
    """Halves go to the even neighbour."""
    return (2 * a[0] + a[1]) // (4 * a[1]) + dims.ceildiv(2 * a[0] - a[1], 4 * a[1]), 1


def _power(a: Ratio, b: Ratio) -> Ratio:
    _exact(a)
    if not isinstance(count := _whole(b), int) or not 0 <= count <= 16:
        raise Inexpressible
    return dims.product([a[0]] * count), dims.product([a[1]] * count)


_SPELLINGS: dict[str, Callable[..., Ratio]] = {
    "add": _sum,
    "sub": lambda a, b: _sum(a, (-b[0], b[1])),
    "mult": _product,
    "usub": lambda a: (-a[0], a[1]),
    "div inttruediv floattruediv": _quotient,
    "floordiv cleandiv": lambda a, b: _floor(_quotient(a, b)),
    "mod pythonmod": lambda a, b: (_whole(a) % _positive(_whole(b)), 1),
    "pow powbynatural": _power,
    "max sym_max": lambda *a: (reduce(dims.maximum, map(_whole, a)), 1),
    "min sym_min": lambda *a: (reduce(dims.minimum, map(_whole, a)), 1),
    "abs": lambda a: (dims.maximum(a[0], -a[0]), a[1]),
    "floor floortoint": _floor,
    "ceil ceiling ceiltoint": lambda a: (dims.ceildiv(*a), 1),
    "trunc trunctoint": _truncated,
    "round roundtoint": _rounded,
    "float tofloat sym_float identity": lambda a: a,
}
_FUNCTIONS = {name: function for names, function in _SPELLINGS.items() for name in names.split()}
_RELATIONS: dict[str, Callable[[Size, Size], list[Bound]]] = {
    "gte": lambda a, b: [(a, b)],
    "gt": lambda a, b: [(a, b + 1)],
    "lte": lambda a, b: [(b, a)],
    "lt": lambda a, b: [(b, a + 1)],
    "eq": lambda a, b: [(a, b), (b, a)],
    "noteq": lambda a, b: [(dims.maximum(a - b, b - a), 1)],
    "ne": lambda a, b: [(dims.maximum(a - b, b - a), 1)],
}


def application(node: ast.expr) -> tuple[str, list[ast.expr]]:
    match node:
        case ast.BinOp(left, op, right):
            return type(op).__name__.lower(), [left, right]
        case ast.Compare(left, [relation], [right]):
            return type(relation).__name__.lower(), [left, right]
        case ast.UnaryOp(sign, operand):
            return type(sign).__name__.lower(), [operand]
        case ast.BoolOp(connective, operands):
            return type(connective).__name__.lower(), operands
        case ast.Call(ast.Name(name) | ast.Attribute(_, name), operands):
            return name.lower(), operands
    raise Inexpressible


def _ratio(node: ast.expr, names: Mapping[str, Size]) -> Ratio:
    match node:
        case ast.Constant(int() | float() as value) if is_short(value):
            return value.as_integer_ratio()
        case ast.Name(symbol) if symbol in names:
            return names[symbol], 1
    name, operands = application(node)
    if name not in _FUNCTIONS:
        raise Inexpressible
    return _FUNCTIONS[name](*(_ratio(operand, names) for operand in operands))


def _bounds(node: ast.expr, names: Mapping[str, Size]) -> list[Bound]:
    name, operands = application(node)
    if name in _RELATIONS:
        a, b = (_ratio(operand, names) for operand in operands)
        _exact(a, b)
        return _RELATIONS[name](a[0] * b[1], b[0] * a[1])
    parts = [_bounds(operand, names) for operand in operands]
    if name in ("and", "bitand"):
        return [bound for part in parts for bound in part]
    margins = [reduce(dims.minimum, (a - b for a, b in part)) for part in parts]
    if name in ("or", "bitor"):
        return [(reduce(dims.maximum, margins), 0)]
    if name in ("not", "invert"):
        return [(-margins[0], 1)]
    raise Inexpressible


class SizeConverter:
    """`names` holds the value of each symbol that the shapes of the inputs decide."""

    def __init__(self) -> None:
        self.names: dict[str, Size] = {}
        self._found: dict[Any, Size] = {}

    def size(self, value: Any) -> Size:
        """An int or a SymInt; `Any` if it does not follow from the shapes of the inputs."""
        if isinstance(value, int):
            return value
        if (expression := value.node.expr) not in self._found:
            try:
                self._found[expression] = _whole(_ratio(ast.parse(str(expression), mode="eval").body, self.names))
            except (Inexpressible, SyntaxError, ArithmeticError, TypeError):
                return ANY
        return self._found[expression]

    def bounds(self, condition: str) -> list[Bound] | None:
        """What must hold for `condition` to be true; None if that cannot be put in terms of sizes."""
        try:
            return _bounds(ast.parse(condition, mode="eval").body, self.names)
        except (Inexpressible, SyntaxError, ArithmeticError, TypeError, ValueError):
            return None

    def type_of(self, example: Any) -> TensorType | None:
        """A number is a tensor of rank 0."""
        if isinstance(example, torch.Tensor):
            return TensorType(list(map(self.size, example.shape)), element_type(example.dtype))
        if isinstance(example, torch.SymBool | bool):
            return TensorType((), "bool")
        return next((TensorType((), dtype) for dtype, kinds in _SCALARS.items() if isinstance(example, kinds)), None)

    def declare(self, examples: Mapping[str, Any], chosen: Mapping[tuple[str, int], Size]) -> dict[str, TensorType]:
        """The types of the inputs, whose shapes define the symbols. `chosen` names or fixes the sizes of some axes."""
        axes = {
            (name, axis): size.node.expr
            for name, example in examples.items()
            for axis, size in enumerate(getattr(example, "shape", ()))
            if not isinstance(size, int)
        }
        own: dict[Any, Size] = {}
        order = sorted(axes, key=lambda axis: (not isinstance(chosen.get(axis), int), not axes[axis].is_Symbol))
        for name, axis in order:
            expression = axes[name, axis]
            unknown = [symbol for symbol in expression.free_symbols if str(symbol) not in self.names]
            if not unknown:
                continue
            size = own[name, axis] = chosen.get((name, axis), dims.Symbol(f"{name}[{axis}]"))
            offset, term = expression.as_coeff_Add()
            factor, symbol = term.as_coeff_Mul()
            if unknown == [symbol]:  # A size may be declared as `2*n + 1`, with no input of size `n`.
                self.names[str(symbol)] = (size - int(offset)) // int(factor)
        types = {}
        for name, example in examples.items():
            if declared := self.type_of(example):
                types[name] = TensorType([own.get((name, i), n) for i, n in enumerate(declared.shape)], declared.dtype)
        return types

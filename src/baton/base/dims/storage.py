"""Sizes as JSON: a number, a symbol's name, null for `Any`, or `[operation, operand, ...]`."""

from collections.abc import Callable
from functools import partial
from operator import attrgetter
from typing import Any

from baton.base.dims.division import FloorDiv
from baton.base.dims.extremes import Extreme, maximum, minimum
from baton.base.dims.polynomials import ANY, Dim, Size, Symbol, Unknown, product


def to_json(x: Size, name: Callable[[Symbol], str] = attrgetter("name")) -> Any:
    encode = partial(to_json, name=name)
    match x:
        case Symbol():
            return name(x)
        case Unknown():
            return None
        case FloorDiv():
            return ["floordiv", encode(x.numerator), encode(x.divisor)]
        case Extreme():
            return [x.kind, *map(encode, x.operands)]
        case Dim():
            return ["sum", *(["product", factor, *map(encode, atoms)] for atoms, factor in x.terms.items())]
    return x


def from_json(data: Any, symbol: Callable[[str], Symbol] = Symbol) -> Size:
    decode = partial(from_json, symbol=symbol)
    match data:
        case None:
            return ANY
        case int():
            return data
        case str():
            return symbol(data)
        case ["sum", *terms]:
            return sum(map(decode, terms))
        case ["product", *factors]:
            return product(map(decode, factors))
        case ["floordiv", a, b]:
            return decode(a) // decode(b)
        case ["min", a, b]:
            return minimum(decode(a), decode(b))
        case ["max", a, b]:
            return maximum(decode(a), decode(b))
    raise ValueError(f"{data!r} is not a size")

"""Sizes as JSON: a number, a symbol's name, null for `Any`, or `[operation, operand, ...]`."""

from typing import Any

from baton.dims.algebra import ANY, Dim, Extreme, FloorDiv, Size, Symbol, Unknown, maximum, minimum, product


def to_json(x: Size) -> Any:
    match x:
        case Symbol():
            return x.name
        case Unknown():
            return None
        case FloorDiv():
            return ["floordiv", to_json(x.numerator), to_json(x.divisor)]
        case Extreme():
            return [x.kind, *map(to_json, x.operands)]
        case Dim():
            return ["sum", *(["product", factor, *map(to_json, atoms)] for atoms, factor in x.terms.items())]
    return x


def from_json(data: Any) -> Size:
    match data:
        case None:
            return ANY
        case int():
            return data
        case str():
            return Symbol(data)
        case ["sum", *terms]:
            return sum(map(from_json, terms))
        case ["product", *factors]:
            return product(map(from_json, factors))
        case ["floordiv", a, b]:
            return from_json(a) // from_json(b)
        case ["min", a, b]:
            return minimum(from_json(a), from_json(b))
        case ["max", a, b]:
            return maximum(from_json(a), from_json(b))
    raise ValueError(f"{data!r} is not a size")

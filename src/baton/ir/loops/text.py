"""Expressions and sizes as text, for people to read."""

from typing import Any

from baton.base import dims
from baton.base.dims import Dim
from baton.ir.loops import expr as nodes

# Each with how tightly it binds.
_INFIX = {"or": ("|", 1), "xor": ("^", 2), "and": ("&", 3), "shl": ("<<", 4), "shr": (">>", 4)}
_INFIX |= {"eq": ("==", 0), "ne": ("!=", 0), "lt": ("<", 0), "le": ("<=", 0)}
_INFIX |= {"add": ("+", 5), "sub": ("-", 5), "mul": ("*", 6), "div": ("/", 6)}
_SUM, _PRODUCT, _ATOM = 5, 6, 7


def to_text(value: Any, tightness: int = 0) -> str:
    """`value`, in parentheses if it binds less tightly than `tightness`."""
    text, own = _text_and_precedence(value)
    return f"({text})" if own < tightness else text


def _text_and_precedence(value: Any) -> tuple[str, int]:
    match value:
        case dims.FloorDiv():
            return f"{to_text(value.numerator, _PRODUCT)} // {to_text(value.divisor, _ATOM)}", _PRODUCT
        case dims.Extreme():
            return _call(value.kind, *value.operands)
        case Dim() if not isinstance(value, dims.Atom):
            return _polynomial(value)
        case nodes.Const():
            return str(bool(value.value) if value.dtype == "bool" else value.value), _ATOM
        case nodes.Index() | nodes.Apply(operation="cast", args=[nodes.Index()], dtype="int32"):
            return _text_and_precedence((value.args[0] if isinstance(value, nodes.Apply) else value).value)  # type: ignore[attr-defined]
        case nodes.NonNegative(value=Dim() as margin):
            below = sum(-factor * dims.product(atoms) for atoms, factor in margin.terms.items() if factor < 0)
            constant = margin.terms.get((), 0)
            if constant == -1:
                return f"{to_text(below - 1)} < {to_text(margin + below)}", 0
            if constant > 0 and isinstance(below, Dim):
                return f"{to_text(below)} < {to_text(margin + below + 1)}", 0
            return f"{to_text(below)} <= {to_text(margin + below)}", 0
        case nodes.Apply(operation=operation) if operation in _INFIX:
            symbol, own = _INFIX[operation]
            return f"{to_text(value.args[0], own or 1)} {symbol} {to_text(value.args[1], own + 1)}", own
        case nodes.Apply():
            return _call(value.dtype if value.operation == "cast" else value.operation, *value.args)
        case nodes.Branch():
            return _call("if_then_else", value.condition, value.then, value.otherwise)
        case nodes.Checked():
            return _text_and_precedence(value.value)
        case _ if hasattr(value, "format_with"):
            return value.format_with(to_text), _ATOM
        case nodes.Expr():
            return f"{type(value).__name__}<{value.dtype}>", _ATOM
    return repr(value), _ATOM


def _call(name: str, *args: Any) -> tuple[str, int]:
    return f"{name}({', '.join(map(to_text, args))})", _ATOM


def _polynomial(size: Dim) -> tuple[str, int]:
    text = ""
    for atoms, factor in size.terms.items():
        parts = [to_text(atom, _ATOM if place else _PRODUCT) for place, atom in enumerate(atoms)]
        text += (" - " if factor < 0 else " + ") + " * ".join(
            parts if abs(factor) == 1 and atoms else [*parts, str(abs(factor))]
        )
    is_product = len(size.terms) == 1 and text.startswith(" + ")
    return text[3:] if text.startswith(" + ") else f"-{text[3:]}", _PRODUCT if is_product else _SUM

"""A model's own names for its weights. The span of a constant holds the name, so it is saved with the module."""

from collections.abc import Collection

from baton.base.dtypes import Array
from baton.base.errors import InputError, suggestion
from baton.ir.expr import Constant, Expr
from baton.ir.span import SourceName, Span
from baton.ir.traversal import post_order

_MARK = "weight "  # Other constants have the span of the layer that they were made for.


def named_weight(array: Array, name: str) -> Constant:
    return Constant(array, Span(SourceName(f"{_MARK}{name}")))


def named_weights(root: Expr) -> dict[str, list[Constant]]:
    """In order of first use. Branches may each have a constant of one name."""
    found: dict[str, list[Constant]] = {}
    for node in post_order(root):
        if isinstance(node, Constant) and (label := str(node.span)).startswith(_MARK):
            found.setdefault(label.removeprefix(_MARK), []).append(node)
    return found


def unknown_name(name: object, known: Collection[str]) -> InputError:
    return InputError(f"the model has no input or weight named {name!r}{suggestion(str(name), known, 0)}")

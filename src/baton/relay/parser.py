"""Reading Relay text."""

from collections.abc import Mapping, Sequence
from typing import Any

from baton.ir import Expr, IRModule
from baton.relay.transform.manager import InferType
from baton.relay.transform.spans import SpanCheck

__all__ = ["SpanCheck", "fromtext", "parse", "parse_expr"]


def parse(
    source: str,
    source_name: str = "from_string",
    init_module: IRModule | None = None,
    init_meta_table: Mapping[str, Sequence[Any]] | None = None,
) -> IRModule:
    """A typed module with the definitions of `init_module`, which is left as it is, and those of `source`.

    `init_meta_table` supplies what `meta[key][index]` refers to, after any entries of the text's own metadata.
    """
    from baton.ir.text.parser import parse_module  # Only a program that reads text pays for the grammar.

    return InferType()(parse_module(source, source_name, init_module, init_meta_table))


def fromtext(source: str, source_name: str = "from_string") -> IRModule:
    return parse(source, source_name)


def parse_expr(source: str) -> Expr:
    """One expression, without inference. `free_var %x: float32;` declares a variable that it does not bind."""
    from baton.ir.text.parser import parse_expression

    return parse_expression(source)

"""Composite functions: groups of operators that a compiler takes as one."""

from collections.abc import Callable
from typing import Any

from baton import ir
from baton.base.errors import BatonError
from baton.ir import Call, Expr, Function, IRModule, Rules, patterns, rewrite, rule
from baton.ir.patterns.graph import with_types
from baton.transforms.offload.partitioning.registry import PatternTable

Entry = tuple[str, patterns.DFPattern, Callable[[Any], Any] | None]


def entries(table: PatternTable | None) -> list[Entry]:
    """The table's entries, each with a name, a pattern and a check."""
    if table is None:
        raise BatonError("the pattern table is None; get_pattern_table gives that for a name that has no table")
    checked: list[Entry] = []
    for entry in table:
        match entry:
            case (str() as name, patterns.DFPattern() as pattern):
                checked.append((name, pattern, None))
            case (str() as name, patterns.DFPattern() as pattern, check) if check is None or callable(check):
                checked.append((name, pattern, check))
            case _:
                raise BatonError(f"a pattern table holds (name, pattern) or (name, pattern, check), not {entry!r}")
    return checked


def merge_composites(body: Expr, table: list[Entry], module: IRModule) -> Expr:
    """`body`, which is typed, with a composite for each match. Earlier entries have the first pick."""
    for name, pattern, check in table:
        before, body = body, patterns.partition(pattern, body, {"Composite": name}, check)
        if body is not before and body.known_type is None:  # The next pattern, or its check, may ask for types.
            body = with_types(body, module)
    return body


def dissolve_composites(root: Expr, wanted: Callable[[Call], bool] = lambda _: True) -> Expr:
    """Put the operators of each `wanted` call of a composite back in its place."""

    @rule(Call)
    def dissolve(call: Call) -> Expr | None:
        """composite(args) -> its body, on those args"""
        if not (isinstance(call.op, Function) and "Composite" in call.op.attrs and wanted(call)):
            return None
        return ir.substitute(call.op.body, dict(zip(call.op.params, call.args, strict=True)))

    return rewrite(root, Rules(dissolve))

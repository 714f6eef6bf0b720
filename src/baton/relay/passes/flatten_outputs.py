"""Closing a region before a tuple is made, so that each field leaves it on its own."""

from baton.ir import Call, Expr, Rules, Tuple, rewrite, rule
from baton.ops.annotation import CompilerEnd


@rule(CompilerEnd)
def end_each_field(end: Call) -> Expr | None:
    """compiler_end((a, b)) -> (compiler_end(a), compiler_end(b))"""
    [value] = end.args
    return Tuple(map(end.attrs, value.fields), value.span) if isinstance(value, Tuple) else None


def flatten_tuple_output(root: Expr) -> Expr:
    return rewrite(root, Rules(end_each_field))

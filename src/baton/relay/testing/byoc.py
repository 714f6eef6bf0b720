"""A small annotator, for trying partitioning out."""

from baton import ir
from baton.ir import Call, Expr, Op, rebuilt
from baton.ops.annotation import CompilerBegin, CompilerEnd

__all__ = ["CcompilerAnnotator"]

_CHAIN = ("multiply", "subtract", "add")  # From the result backwards.


class CcompilerAnnotator:
    """Marks each `multiply` of a `subtract` of an `add` as a region of "ccompiler"."""

    def visit(self, expr: Expr) -> Expr:
        done: dict[Expr, Expr] = {}
        for node in ir.post_order(expr):
            marked = _marked(node, _CHAIN, done)
            done[node] = rebuilt(node, done) if marked is None else CompilerEnd("ccompiler")(marked)
        return done[expr]


def _marked(node: Expr, chain: tuple[str, ...], done: dict[Expr, Expr]) -> Expr | None:
    """`node` with a begin on each input of `chain`, if that ends in it."""
    if not (isinstance(node, Call) and node.op is Op.get(chain[0])):
        return None
    inner = [_marked(arg, chain[1:], done) if chain[1:] else None for arg in node.args]
    if chain[1:] and not any(inner):
        return None
    begin = CompilerBegin("ccompiler")
    return node.with_children([marked or begin(done[arg]) for marked, arg in zip(inner, node.args, strict=True)])

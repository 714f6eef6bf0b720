"""Replacing operators by what the rules that users have registered for them give."""

from baton import ir
from baton.base.errors import BatonError
from baton.compiler.passes.bindings import evaluation_order
from baton.ir import Call, Expr, Op, rebuilt


def answer_of_rule(answer: object, op: Op, attr_name: str) -> Expr | None:
    answer = answer.astuple() if hasattr(answer, "astuple") else answer
    if answer is None or isinstance(answer, Expr):
        return answer
    raise BatonError(
        f"the {attr_name} rule of {op.name} returned {type(answer).__name__}, and must return an expression or None"
    )


def legalize(root: Expr, attr_name: str) -> Expr:
    """A rule gets a call's attributes, its arguments, and their types and the result's. What it builds is final."""
    done: dict[Expr, Expr] = {}
    for node in evaluation_order(root):
        done[node] = rebuilt(node, done)
        if isinstance(node, Call) and isinstance(node.op, Op) and (rule := node.op.get_attr(attr_name)):
            with ir.located(node.span):
                answer = rule(node.attrs, [done[arg] for arg in node.args], [*node.type_args, node.checked_type])
            done[node] = answer_of_rule(answer, node.op, attr_name) or done[node]
    return done[root]

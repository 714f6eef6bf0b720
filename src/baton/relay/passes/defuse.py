"""Undoing fusion: a function that is called where it is written gives way to its operators."""

from baton import ir
from baton.compiler.passes.effects import Effects
from baton.compiler.passes.instantiate import binds_sizes, inlined
from baton.ir import Call, Expr, Function, rebuilt


def defuse(root: Expr) -> Expr:
    """Another compiler's functions stay, and so do those with effects, which are no kernels."""
    effects, nodes = Effects(root), ir.post_order(root)
    done: dict[Expr, Expr] = {node: node for node in nodes if isinstance(node, Function) and "Compiler" in node.attrs}
    for node in ir.post_order(root, done):
        done[node] = new = rebuilt(node, done)
        match node, new:
            case Call(op=Function(body=body, attrs=attrs)), Call(op=Function() as callee):
                stays = "Compiler" in attrs or effects[body] or binds_sizes(callee, [x.known_type for x in node.args])
                if not stays:
                    done[node] = inlined(node, callee, new.args, effects, whole=False)
    return done[root]

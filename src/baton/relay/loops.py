"""Loops, as recursive functions."""

from collections.abc import Callable, Sequence

from baton.ir import Expr, Function, If, Let, Tuple, Var

__all__ = ["while_loop"]


def while_loop(
    cond: Callable[..., Expr], loop_vars: Sequence[Expr], loop_bodies: Callable[..., Sequence[Expr]]
) -> Expr:
    """A function that replaces its arguments by `loop_bodies` of them while `cond` of them holds, and returns them all.

    `loop_vars` supply the names and types of its parameters.
    """
    state = [
        Var(like.name_hint, like.type_annotation) if isinstance(like, Var) else Var(f"arg{i}", like.known_type)
        for i, like in enumerate(loop_vars)
    ]
    loop = Var("while_loop")
    return Let(loop, Function(state, If(cond(*state), loop(*loop_bodies(*state)), Tuple(state))), loop)

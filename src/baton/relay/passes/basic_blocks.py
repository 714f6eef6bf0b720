"""Basic block normal form: a computation that several scopes use is bound by a let in the scope around them all."""

from baton.compiler.passes.a_normal_form import ATOMS, name_values
from baton.compiler.passes.effects import Effects
from baton.ir import Constant, Expr
from baton.ir.scopes import Scopes


def shared_between_blocks(scopes: Scopes) -> set[Expr]:
    return {node for node in scopes.crossing if not isinstance(node, (*ATOMS, Constant))}


def to_basic_block_normal_form(root: Expr, effects: Effects) -> Expr:
    scopes = Scopes(root)
    shared = shared_between_blocks(scopes)
    return name_values(root, scopes, lambda node: node in shared or bool(effects[node])) if shared else root

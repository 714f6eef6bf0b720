"""Copying a function, or putting its body in the place of a call."""

import copy
from collections.abc import Mapping, Sequence

from baton import ir
from baton.base import dims
from baton.compiler.passes.bindings import Binding, chained, fresh
from baton.compiler.passes.effects import Effects
from baton.ir import Call, Expr, Function, Type, Var, is_operator_call
from baton.ir.traversal import binders


def retyped(node: Expr, children: Sequence[Expr], types: Mapping[Type, Type]) -> Expr:
    """`node` over `children`, with the type parameters that it mentions replaced."""
    new = node.with_children(children)
    if types and isinstance(new, Function):
        ret_type = new.ret_type and new.ret_type.substitute(types)
        return Function(new.params, new.body, ret_type, new.type_params, new.attrs, new.span)
    if types and isinstance(new, Call) and not is_operator_call(new):
        return Call(new.op, new.args, new.attrs, [t.substitute(types) for t in new.type_args], new.span)
    return new


def renamed(root: Expr, replacements: Mapping[Expr, Expr], types: Mapping[Type, Type], *, whole: bool) -> Expr:
    """`root` with variables of its own. With `whole` it shares no computation, and so no effect, with the original."""
    nodes, done = ir.post_order(root, replacements), dict(replacements)
    for variable in (variable for node in nodes for variable in binders(node)):
        done[variable] = fresh(variable, lambda type_: type_.substitute(types))
    for node in nodes:
        if node not in done:
            new = retyped(node, [done[child] for child in node.children], types)
            done[node] = copy.copy(new) if whole and new is node and (node.children or isinstance(node, Call)) else new
    return done[root]


def binds_sizes(function: Function, arg_types: Sequence[Type | None]) -> bool:
    """Whether a call gives values to symbolic sizes, which the body would lack anywhere else."""
    pairs = zip(function.params, arg_types, strict=True)
    return any(param.known_type != given and _has_symbols(param.known_type) for param, given in pairs)


def _has_symbols(type_: Type | None) -> bool:
    if isinstance(type_, ir.TensorType):
        return any(size != dims.ANY and dims.symbols(size) for size in type_.shape)
    return type_ is not None and any(map(_has_symbols, type_.children))


def inlined(call: Call, function: Function, args: Sequence[Expr], effects: Effects, *, whole: bool) -> Expr:
    """The body of `function` on `args`, which stand for those of `call`. Arguments with effects are evaluated first."""
    types: dict[Type, Type] = dict(zip(function.type_params, call.type_args, strict=False))
    bindings: list[Binding] = []
    replacements: dict[Expr, Expr] = {}
    for param, original, arg in zip(function.params, call.args, args, strict=True):
        replacements[param] = arg
        if effects[original]:
            replacements[param] = variable = Var(param.name_hint, original.known_type, param.span)
            bindings.append(Binding(variable, arg, call.span))
    return chained(bindings, renamed(function.body, replacements, types, whole=whole))

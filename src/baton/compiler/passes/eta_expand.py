"""Wrapping a constructor or a global that is used as a value in a function that calls it."""

from baton import ir
from baton.compiler.passes.bindings import evaluation_order
from baton.ir import Call, Constructor, Expr, Function, FuncType, GlobalVar, IRModule


def eta_expand(root: Expr, module: IRModule, *, constructors: bool, global_vars: bool) -> Expr:
    done: dict[Expr, Expr] = {}

    def value(node: Expr) -> Expr:
        if (constructors and isinstance(node, Constructor)) or (global_vars and isinstance(node, GlobalVar)):
            return _wrapped(node, module)
        return done.get(node, node)

    for node in evaluation_order(root):
        if isinstance(node, Call) and not isinstance(node.op, ir.Op):
            done[node] = node.with_children([done[node.op], *map(value, node.args)])
        else:
            done[node] = node.with_children(list(map(value, node.children)))
    return done[root]


def _wrapped(callee: Constructor | GlobalVar, module: IRModule) -> Function:
    if isinstance(callee, Constructor):
        data = module[callee.belong_to]
        generic = FuncType(callee.inputs, callee.belong_to(*data.type_vars), data.type_vars)
    else:
        generic = module[callee].checked_type
    type_params = [ir.TypeVar(param.name_hint, param.kind) for param in generic.type_params]
    signature = generic.instantiate(type_params)
    params = [ir.Var(f"x{position}", type_) for position, type_ in enumerate(signature.arg_types)]
    return Function(params, Call(callee, params, None, type_params), signature.ret_type, type_params)

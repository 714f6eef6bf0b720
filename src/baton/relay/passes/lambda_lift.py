"""Making every local function a global one."""

from baton import ir
from baton.compiler.passes.bindings import evaluation_order, fresh, is_ours, is_sealed
from baton.compiler.passes.call_graph import unused_name
from baton.compiler.passes.effects import Effects
from baton.ir import Call, Expr, Function, GlobalVar, IRModule, rebuilt
from baton.ir.traversal import free_type_vars
from baton.relay.passes.basic_blocks import to_basic_block_normal_form


def lift_lambdas(module: IRModule) -> IRModule:
    """A function that captures variables becomes a global, marked `Closure`, that takes them and returns it."""
    effects, result = Effects(module), module.clone()
    for name, function in module.functions.items():
        if is_ours(function):
            # A value that a closure shares with its surroundings needs a name to be captured by.
            result[name] = _lift_all(to_basic_block_normal_form(function, effects), result)
    return result


def _lift_all(root: Expr, module: IRModule) -> Expr:
    assert isinstance(root, Function)
    nodes = evaluation_order(root)
    staying = (root, root.body) if root.attrs.get("Closure") else (root,)
    names = {node.value: node.var for node in nodes if isinstance(node, ir.Let)}
    done: dict[Expr, Expr] = {}
    for node in nodes:
        done[node] = new = rebuilt(node, done)
        if isinstance(new, Function) and node not in staying and not is_sealed(node):
            done[node] = _lift(new, names.get(node), module)
    return done[root]


def _lift(function: Function, own_name: ir.Var | None, module: IRModule) -> Expr:
    name = GlobalVar(unused_name(module, f"lifted_{len(module.functions)}"))
    captured = [variable for variable in ir.free_vars(function) if variable is not own_name]
    type_params, params = free_type_vars(function), list(map(fresh, captured))
    is_closure = bool(captured or type_params)

    def reference(variables: list[ir.Var]) -> Expr:
        return Call(name, variables, None, type_params, function.span) if is_closure else name

    lifted = ir.substitute(function, {**dict(zip(captured, params, strict=True)), own_name: reference(params)})
    if is_closure:
        lifted = Function(params, lifted, function.known_type, type_params, {"Closure": 1}, function.span)
    module[name] = lifted
    return reference(captured)

"""Moving other compilers' functions into and out of a module's table, for compilers that bring their own passes."""

from collections.abc import Collection

from baton import ir
from baton.base.errors import BatonError
from baton.compiler.passes.bindings import evaluation_order, let_values
from baton.compiler.passes.effects import Effects
from baton.compiler.passes.instantiate import inlined, renamed
from baton.ir import Call, Expr, Function, GlobalVar, IRModule, rebuilt
from baton.transforms.offload.partitioning.composites import dissolve_composites
from baton.transforms.offload.partitioning.dataflow import host_functions


def is_for(node: Expr, compiler: str) -> bool:
    """Whether it is a function of that compiler, or with an empty name, of any."""
    return isinstance(node, Function) and "Compiler" in node.attrs and compiler in ("", node.attrs["Compiler"])


def outline_compiler_functions(module: IRModule, compiler: str = "") -> IRModule:
    """Make a global of each local function of `compiler` (or of any), named by its `global_symbol`."""
    result = module.clone()

    def published(function: Function) -> GlobalVar:
        if (symbol := function.attrs.get("global_symbol")) is None:
            raise BatonError(f"a function of {function.attrs['Compiler']!r} has no global_symbol to be named by")
        if free := ir.free_vars(function):
            raise BatonError(f"{symbol} cannot be a global function, because it uses %{free[0].name_hint}")
        if symbol not in result:
            result[symbol] = function
        elif not ir.structural_equal(result[symbol], function):
            raise BatonError(f"two different functions have the global_symbol {symbol!r}")
        return result.get_global_var(symbol)

    for name, function in host_functions(module):
        nodes = evaluation_order(function.body)
        bound = {variable: value for variable, value in let_values(nodes).items() if is_for(value, compiler)}
        done: dict[Expr, Expr] = {}
        for node in nodes:
            if is_for(value := bound.get(node, node), compiler) and isinstance(value, Function):
                done[node] = published(value)
            else:
                done[node] = done[node.body] if isinstance(node, ir.Let) and node.var in bound else rebuilt(node, done)
        result[name] = function.with_body(done[function.body])
    return result


def mark_as_extern(module: IRModule, compiler: str = "") -> IRModule:
    """The global functions of `compiler` (or of any) get `Extern` in place of all their attributes."""

    def marked(f: Function) -> Function:
        return Function(f.params, f.body, f.ret_type, f.type_params, {"Extern": 1}, f.span)

    return module.map_functions(lambda function: marked(function) if is_for(function, compiler) else function)


def inline_compiler_functions(module: IRModule, names: Collection[GlobalVar]) -> IRModule:
    """Give the subgraphs `names` back to the host: their operators take the place of their calls."""
    plain: dict[Expr, Function] = {}
    for name in names:
        if not is_for(function := module[name], ""):
            raise BatonError(f"@{name.name_hint} has no Compiler attribute, so it is not a subgraph")
        plain[name] = Function(function.params, dissolve_composites(function.body), function.ret_type)
    result, effects = module.clone(), Effects(module)
    for name, function in module.functions.items():
        if name in plain:
            del result[name]
            continue
        done: dict[Expr, Expr] = {}
        for node in ir.post_order(function.body):
            if isinstance(node, Call) and node.op in plain:
                done[node] = inlined(node, plain[node.op], [done[arg] for arg in node.args], effects, whole=True)
            else:
                done[node] = renamed(plain[node], {}, {}, whole=True) if node in plain else rebuilt(node, done)
        result[name] = function.with_body(done[function.body])
    return result

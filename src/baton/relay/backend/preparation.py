"""From a module as its author wrote it to one that the compiler takes."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from baton import ir
from baton.base.errors import ArgumentError
from baton.base.precision import Precision, as_keywords, precision_of
from baton.compiler.options import Options
from baton.compiler.passes.call_graph import reached_from, unused_name
from baton.compiler.vm.subgraphs import has_subgraphs
from baton.export import c as embedded
from baton.export.entry import compile
from baton.ir import Expr, Function, GlobalVar, IRModule, TupleType, Type
from baton.relay import transform
from baton.relay.backend.binding import bind_params_by_name
from baton.relay.backend.listing import listing
from baton.relay.expr import TupleWrapper
from baton.runtime import CompiledModel
from baton.te import targets
from baton.transforms.offload.partitioning.partition import partition


def as_module(program: Any) -> IRModule:
    """A module that the caller may change."""
    if isinstance(program, IRModule):
        return program.clone()
    if not isinstance(program, Expr | TupleWrapper):
        hint = "; unpack it, as in `mod, params = ...`" if isinstance(program, tuple) else ""
        raise ArgumentError(f"expected an IRModule or a function, not {type(program).__name__}{hint}")
    return IRModule.from_expr(program.astuple() if isinstance(program, TupleWrapper) else program)


def with_entry(module: IRModule, entry: Expr) -> IRModule:
    """A module whose `main` does what `entry`, a function or a global, does. It holds only what that can reach."""
    function = module[entry] if isinstance(entry, GlobalVar) else entry
    reached: dict[GlobalVar, Any] = reached_from(module, function)
    if "main" in module and (main := module.get_global_var("main")) in reached and reached[main] is not function:
        renamed = {main: GlobalVar(unused_name(module, "main"))}
        reached = {renamed.get(name, name): ir.substitute(f, renamed) for name, f in reached.items()}
        function = ir.substitute(function, renamed)
    result = IRModule(reached, module.type_definitions, module.attrs)
    result["main"] = function
    return result


def prepare(module: IRModule | Function, params: Mapping[str, Any] | None = None) -> IRModule:
    """Bind the parameters, infer types, and apply the legalization rules that the user has registered."""
    module = as_module(module)
    if params:
        module["main"] = bind_params_by_name(module["main"], params)
    passes: list[transform.Pass] = [transform.InferType()]
    if any(op.has_attr("FTVMLegalize") for op in ir.Op.registry.values()):
        passes.append(transform.Legalize())
    return transform.Sequential(passes)(module)


def compile_graph(module: IRModule, target: Any) -> CompiledModel:
    """The model's inputs are the tensors in the parameters of `main`, in order."""
    module = for_compiler(module, target)
    machine = targets.for_bytecode(target) if has_subgraphs(module) else target
    return compile(module, targets.as_string(machine), **as_keywords(current_precision()))


def graph_lister(module: IRModule, target: Any) -> Callable[[str], str]:
    """A function that gives the code of `compile_graph`, as it would be made now, in the language that is named."""
    return partial(_listed, module, target, options_for(target))


def _listed(module: IRModule, target: Any, options: Options, language: str) -> str:
    prepared = for_compiler(module, target)
    if options.target.scalar:
        return embedded.generate(prepared, machine=options.target).whole_source
    return listing(prepared, options, language)


def options_for(target: Any) -> Options:
    return Options(targets.resolve(target), current_precision())


def current_precision() -> Precision:
    config = transform.PassContext.current().config
    return precision_of(bool(config.get("baton.exact")), config.get("baton.precision", "float32"))


def for_compiler(module: IRModule, target: Any) -> IRModule:
    with targets.describe(target):
        module = prepare(module)
    return offloaded(with_entry(module, _flattened(module["main"])), target)


def offloaded(module: IRModule, target: Any) -> IRModule:
    backend = targets.backend_of(target)
    return partition(module, backend) if backend else module


def _flattened(main: Function) -> Function:
    """`main` with a parameter of a distinct name for each tensor that it takes."""
    params: dict[str, ir.Var] = {}

    def argument(name: str, type_: Type) -> Expr:
        if isinstance(type_, TupleType):
            return ir.Tuple(argument(f"{name}.{i}", field) for i, field in enumerate(type_.fields))
        while name in params:
            name += "_"
        return params.setdefault(name, ir.Var(name, type_))

    arguments = [argument(param.name_hint, param.checked_type) for param in main.params]
    if list(params) == [param.name_hint for param in main.params]:
        return main
    return Function(params.values(), main(*arguments), attrs=main.attrs)

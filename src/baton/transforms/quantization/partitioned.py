"""Quantizing the subgraphs of integer back ends: what is rounded at their ends has to move out to the host."""

from baton import ir
from baton.compiler.passes.bindings import is_subgraph
from baton.ir import Call, Expr, Function, GlobalVar, IRModule
from baton.runtime.backends import backend_names
from baton.transforms.offload.calibration.probing import on_host
from baton.transforms.offload.partitioning.composites import dissolve_composites
from baton.transforms.offload.partitioning.handoff import is_quantized
from baton.transforms.offload.partitioning.outlining import add_subgraph
from baton.transforms.offload.partitioning.partition import partition
from baton.transforms.offload.partitioning.support import Candidate


def integer_backend(function: Function) -> Candidate | None:
    """That of a subgraph, if it is present and gets integers."""
    if is_subgraph(function) and (name := str(function.attrs["Compiler"])) in backend_names():
        return candidate if (candidate := Candidate(name)).gets_integers else None
    return None


def with_open_composites(module: IRModule) -> IRModule:
    """Their patterns are matched again once the layers are quantized."""
    return module.map_functions(lambda f: f.with_body(dissolve_composites(f.body)) if integer_backend(f) else f)


def partitioned_again(module: IRModule) -> IRModule:
    """Each subgraph of an integer back end gives way to what partitioning its body makes."""
    backends = {name: found for name, function in module.functions.items() if (found := integer_backend(function))}
    if not backends:
        return module
    result, hosts, has_integers = module.clone(), dict[Expr, Function](), any(is_quantized(module[x]) for x in backends)
    for name in backends:
        del result[name]
    for name, candidate in backends.items():
        parts = IRModule({"main": on_host(module[name])})
        if is_quantized(module[name]) or not has_integers:
            parts = partition(parts, candidate.name)
        inner = {each: function for each, function in parts.functions.items() if is_subgraph(function)}
        renamed = {each: add_subgraph(result, f, candidate.name, candidate.name) for each, f in inner.items()}
        hosts[name] = parts["main"].with_body(ir.substitute(parts["main"].body, renamed))

    @ir.rule(Call)
    def inline(call: Call) -> Expr | None:
        """subgraph(args) -> the host's part of it, on those args"""
        host = hosts.get(call.op) if isinstance(call.op, GlobalVar) else None
        return host and ir.substitute(host.body, dict(zip(host.params, call.args, strict=True)))

    return ir.infer_types(result.map_functions(lambda f: f.with_body(ir.rewrite(f.body, ir.Rules(inline)))))

"""Two ways of getting at the tensors inside a program. In both, Baton compiles the subgraphs of every back end."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from baton import ir
from baton.base import target
from baton.base.dtypes import Array
from baton.base.errors import UnsupportedError
from baton.base.progress import Progress
from baton.compiler.models import build_program
from baton.compiler.options import Options
from baton.compiler.passes.call_graph import remove_unused_functions, unused_name
from baton.compiler.passes.inline import inline_functions
from baton.export.compiling import build_model
from baton.ir import Call, Expr, Function, GlobalVar, IRModule, Var, rebuilt
from baton.ops.histogram import Probe
from baton.runtime import machine
from baton.runtime.model import CompiledModel, unchecked_run
from baton.transforms.offload.calibration.survey import Site

_OFFLOADING = ("Compiler", "Primitive", "Inline", "global_symbol")


def flattened(module: IRModule, sites: Sequence[Site]) -> tuple[Sequence[Var], list[tuple[int, Expr]]] | None:
    """The program as one graph: its inputs, and each value that a site takes with the site's number, earliest first.

    None if the program has control flow, or if the graph would leave out a site whose value nothing needs.
    """
    try:
        main = inline_functions(_marked(module, sites, lambda number, data, x: Probe(number)(data, x)))["main"]
    except UnsupportedError:
        return None
    done: dict[Expr, Expr] = {}
    numbers: defaultdict[Expr, list[int]] = defaultdict(list)
    for node in ir.post_order(main):
        children = [done[child] for child in node.children]
        if isinstance(node, Call) and isinstance(node.attrs, Probe):
            done[node] = children[0]
            numbers[children[1]].append(node.attrs.number)
        elif isinstance(node, ir.TupleGetItem) and isinstance(children[0], ir.Tuple):
            done[node] = children[0].fields[node.index]
        else:
            done[node] = node.with_children(children)
    values = [(number, value) for value in done.values() for number in numbers.pop(value, ())]
    return (main.params, values) if len(dict(values)) == len(sites) else None


def native(main: Function, threads: int, progress: Progress) -> machine.Caller:
    """A graph, such as one made from what `flattened` gives, as a function from a list of arrays to a list."""
    built = build_model(IRModule({"main": main}), Options(target.host(), progress=progress))
    return unchecked_run(CompiledModel(built, threads))


def tapped(
    module: IRModule, sites: Sequence[Site], receive: Callable[[int, Array], None], threads: int
) -> Callable[[Sequence[Any]], Any]:
    """`main` for the virtual machine. It calls `receive` with a site's number and value, each time it gets there."""
    tap, anything = GlobalVar(unused_name(module, "tap")), ir.TypeVar("a")

    def mark(number: int, data: Expr, watched: Expr) -> Expr:
        return ir.Let(Var("tapped"), tap(ir.const(number), watched), data)

    hosted = module.clone()
    hosted[tap] = Function([ir.var("site", "int32"), Var("value", anything)], ir.Tuple([]), None, [anything])
    hosted = _marked(hosted, sites, mark)
    entries = {name: hosted[name] for name in ("main", tap.name_hint) if name in hosted}
    program = build_program(hosted, entries, Options(target.host()))
    linked = machine.link(program, machine.open_regions(program, threads))
    if tap.name_hint in linked:
        machine.intercept(linked[tap.name_hint], lambda number, value: receive(int(number), value))
    return lambda arguments: machine.call(linked["main"], arguments)


def on_host(function: Function) -> Function:
    return reduce(Function.without_attr, _OFFLOADING, function)


def _marked(module: IRModule, sites: Sequence[Site], mark: Callable[[int, Expr, Expr], Expr]) -> IRModule:
    """`mark(number, data, watched)` gives `data`, and makes use of `watched` first."""
    places: defaultdict[tuple[GlobalVar, Expr], list[int]] = defaultdict(list)
    for number, site in enumerate(sites):
        places[site.function, site.node].append(number)

    def marked(data: Expr, numbers: Sequence[int], value: Expr) -> Expr:
        for number in reversed(numbers):
            data = mark(number, data, reduce(ir.TupleGetItem, sites[number].path, value))
        return data

    result = module.clone()
    for name, function in module.functions.items():
        done: dict[Expr, Expr] = {}
        for node in ir.post_order(function):
            new = rebuilt(node, done)
            if isinstance(new, Function):
                for param in reversed(new.params):
                    new = new.with_body(marked(new.body, places.get((name, param), ()), param))
                new = on_host(new)
            done[node] = new if isinstance(node, Var) else marked(new, places.get((name, node), ()), new)
        result[name] = done[function]
    return ir.infer_types(remove_unused_functions(result))

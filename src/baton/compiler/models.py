"""Compiling any module: to one native call if it is a graph of operators, and otherwise for the virtual machine."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from typing import Any

import numpy as np

from baton import ir
from baton.base import dims
from baton.base import target as targets
from baton.base.dtypes import Array
from baton.base.errors import OpenSizeError, UnsupportedError
from baton.base.garbage import collecting_rarely
from baton.base.progress import Progress
from baton.compiler import driver, shapes
from baton.compiler.driver import Sources
from baton.compiler.native.assembler import Assembler
from baton.compiler.options import Options
from baton.compiler.passes.resolve_shapes import depends_on_data
from baton.compiler.vm import subgraphs
from baton.compiler.vm.assembly import assemble
from baton.compiler.vm.decisions import deciding_regions
from baton.compiler.vm.grouping import tidy
from baton.compiler.vm.regions import Regions
from baton.compiler.vm.staging import stage
from baton.compiler.vm.statements import Body, Graph
from baton.ir import Function, IRModule
from baton.ir.signature import input_specs, output_specs
from baton.ir.state import state_of
from baton.runtime.artifact import Artifact, TensorSpec
from baton.runtime.bytecode import Program
from baton.runtime.offloaded import Offloaded
from baton.runtime.storage import Compiled

Specs = tuple[TensorSpec, ...]


@collecting_rarely()
def build(module: IRModule, options: Options, input_shapes: Mapping[str, Sequence[int]], calibration: Any) -> Compiled:
    with closing(Assembler()) as assembler:
        planned, sources = plan_model(module, replace(options, assembler=assembler), input_shapes)
        if isinstance(planned, Artifact):
            return driver.finish(planned, sources[0], options.progress, assembler)
        return _finish(planned, sources, options.progress, assembler, calibration)


def plan_model(
    module: IRModule, options: Options, input_shapes: Mapping[str, Sequence[int]]
) -> tuple[Compiled, list[Sources]]:
    """All of a model but its machine code, and what that is made from for each region."""
    options.progress("Optimizing", 0, 1)
    module = ir.infer_types(module)
    main = module["main"]
    inputs, outputs = _signature(main, input_shapes)
    if graph := plain_graph(module, input_shapes):
        try:
            artifact, code = driver.plan_graph(graph, options, state_of(module))
            return artifact, [code]
        except OpenSizeError:  # An operator may need a fixed size, which only the machine can wait for.
            if not any(shapes.is_open(param.checked_type, dims.Dim) for param in graph.params):
                raise
    params, _ = shapes.specialized_params(main, input_shapes)
    call = main(*params)
    call.remember_type(main.checked_type.ret_type)
    program, sources = _plan_program(module, {"main": Function(params, call)}, options)
    return replace(program, is_model=True, inputs=inputs, outputs=outputs), sources


def plain_graph(module: IRModule, input_shapes: Mapping[str, Sequence[int]]) -> Function | None:
    """The typed module's `main` as nothing but operators whose sizes follow from the inputs', if it is that."""
    try:
        graph = None if subgraphs.has_subgraphs(module) else driver.as_graph(module, input_shapes)
    except UnsupportedError:
        return None
    nodes = ir.post_order(graph) if graph else ()
    return None if any(depends_on_data(node) or shapes.is_open(node.checked_type) for node in nodes) else graph


def layers_decide(module: IRModule) -> bool:
    """Whether a size or a condition in the typed module depends on a layer's result."""
    return bool(deciding_regions(tidy(list(stage(module, {"main": module["main"]}).values()))))


def _signature(main: Function, input_shapes: Mapping[str, Sequence[int]]) -> tuple[Specs, Specs]:
    params, sizes = shapes.specialized_params(main, input_shapes)
    outputs = (replace(s, shape=tuple(dims.substitute(size, sizes) for size in s.shape)) for s in output_specs(main))
    return input_specs(Function(params, main.body)), tuple(outputs)


def build_program(module: IRModule, entries: Mapping[str, Function], options: Options) -> Program:
    """`module` has its types. The `entries`, which are among its functions, may take and give any values."""
    with closing(Assembler()) as assembler:
        planned = _plan_program(module, entries, replace(options, assembler=assembler))
        program = _finish(*planned, options.progress, assembler)
    with suppress(KeyError, UnsupportedError):
        inputs, outputs = _signature(entries["main"], {})
        return replace(program, is_model=True, inputs=inputs, outputs=outputs)
    return program


def _plan_program(module: IRModule, entries: Mapping[str, Function], options: Options) -> tuple[Program, list[Sources]]:
    try:
        return _plan_bodies(stage(module, entries), options)
    except OpenSizeError:  # A region that waits for its shapes is a plain graph.
        return _plan_bodies(stage(module, entries, structured=False), options)


def _plan_bodies(named: Mapping[str, Body], options: Options) -> tuple[Program, list[Sources]]:
    bodies = {body: number for number, body in enumerate(tidy(list(named.values())))}
    deciding = deciding_regions(bodies) if options.precision == "fast" else set()
    regions, constants = Regions(options, deciding), dict[int, tuple[int, Array]]()

    def number(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return constants.setdefault(id(value), (len(constants), value))[0]
        if isinstance(value, Graph | Offloaded):
            return regions.number(value)
        return bodies[value] if isinstance(value, Body) else value

    routines = tuple(assemble(body, number) for body in bodies)
    needs_all = any(isinstance(region, Artifact) and region.target == options.target for region in regions.planned)
    program = Program(
        target=options.target if needs_all else targets.without_dot_products(options.target),
        precision=options.precision,
        routines=routines,
        entries={name: bodies[body] for name, body in named.items()},
        constants=tuple(np.array(array, order="C") for _, array in constants.values()),
        regions=tuple(regions.planned),
    )
    return program, regions.sources


def _finish(
    program: Program, sources: Sequence[Sources], progress: Progress, assembler: Assembler, calibration: Any = None
) -> Program:
    """The code of all regions is made at once, so that it is shared out among the cores."""
    program = subgraphs.compile_subgraphs(program, calibration)
    merged = {key: source for each in sources for key, source in each.items()}
    code = dict(zip(merged, assembler.finish(merged, progress), strict=True))
    regions = (
        replace(region, objects=tuple(code[key] for key in keys)) if isinstance(region, Artifact) else region
        for region, keys in zip(program.regions, sources, strict=True)
    )
    return replace(program, regions=tuple(regions))

"""Compiling any module: to one native call if it is a graph of operators, and otherwise for the virtual machine."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

import numpy as np

from baton import dims, formats, ir
from baton import target as targets
from baton.compiler import cache, driver, shapes, subgraphs
from baton.compiler.assembly import assemble
from baton.compiler.driver import Progress, Sources, quiet
from baton.compiler.grouping import tidy
from baton.compiler.regions import Regions
from baton.compiler.staging import stage
from baton.compiler.statements import Body, Graph
from baton.compiler.tuned import Tuning, applying
from baton.dtypes import Array
from baton.errors import BatonError, OpenSizeError, UnsupportedError
from baton.files import PathLike
from baton.formats.loading import checked_shapes, fixed_shapes, load_origin, refuse_signature, with_params
from baton.formats.parameters import Params
from baton.formats.pinning import or_pinned
from baton.ir import Function, IRModule
from baton.ir.signature import defaulted_inputs, input_specs, output_specs
from baton.passes.settle_shapes import depends_on_data
from baton.runtime import CompiledModel
from baton.runtime.artifact import Artifact, TensorSpec
from baton.runtime.bytecode import Program
from baton.runtime.model import thread_count
from baton.runtime.offloaded import Offloaded
from baton.runtime.origin import Origin
from baton.runtime.storage import Compiled
from baton.target import Target

if TYPE_CHECKING:
    from onnx import ModelProto

Specs = tuple[TensorSpec, ...]

_C_BUILDER = "baton.embedded.hosted:build"  # It stands on this package, and is imported for the target "c" alone.


def compile(
    module: IRModule | PathLike | ModelProto,
    target: str = "llvm",
    threads: int | None = None,
    *,
    shapes: Mapping[str, Sequence[int]] | None = None,
    params: Params | None = None,
    signature: str | None = None,
    exact: bool = False,
    calibration: Any = None,
    tuning: Tuning | None = None,
) -> CompiledModel:
    """Compile a module, a model file or an ONNX model to native code.

    `target` is "llvm" for this machine, with `-mcpu=`, `-mattr=` or `-mtriple=` for another. `threads` defaults to all
    the cores that the process may use. `shapes` fixes the shapes of inputs; sizes that stay symbolic are settled on
    each run. `exact` rounds as the plain sum does, by ruling out Winograd convolution and Winograd's inner product.
    `params` holds the weights that the model takes as inputs, as a dict or as the path of a file.
    `signature` names the function of a TFLite model to take in place of "serving_default".
    `calibration` is what `baton.calibrate` gave for a partitioned module; each back end gets its subgraphs' part.
    The `target` "c" builds what `baton.export_c` writes with the system's C compiler, to try it on this machine.
    `tuning` is what `baton.tune` gave, or the path of its records.
    """
    machine, threads = targets.parse(target), thread_count(threads)
    if not isinstance(module, IRModule):
        usual = partial(formats.load, module, shapes, params=params, signature=signature)
        module, shapes, params, signature = or_pinned(usual, module, shapes, params), None, None, None
    module, fixed = opened(module, shapes, params, calibration, signature)
    with applying(tuning):
        built = build_model(module, machine, fixed, exact, calibration=calibration)
    return CompiledModel(built, 1 if machine.scalar else threads)


def opened(
    module: IRModule | PathLike | ModelProto,
    shapes: Mapping[str, Sequence[int]] | None,
    params: Params | None,
    calibration: Any,
    signature: str | None = None,
) -> tuple[IRModule, Mapping[str, Sequence[int]]]:
    """What a user gives to be compiled as a module that holds its weights, and the shapes that are yet to be fixed."""
    if calibration is not None and not hasattr(calibration, "subgraphs"):
        raise BatonError(f"calibration must be a baton.Calibration, not {type(calibration).__name__}")
    if isinstance(module, IRModule):
        refuse_signature(signature)
    else:
        module, shapes, params = formats.load(module, shapes, params=params, signature=signature), None, None
    return with_params(module, params), checked_shapes(shapes)


def build_model(
    module: IRModule,
    target: Target,
    input_shapes: Mapping[str, Sequence[int]],
    exact: bool = False,
    progress: Progress = quiet,
    calibration: Any = None,
) -> Compiled:
    """`main` takes tensors, and gives a tensor or a tuple of them."""
    if module.origin and input_shapes:
        shapes.specialized_params(module["main"], input_shapes)  # These have to suit what the module declares.
        module, input_shapes = load_origin(module.origin, {**fixed_shapes(module), **input_shapes}), {}
    defaults = defaulted_inputs(module["main"])
    if target.scalar:
        hosted: Artifact = resolve_name(_C_BUILDER)(module, input_shapes, progress, calibration)
        return replace(hosted, defaults=defaults)
    planned, sources = plan_model(module, target, input_shapes, exact, progress)
    planned = replace(planned, origin=module.origin and replace(module.origin, exact=exact), defaults=defaults)
    if isinstance(planned, Artifact):
        return driver.finish(planned, sources[0], progress)
    return _finish(planned, sources, progress, calibration)


def build_origin(origin: Origin, target: Target, input_shapes: Mapping[str, Sequence[int]]) -> Compiled:
    """What a model calls for shapes that its usual program does not serve."""
    return build_model(load_origin(origin, input_shapes), target, {}, origin.exact)


def plan_model(
    module: IRModule,
    target: Target,
    input_shapes: Mapping[str, Sequence[int]],
    exact: bool = False,
    progress: Progress = quiet,
) -> tuple[Compiled, list[Sources]]:
    """All of a model but its machine code, and what that is made from for each region."""
    progress("Optimizing", 0, 1)
    module = ir.infer_types(module)
    main = module["main"]
    inputs, outputs = _signature(main, input_shapes)
    if graph := plain_graph(module, input_shapes):
        try:
            artifact, code = driver.plan_graph(graph, target, exact, progress)
            return artifact, [code]
        except OpenSizeError:  # An operator may need a fixed size, which only the machine can wait for.
            if not any(shapes.is_open(param.checked_type, dims.Dim) for param in graph.params):
                raise
    params, _ = shapes.specialized_params(main, input_shapes)
    call = main(*params)
    call.remember_type(main.checked_type.ret_type)
    program, sources = _plan_program(module, {"main": Function(params, call)}, target, exact, progress)
    return replace(program, is_model=True, inputs=inputs, outputs=outputs), sources


def plain_graph(module: IRModule, input_shapes: Mapping[str, Sequence[int]]) -> Function | None:
    """The typed module's `main` as nothing but operators whose sizes follow from the inputs', if it is that."""
    try:
        graph = None if subgraphs.has_subgraphs(module) else driver.as_graph(module, input_shapes)
    except UnsupportedError:
        return None
    nodes = ir.post_order(graph) if graph else ()
    return None if any(depends_on_data(node) or shapes.is_open(node.checked_type) for node in nodes) else graph


def _signature(main: Function, input_shapes: Mapping[str, Sequence[int]]) -> tuple[Specs, Specs]:
    params, sizes = shapes.specialized_params(main, input_shapes)
    outputs = (replace(s, shape=tuple(dims.substitute(size, sizes) for size in s.shape)) for s in output_specs(main))
    return input_specs(Function(params, main.body)), tuple(outputs)


def build_program(module: IRModule, entries: Mapping[str, Function], target: Target, exact: bool = False) -> Program:
    """`module` has its types. The `entries`, which are among its functions, may take and give any values."""
    program = _finish(*_plan_program(module, entries, target, exact, quiet), quiet)
    with suppress(KeyError, UnsupportedError):
        inputs, outputs = _signature(entries["main"], {})
        return replace(program, is_model=True, inputs=inputs, outputs=outputs)
    return program


def _plan_program(
    module: IRModule, entries: Mapping[str, Function], target: Target, exact: bool, progress: Progress
) -> tuple[Program, list[Sources]]:
    try:
        return _plan_bodies(stage(module, entries), target, exact, progress)
    except OpenSizeError:  # A region that waits for its shapes is a plain graph.
        return _plan_bodies(stage(module, entries, structured=False), target, exact, progress)


def _plan_bodies(
    named: Mapping[str, Body], target: Target, exact: bool, progress: Progress
) -> tuple[Program, list[Sources]]:
    bodies = {body: number for number, body in enumerate(tidy(list(named.values())))}
    regions, constants = Regions(target, exact, progress), dict[int, tuple[int, Array]]()

    def number(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return constants.setdefault(id(value), (len(constants), value))[0]
        if isinstance(value, Graph | Offloaded):
            return regions.number(value)
        return bodies[value] if isinstance(value, Body) else value

    routines = tuple(assemble(body, number) for body in bodies)
    needs_all = any(isinstance(region, Artifact) and region.target == target for region in regions.planned)
    program = Program(
        target=target if needs_all else targets.without_dot_products(target),
        exact=exact,
        routines=routines,
        entries={name: bodies[body] for name, body in named.items()},
        constants=tuple(np.array(array, order="C") for _, array in constants.values()),
        regions=tuple(regions.planned),
    )
    return program, regions.sources


def _finish(program: Program, sources: Sequence[Sources], progress: Progress, calibration: Any = None) -> Program:
    """The code of all regions is made at once, so that it is shared out among the cores."""
    program = subgraphs.compile_subgraphs(program, calibration)
    merged = {key: source for each in sources for key, source in each.items()}
    objects = cache.objects(merged, lambda done: progress("Compiling", done, len(merged)))
    code = dict(zip(merged, objects, strict=True))
    regions = (
        replace(region, objects=tuple(code[key] for key in keys)) if isinstance(region, Artifact) else region
        for region, keys in zip(program.regions, sources, strict=True)
    )
    return replace(program, regions=tuple(regions))

"""Compiling a model from start to finish."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from typing import TYPE_CHECKING

from baton import dims, formats, ir
from baton import target as targets
from baton.codegen.llvm.assemble import UNOPTIMIZED
from baton.codegen.llvm.emit import emit
from baton.compiler import cache, program, shapes
from baton.compiler.kernel import Kernel, Kernels
from baton.compiler.pipeline import optimize
from baton.files import PathLike
from baton.formats.loading import checked_shapes
from baton.ir import Call, Function, IRModule
from baton.ir.signature import input_specs, output_specs
from baton.passes.fuse import is_anchor
from baton.passes.inline import inline_functions
from baton.runtime import CompiledModel, abi
from baton.runtime.artifact import Artifact, Step
from baton.runtime.model import thread_count
from baton.target import Target

if TYPE_CHECKING:
    from onnx import ModelProto

Progress = Callable[[str, int, int], None]  # The stage, and how much of how much of it is done.


def compile(
    module: IRModule | PathLike | ModelProto,
    target: str = "llvm",
    threads: int | None = None,
    *,
    shapes: Mapping[str, Sequence[int]] | None = None,
    exact: bool = False,
) -> CompiledModel:
    """Compile a module, a model file or an ONNX model to native code.

    `target` is "llvm" for this machine, with `-mcpu=`, `-mattr=` or `-mtriple=` for another. `threads` defaults to all
    the cores that the process may use. `shapes` fixes the shapes of inputs; sizes that stay symbolic are settled on
    each run. `exact` rules out Winograd convolution, which can spread a NaN or an infinity to neighbouring pixels.
    """
    machine, threads = targets.parse(target), thread_count(threads)
    if not isinstance(module, IRModule):
        module, shapes = formats.load(module, shapes), None
    return CompiledModel(build(module, machine, checked_shapes(shapes), exact), threads)


def build(
    module: IRModule,
    target: Target,
    input_shapes: Mapping[str, Sequence[int]],
    exact: bool = False,
    progress: Progress = lambda *_: None,
) -> Artifact:
    artifact, sources = plan(module, target, input_shapes, exact, progress)
    objects = cache.objects(sources, lambda done: progress("Compiling", done, len(sources)))
    return replace(artifact, objects=tuple(objects))


def plan(
    module: IRModule,
    target: Target,
    input_shapes: Mapping[str, Sequence[int]],
    exact: bool = False,
    progress: Progress = lambda *_: None,
) -> tuple[Artifact, dict[str, bytes | str]]:
    """All of a compiled model but its machine code, and what `cache.objects` makes that from."""
    progress("Optimizing", 0, 1)
    main = shapes.specialize(inline_functions(ir.infer_types(module))["main"], input_shapes)
    symbols, requirements = shapes.input_symbols(main), shapes.requirements(main)
    schedule = program.Schedule(optimize(main, target, exact))

    maker = Kernels(target)
    kernels: dict[Call, Kernel] = {}
    for call in schedule.calls:
        progress("Lowering", len(kernels), len(schedule.calls))
        assert isinstance(call.op, Function)
        kernels[call] = maker[call.op]

    whole = program.assemble(schedule, symbols, kernels)
    entry = UNOPTIMIZED + emit(whole.function, target).named(abi.ENTRY)
    sources = {kernel.key: kernel.code for kernel in maker.distinct.values()} | {cache.key(entry): entry}
    artifact = Artifact(
        target=target,
        inputs=input_specs(main),
        outputs=output_specs(main),
        symbols=symbols,
        requirements=requirements,
        steps=tuple(_describe(call, kernel.faults) for call, kernel in kernels.items()),
        arena_bytes=whole.arena_bytes,
        thread_bytes=reduce(dims.maximum, [0, *(kernel.thread_bytes for kernel in kernels.values())]),
        objects=(),
        weights=whole.weights,
    )
    return artifact, sources


def _describe(call: Call, faults: tuple[str, ...]) -> Step:
    calls = [node for node in ir.post_order(call.op) if isinstance(node, Call)]
    flops = [node.attrs.flops(node.checked_type, *(arg.checked_type for arg in node.args)) for node in calls]
    # The layer that does most of the work comes first.
    ranked = sorted(zip(calls, flops, strict=True), key=lambda pair: not is_anchor(pair[0]))
    layers = dict.fromkeys(str(node.span) for node, _ in ranked if node.span)
    return Step(tuple(layers), tuple(dict.fromkeys(node.attrs.op.name for node, _ in ranked)), sum(flops), faults)

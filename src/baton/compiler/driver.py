"""Compiling a graph of operators from start to finish."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import reduce
from itertools import dropwhile

from baton import ir
from baton.base import dims
from baton.base.progress import Progress
from baton.base.target import without_dot_products
from baton.compiler import shapes
from baton.compiler.codegen.llvm.assemble import UNOPTIMIZED
from baton.compiler.codegen.llvm.emit import emit
from baton.compiler.kernels.product import Product
from baton.compiler.native import cache, program
from baton.compiler.native.assembler import Assembler
from baton.compiler.native.kernel import Kernel, Kernels
from baton.compiler.native.plan import ExecutionPlan
from baton.compiler.options import Options
from baton.compiler.passes.caches import grow_in_place
from baton.compiler.passes.fuse import is_anchor
from baton.compiler.passes.inline import inline_functions
from baton.compiler.passes.resolve_shapes import resolve_shapes
from baton.compiler.passes.unwinding import without_references
from baton.compiler.pipeline import optimize
from baton.ir import Call, Function, IRModule
from baton.ir.signature import input_specs, output_specs
from baton.ir.state import State
from baton.ops.base import flops_of
from baton.ops.caches import Overwrite
from baton.runtime import abi
from baton.runtime.artifact import Artifact, Step

Sources = dict[str, bytes | str]  # What an `Assembler` makes machine code from.


def build(module: IRModule, options: Options) -> Artifact:
    with closing(Assembler()) as assembler:
        planned = plan_graph(as_graph(ir.infer_types(module), {}), replace(options, assembler=assembler))
        return finish(*planned, options.progress, assembler)


def as_graph(module: IRModule, input_shapes: Mapping[str, Sequence[int]]) -> Function:
    """The typed module's `main` as nothing but operators. Raises UnsupportedError if it has control flow."""
    main = shapes.specialize(inline_functions(without_references(module))["main"], input_shapes)
    return Function(main.params, resolve_shapes(main.body), attrs=main.attrs)


def finish(artifact: Artifact, sources: Sources, progress: Progress, assembler: Assembler | None = None) -> Artifact:
    return replace(artifact, objects=tuple((assembler or Assembler()).finish(sources, progress)))


def plan_graph(main: Function, options: Options, state: Sequence[State] = ()) -> tuple[Artifact, Sources]:
    """All of a compiled graph but its machine code. What of the `state` is a cache grows in place."""
    shapes.check_sizes(main)
    symbols, requirements = shapes.input_symbols(main), shapes.requirements(main)
    growing, caches = grow_in_place(main, state)
    artifact, sources = plan_kernels(optimize(growing, options), symbols, options)
    later = dropwhile(lambda step: Overwrite.op.name not in step.operators, artifact.steps)
    if not any(step.faults for step in later):
        caches = tuple(replace(cache, risks_loss=False) for cache in caches)
    inputs, outputs = input_specs(main), output_specs(main)
    return replace(artifact, inputs=inputs, outputs=outputs, requirements=requirements, caches=caches), sources


def plan_kernels(main: Function, symbols: tuple[dims.Symbol, ...], options: Options) -> tuple[Artifact, Sources]:
    """As `plan_graph`, for a graph that has been through the passes. Its requirements are the caller's to add."""
    maker = Kernels(target := options.target, options.assembler)
    plan = ExecutionPlan(main, lambda group: bool(maker[group].faults))
    kernels: dict[Call, Kernel] = {}
    for call in plan.calls:
        options.progress("Lowering", len(kernels), len(plan.calls))
        assert isinstance(call.op, Function)
        kernels[call] = maker[call.op]

    whole = program.entry_function(plan, symbols, kernels)
    entry = UNOPTIMIZED + emit(whole.function, target).named(abi.ENTRY)
    sources = {kernel.key: kernel.code for kernel in maker.distinct.values()} | {cache.key(entry): entry}
    operators = (node.attrs for node in ir.post_order(main) if isinstance(node, Call))
    has_dots = any(isinstance(attrs, Product) and attrs.parts[2].uses_dot_products for attrs in operators)
    artifact = Artifact(
        target=target if has_dots else without_dot_products(target),
        inputs=input_specs(main),
        outputs=output_specs(main),
        symbols=symbols,
        requirements=(),
        steps=tuple(describe(call, kernel.faults) for call, kernel in kernels.items()),
        arena_bytes=whole.arena_bytes,
        thread_bytes=reduce(dims.maximum, [0, *(kernel.thread_bytes for kernel in kernels.values())]),
        objects=(),
        weights=whole.weights,
        branches=plan.branches,
    )
    return artifact, sources


def describe(call: Call, faults: tuple[str, ...]) -> Step:
    calls = [node for node in ir.post_order(call.op) if isinstance(node, Call)]
    flops = list(map(flops_of, calls))
    # The layer that does most of the work comes first.
    ranked = sorted(zip(calls, flops, strict=True), key=lambda pair: not is_anchor(pair[0]))
    layers = dict.fromkeys(str(node.span) for node, _ in ranked if node.span)
    return Step(tuple(layers), tuple(dict.fromkeys(node.attrs.label for node, _ in ranked)), sum(flops), faults)

"""Choosing the stages of a pipeline: after the operators that the user names, or so that they cost the same."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import TYPE_CHECKING, Any

from baton import ir
from baton.base import dims
from baton.base import target as targets
from baton.base.errors import BatonError, UnsupportedError
from baton.base.files import PathLike
from baton.base.precision import precision_of
from baton.compiler import driver, shapes
from baton.compiler.models import layers_decide
from baton.compiler.options import Options
from baton.compiler.passes.resolve_shapes import depends_on_data
from baton.compiler.vm import subgraphs
from baton.export.entry import compile
from baton.frontends.loading import as_module
from baton.frontends.parameters import Params
from baton.ir import Call, Expr, Function, IRModule, is_operator_call
from baton.ir.signature import input_specs, refuse_coding
from baton.ir.state import refuse_state
from baton.runtime.model import CompiledModel, thread_count
from baton.runtime.pipeline import Pipeline, Stage
from baton.transforms.offload.pipelines.balancing import Fused, Sample, share_out
from baton.transforms.offload.pipelines.cutting import Flow, Piece, cut

if TYPE_CHECKING:
    from onnx import ModelProto

_TAG = ir.SourceName("step")


def pipeline(
    module: IRModule | PathLike | ModelProto,
    stages: int = 2,
    threads: int = 1,
    *,
    sample: Sample | None = None,
    target: str = "llvm",
    shapes: Mapping[str, Sequence[int]] | None = None,
    params: Params | None = None,
    signature: str | None = None,
    exact: bool = False,
    precision: str = "float32",
    calibration: Any = None,
) -> Pipeline:
    """Compile a model into `stages` parts of equal cost, each to run on `threads` threads.

    The cost is the time that each kernel takes on `sample`, a dict of typical inputs; without one, on made-up inputs.
    With control flow or back ends, it is estimated from arithmetic and bytes. A model with fewer kernels than `stages`
    gets fewer stages. The other arguments are those of `baton.compile`.
    """
    machine, stages, threads = targets.parse(target), _stage_count(stages), thread_count(threads)
    asked = precision_of(exact, precision)
    module = ir.infer_types(as_module(module, shapes, params, signature))
    refuse_state(module, "make a pipeline of")
    refuse_coding(module["main"], "make a pipeline of")
    fused = _fused(module, Options(machine, asked))
    flow = fused.flow if fused else Flow(module)
    stage_of = share_out(flow, stages, fused.measure(sample, threads) if fused else None)
    pieces = cut(flow, stage_of, max(stage_of.values(), default=0) + 1)
    first = pieces[0].module  # It takes all the inputs, and so checks their shapes against each other.
    first["main"] = Function(flow.main.params, first["main"].body, attrs=first["main"].attrs)
    if fused:
        artifacts = [fused.compile(piece.module["main"]) for piece in pieces]
        artifacts[0] = replace(artifacts[0], requirements=fused.requirements)
        models = [CompiledModel(artifact, threads) for artifact in artifacts]
    else:
        # A stage cannot see which of its results a later one decides by.
        earlier = "float32" if asked == "fast" and layers_decide(module) else precision
        models = [
            compile(piece.module, target, threads, exact=exact, precision=each, calibration=calibration)
            for piece, each in zip(pieces, [*[earlier] * (len(pieces) - 1), precision], strict=True)
        ]
    wired = [
        Stage(
            model,
            reads={name: piece.feeds.get(name, name) for name in model.input_names},
            writes=[(number, position) for position in range(len(model.output_names))],
        )
        for number, (piece, model) in enumerate(zip(pieces, models, strict=True))
    ]
    return Pipeline(input_specs(flow.main), wired)


def split_after(module: IRModule, cuts: Sequence[Mapping[str, Any]]) -> list[Piece]:
    """Each cut is `{"op_name", "op_index"}`, and falls after that call of the operator, counting from 0."""
    flow = Flow(ir.infer_types(module))
    calls: dict[str, list[Expr]] = {}
    for step in flow.steps:
        if isinstance(step, Call) and isinstance(step.op, ir.Op):
            calls.setdefault(step.op.name, []).append(step)
    ends = [_named(calls, each) for each in cuts]
    numbers, stage = {}, 0
    for step in flow.steps:
        numbers[step] = stage
        stage += stage < len(ends) and step is ends[stage]
    if stage < len(ends):
        raise BatonError(f"the cut {dict(cuts[stage])} does not come after {dict(cuts[stage - 1])}; list them in order")
    stage_of = {step: numbers[step] for step in flow.placed(also=set(ends))}
    if idle := set(range(len(ends))).difference(stage_of.values()):
        raise BatonError(f"the result needs nothing from the stage that ends at {dict(cuts[min(idle)])}")
    return cut(flow, stage_of, len(ends) + 1)


def _named(calls: Mapping[str, list[Expr]], place: Mapping[str, Any]) -> Expr:
    name, index = (place.get("op_name"), place.get("op_index")) if isinstance(place, Mapping) else (None, None)
    if not isinstance(name, str) or not isinstance(index, Integral):
        raise BatonError(f'a cut is a dict such as {{"op_name": "nn.conv2d", "op_index": 0}}, not {place!r}')
    if name not in calls:
        raise BatonError(
            f"the cut {dict(place)} matches nothing: outside branches and functions, "
            f"the program calls {', '.join(sorted(calls)) or 'no operator'}"
        )
    if not 0 <= int(index) < len(calls[name]):
        raise BatonError(
            f"the cut {dict(place)} matches nothing: the calls of {name} are numbered 0 to {len(calls[name]) - 1}"
        )
    return calls[name][int(index)]


def split_evenly(module: IRModule, stages: int) -> list[Piece]:
    """Stages in the program's own operators, cut between the kernels that this machine would run."""
    flow, stages = Flow(ir.infer_types(module)), _stage_count(stages)
    stage_of = _as_kernels_go(flow, stages)
    if len(set(stage_of.values())) < stages:
        stage_of = share_out(flow, stages)
    if (most := max(stage_of.values(), default=0) + 1) < stages:
        raise BatonError(f"the program cannot be cut into {stages} stages; it has enough operators for {most}")
    return cut(flow, stage_of, stages)


def _as_kernels_go(flow: Flow, stages: int) -> dict[Expr, int]:
    """Each operator goes where its kernel would. Spans survive the passes, so they can tell which kernel that is."""
    if not all(map(is_operator_call, flow.steps)):
        return {}
    steps, tagged = flow.placed(), dict[Expr, Expr]()
    tags = {step: ir.Span(_TAG, line) for line, step in enumerate(steps)}
    for node in ir.post_order(flow.result):
        children = [tagged[child] for child in node.children]
        if isinstance(node, Call) and node in tags:
            tagged[node] = Call(node.op, children, node.attrs, span=tags[node])
        else:
            tagged[node] = node.with_children(children)
    fused = _fused(IRModule({"main": Function(flow.main.params, tagged[flow.result])}), Options(targets.host()))
    if not fused:
        return {}
    wanted: dict[ir.Span | None, int] = {}
    for kernel, stage in share_out(fused.flow, stages, fused.measure(None, 1)).items():
        for node in filter(is_operator_call, ir.post_order(kernel.children[0])):
            wanted.setdefault(node.span, stage)
    # An operator that left no trace, such as a part of a layer norm, goes with its first user.
    latest = {flow.result: stages - 1}
    for node in reversed(ir.post_order(flow.result)):
        if node in tags:
            latest[node] = min(latest[node], wanted.get(tags[node], stages))
        for child in node.children:
            latest[child] = min(latest.get(child, stages), latest[node])
    return {step: latest[step] for step in steps}


def _fused(module: IRModule, options: Options) -> Fused | None:
    """None for a program that is more than one native call: it has control flow, back ends, or shapes from data."""
    if subgraphs.has_subgraphs(module):
        return None
    try:
        graph = driver.as_graph(ir.infer_types(module), {})
    except UnsupportedError:
        return None
    if any(depends_on_data(node) or shapes.is_open(node.checked_type) for node in ir.post_order(graph)):
        return None
    try:
        return Fused(graph, options)
    except Exception:  # An operator may need a fixed size, which only the virtual machine can wait for.
        if any(shapes.is_open(param.checked_type, dims.Dim) for param in graph.params):
            return None
        raise


def _stage_count(stages: object) -> int:
    if isinstance(stages, bool) or not isinstance(stages, Integral) or int(stages) < 1:
        raise BatonError(f"the number of stages must be a whole number from 1 up, not {stages!r}")
    return int(stages)

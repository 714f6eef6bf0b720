"""A model's kernels as tasks."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

from baton import ir
from baton.base.errors import ArgumentError, UnsupportedError
from baton.compiler.models import plain_graph
from baton.compiler.native.lower import lower, structure
from baton.compiler.options import Options
from baton.compiler.passes.fuse import is_anchor
from baton.compiler.pipeline import optimize
from baton.ir import Call, Function, IRModule
from baton.meta_schedule.loop_json import LoopFunction, LoopModule
from baton.ops.matmul import BatchMatmul
from baton.relay.backend.preparation import current_precision, for_compiler, prepare
from baton.te import targets
from baton.te.ignored import warn_ignored
from baton.transforms.tuning.confirmation import numbered

__all__ = ["ExtractedTask", "extract_tasks", "is_spatial"]


@dataclass(eq=False)
class ExtractedTask:
    task_name: str
    mod: IRModule  # The fused group of operators.
    target: targets.Target
    dispatched: list[LoopModule]  # Its loops.
    weight: int  # How many times the model has it.


def extract_tasks(
    mod: IRModule | Function,
    target: Any,
    params: Mapping[str, Any] | None = None,
    *,
    opt_level: int = 3,
    pass_config: Mapping[str, Any] | None = None,
    executor: object = None,
    runtime: object = None,
    module_equality: str = "structural",
    disabled_pass: object = None,
    instruments: object = None,
) -> list[ExtractedTask]:
    """Each distinct kernel that `mod` compiles to, in order. The keywords steered TVM's passes, and do nothing."""
    warn_ignored(
        "the tasks are the kernels that Baton's own passes make",
        pass_config=pass_config,
        module_equality=module_equality != "structural",
        disabled_pass=disabled_pass,
        instruments=instruments,
    )
    described, machine = targets.describe(target), targets.resolve(target)
    if (graph := plain_graph(ir.infer_types(numbered(for_compiler(prepare(mod, params), target))), {})) is None:
        raise UnsupportedError("tasks are extracted from a graph of operators, without control flow or subgraphs")
    origins: dict[ir.Span | None, str] = {}

    def note(call: Call, *_: object) -> None:
        is_dense = isinstance(call.attrs, BatchMatmul) and call.args[1].tensor_type.rank == 2
        origins[call.span] = "nn.dense" if is_dense else call.attrs.op.name

    body = optimize(graph, Options(machine, current_precision()).choosing(note)).body
    alike: defaultdict[Hashable, list[Function]] = defaultdict(list)
    for node in ir.post_order(body, enter_functions=False):
        if isinstance(node, Call) and isinstance(node.op, Function):
            alike[structure(node.op)].append(node.op)
    tasks, taken = [], Counter[str]()
    for group, *others in alike.values():
        calls = [node for node in ir.post_order(group) if isinstance(node, Call)]
        # The algorithm that a layer was given is not what its author called it.
        names = (origins.get(call.span if is_anchor(call) else None, call.attrs.op.name) for call in calls)
        name = "_".join(["fused", *names]).replace(".", "_")
        code = LoopModule({"main": LoopFunction(lower(group, machine), not any(map(is_anchor, calls)))})
        suffix = f"_{taken[name]}" if taken[name] else ""
        tasks.append(ExtractedTask(name + suffix, IRModule({"main": group}), described, [code], 1 + len(others)))
        taken[name] += 1
    return tasks


def is_spatial(func: LoopFunction) -> bool:
    """Whether each element of a task's result is computed on its own, with no reduction."""
    if not isinstance(func, LoopFunction):
        raise ArgumentError(f"expected a function of a task's `dispatched` module, not {type(func).__name__}")
    return func.is_spatial

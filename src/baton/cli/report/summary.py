"""What a model takes, gives, computes and needs."""

from collections import Counter, defaultdict

from rich.console import Group, RenderableType
from rich.text import Text

from baton import ir
from baton.base import dims
from baton.base.dims import Size
from baton.cli.report.terminal import amount, count, plain, table
from baton.ir.state import state_of
from baton.runtime.bytecode import Program
from baton.runtime.storage import Compiled


def summary(compiled: Compiled, module: ir.IRModule | None) -> RenderableType:
    """The operators are those of `module`, as its author wrote them; without it, the fused kernels."""
    kept = {each.input: each.output for each in (state_of(module) if module else compiled.state)}
    tensors = [
        (role, spec.name, spec.dtype, dims.format_shape(spec.shape))
        for role, specs in (
            ("input", [spec for spec in compiled.inputs if spec.name not in kept]),
            ("output", [spec for spec in compiled.outputs if spec.name not in kept.values()]),
            ("state", [spec for spec in compiled.inputs if spec.name in kept]),
        )
        for spec in specs
    ]
    work = _operators(module) if module else [(" + ".join(step.operators), step.flops) for step in compiled.steps]
    flops: defaultdict[str, Size] = defaultdict(int)
    for name, operations in work:
        flops[name] += operations
    counts = Counter(name for name, _ in work).most_common()
    facts = {
        "Arithmetic": f"{amount(sum(flops.values()), 'FLOP')} a run, in {len(compiled.steps)} kernels",
        "Weights": f"{amount(compiled.weight_bytes, 'B')}, packed for {compiled.target.cpu}",
        "Activations": f"{amount(compiled.arena_bytes, 'B')}, and {amount(compiled.thread_bytes, 'B')} for each thread",
    }
    if isinstance(compiled, Program):
        instructions = sum(len(routine.code) for routine in compiled.routines)
        facts["Arithmetic"] = facts["Arithmetic"].replace("a run", "if each operator runs once")
        facts["Bytecode"] = f"{count(instructions, 'instruction')}, calling {count(len(compiled.regions), 'region')}"
        if deferred := len(compiled.deferred):
            facts["Deferred"] = f"{count(deferred, 'region')}, compiled for each shape as the model runs"
        if backends := Counter(subgraph.backend for subgraph in compiled.subgraphs):
            facts["Offloaded"] = ", ".join(f"{count(n, 'subgraph')} to {name}" for name, n in backends.items())
    return Group(
        table(["", "Name", "Type", "Shape"], [], tensors),
        "",
        table(["Operator"], ["Count", "Arithmetic"], [(name, n, amount(flops[name], "FLOP")) for name, n in counts]),
        "",
        *(Text(plain(f"{label:<12} {value}")) for label, value in facts.items()),
    )


def _operators(module: ir.IRModule) -> list[tuple[str, Size]]:
    return [
        (node.op.name, node.attrs.flops(node.checked_type, *(arg.checked_type for arg in node.args)))
        for function in ir.infer_types(module).functions.values()
        for node in ir.post_order(function)
        if isinstance(node, ir.Call) and isinstance(node.op, ir.Op)
    ]

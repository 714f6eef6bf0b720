"""What a model takes, gives, computes and needs."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import reduce

from rich.console import Group, RenderableType
from rich.text import Text

from baton import ir
from baton.base import dims
from baton.base.dims import Condition, Size, Symbol
from baton.cli.report.terminal import amount, count, plain, table
from baton.ir.signature import coding_of
from baton.ir.state import state_of
from baton.ops.base import flops_of
from baton.runtime.artifact import Artifact, TensorSpec
from baton.runtime.bytecode import Program
from baton.runtime.storage import Compiled

_TYPICAL_LENGTH = 128
_OTHER_SIZES = (224, 256, 512, 1024, 16_000, 64, 16, 4, 1)  # For a model that refuses the usual one.
_LONGEST_FORMULA = 40  # Characters.


def summary(compiled: Compiled, module: ir.IRModule | None) -> RenderableType:
    """The operators are those of `module`, as its author wrote them; without it, the fused kernels."""
    kept = {each.input: each.output for each in (state_of(module) if module else compiled.state)}
    coding = coding_of(module["main"]) if module else compiled.coding
    types = (
        dict.fromkeys((*coding.inputs, *coding.outputs), "string") | dict.fromkeys(coding.maps, "maps")
        if coding
        else {}
    )
    tensors = [
        (role, spec.name, types.get(spec.name, spec.dtype), dims.format_shape(tuple(map(_short, spec.shape))))
        for role, specs in (
            ("input", [spec for spec in compiled.inputs if spec.name not in kept]),
            ("output", [spec for spec in compiled.outputs if spec.name not in kept.values()]),
            ("state", [spec for spec in compiled.inputs if spec.name in kept]),
        )
        for spec in specs
    ]
    work = _operators(module) if module else [(" + ".join(step.operators), step.flops) for step in compiled.steps]
    limits = _limits(compiled)
    examples = _Examples(compiled.inputs, limits)
    flops: defaultdict[str, Size] = defaultdict(int)
    for name, operations in work:
        flops[name] += examples.value(operations)
    regions = compiled.artifacts if isinstance(compiled, Program) else [compiled]
    arena = sum(examples.value(region.arena_bytes) for region in regions)
    scratch = reduce(dims.maximum, [0, *(examples.value(region.thread_bytes) for region in regions)])
    counts = Counter(name for name, _ in work).most_common()
    facts = {
        "Arithmetic": f"{amount(sum(flops.values()), 'FLOP')} a run, in {len(compiled.steps)} kernels",
        "Weights": f"{amount(compiled.weight_bytes, 'B')}, packed for {compiled.target.cpu}",
        "Activations": f"{amount(arena, 'B')}, and {amount(scratch, 'B')} for each thread",
    }
    allowed = {symbol: dims.allowed_sizes(conditions, symbol, {}) for symbol, conditions in limits.items()}
    if needs := [f"{symbol} to be {text}" for symbol, text in allowed.items() if text]:
        facts["Needs"] = "; ".join(needs)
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
        *([Text(plain(f"\n{examples}"))] if examples.sizes else []),
    )


class _Examples:
    """A number for each open size, since the formulas of the figures run to thousands of characters."""

    def __init__(self, inputs: Sequence[TensorSpec], limits: Mapping[Symbol, Sequence[Condition]]) -> None:
        self._limits = limits
        self._given = {size for spec in inputs for size in spec.shape}
        self._batches = {spec.shape[0] for spec in inputs if spec.shape}
        self.sizes: dict[Symbol, int] = {}

    def value(self, size: Size) -> Size:
        for symbol in sorted(dims.symbols(size), key=str):
            if symbol not in self.sizes:
                usual, limits = 1 if symbol in self._batches else _TYPICAL_LENGTH, self._limits.get(symbol, ())
                suitable = (n for n in (usual, *_OTHER_SIZES) if all(each.holds({symbol: n}) for each in limits))
                self.sizes[symbol] = next(suitable, usual)
        return dims.substitute(size, self.sizes)

    def __str__(self) -> str:
        taken = [f"{value} for {symbol}" for symbol, value in self.sizes.items() if symbol in self._given]
        if len(taken) < len(self.sizes):
            taken.append(f"{_TYPICAL_LENGTH} for each size that is known only as it runs")
        return f"These figures take {', '.join(taken)}; --input-shapes sets other sizes."


def _short(size: Size) -> Size:
    return size if isinstance(size, Symbol) or len(str(size)) <= _LONGEST_FORMULA else dims.ANY


def _limits(compiled: Compiled) -> dict[Symbol, list[Condition]]:
    """What the code asks of each size on its own, unless another compile takes over where that fails."""
    limits = defaultdict[Symbol, list[Condition]](list)
    if isinstance(compiled, Artifact) and not (compiled.origin and compiled.origin.refits):
        for condition in dict.fromkeys(each.condition for each in compiled.requirements):
            if len(free := dims.symbols(condition.left - condition.right)) == 1:
                limits[min(free, key=str)].append(condition)
    return dict(limits)


def _operators(module: ir.IRModule) -> list[tuple[str, Size]]:
    return [
        (node.attrs.op.name, flops_of(node))
        for function in ir.infer_types(module).functions.values()
        for node in ir.post_order(function)
        if ir.is_operator_call(node)
    ]

"""Working out the shapes that a compiled model's state starts with."""

from collections.abc import Sequence, Set

from baton.base import dims
from baton.base.dims import ANY, Size, Symbol
from baton.ir.state import State, grows
from baton.runtime.artifact import Artifact, StateSpec
from baton.runtime.storage import Compiled


def plan_state(compiled: Compiled, state: Sequence[State]) -> tuple[StateSpec, ...]:
    pairs = [each.check(compiled.inputs, compiled.outputs) for each in state]
    names = {each.input for each in state}
    data = [spec.shape for spec in compiled.inputs if spec.name not in names]
    given = {size for shape in data for size in shape if isinstance(size, Symbol)}
    starts: dict[Symbol, Size] = {symbol: symbol for symbol in given}
    for artifact in [compiled] if isinstance(compiled, Artifact) else compiled.artifacts:
        for condition in (r.condition for r in artifact.requirements if r.condition.relation == "=="):
            starts = _solution(condition.left - condition.right, given) | starts
    axes = [list(zip(old.shape, new.shape, strict=True)) for old, new in pairs]
    starts |= {old: 0 for sizes in axes for old, new in sizes if isinstance(old, Symbol) and grows(old, new)}
    for sizes in axes:
        _settle(sizes, starts, batch=next((shape[0] for shape in data if shape), 1))
    return tuple(
        StateSpec(
            old.name, new.name, tuple(dims.substitute(size, starts) for size in old.shape), each.initial_as(old.dtype)
        )
        for each, (old, new) in zip(state, pairs, strict=True)
    )


def _solution(difference: Size, given: Set[Symbol]) -> dict[Symbol, Size]:
    """The one unknown in `difference`, as the number or the given size that makes that zero."""
    if len(unknown := dims.symbols(difference) - given) != 1:
        return {}
    [symbol] = unknown
    slope = dims.coefficient(difference, symbol)
    value = -dims.substitute(difference, {symbol: 0}) // slope if slope else ANY
    return {symbol: value} if value in given or isinstance(value, int) else {}


def _settle(sizes: Sequence[tuple[Size, Size]], starts: dict[Symbol, Size], batch: Size) -> None:
    """Give a start to each size of one tensor that the types do not tie to an input.

    Exporters often leave the batch unnamed. Where the data's batch is open and the tensor has no axis for it yet, the
    first such size is taken for it.
    """
    for old, new in sizes:
        for symbol in dims.symbols(old) - starts.keys():
            lacks_batch = isinstance(batch, Symbol) and all(dims.substitute(size, starts) != batch for size, _ in sizes)
            keeps_size = new is not ANY and symbol in dims.symbols(new)
            starts[symbol] = batch if lacks_batch and (keeps_size or new in (ANY, batch)) else 1 if keeps_size else 0

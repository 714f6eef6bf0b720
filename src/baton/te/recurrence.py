"""Tensors whose every row follows from the rows before it."""

from collections.abc import Mapping, Sequence
from typing import Any

from baton.base import dims
from baton.base.errors import ArgumentError
from baton.ir.te.formulas import ComputeOp, PlaceholderOp
from baton.ir.te.tensor import Operation, Tensor
from baton.ir.te.variables import IterVar
from baton.te.computing import scoped_tag


class ScanOp(Operation):
    def __init__(
        self,
        name: str,
        init: Sequence[Tensor],
        update: Sequence[Tensor],
        state_placeholder: Sequence[Tensor],
        tag: str = "",
        attrs: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(name, (Tensor(state.shape, state.dtype, name) for state in state_placeholder), tag, attrs)
        self.init, self.update, self.state_placeholder = tuple(init), tuple(update), tuple(state_placeholder)
        first, steps = init[0].shape[0], update[0].shape[0]
        self.scan_axis = IterVar(f"{name}_idx", steps - first, IterVar.Ordered, first)
        self.axis = (self.scan_axis,)

    @property
    def input_tensors(self) -> tuple[Tensor, ...]:
        return self.init + self.update


def scan(
    init: Any,
    update: Any,
    state_placeholder: Any,
    inputs: Any = None,
    name: str = "scan",
    tag: str = "",
    attrs: Mapping[str, Any] | None = None,
) -> Any:
    """The first rows are `init`, and the others those of `update`, which reads earlier ones from `state_placeholder`.

    Each of the three may be a list, for several states. `inputs` is not needed: they follow from the formulas.
    """
    firsts, updates, states = (
        [each] if isinstance(each, Tensor) else list(each) for each in (init, update, state_placeholder)
    )
    if not firsts or not len(firsts) == len(updates) == len(states):
        raise ArgumentError(f"{name} needs an init, an update and a placeholder for each of its states")
    for first, step, state in zip(firsts, updates, states, strict=True):
        if not (
            isinstance(first.op, ComputeOp) and isinstance(step.op, ComputeOp) and isinstance(state.op, PlaceholderOp)
        ):
            raise ArgumentError(
                f"the init and update of {name} come from te.compute, and its state from te.placeholder"
            )
        rows = state.shape[1:]
        expected = (*firsts[0].shape[:1], *rows), (*states[0].shape[:1], *rows)
        if not state.ndim or (first.shape, step.shape) != expected or step.shape != state.shape:
            shapes = ", ".join(dims.format_shape(each.shape) for each in (first, step, state))
            raise ArgumentError(f"the init, update and state of {name} have the shapes {shapes}, which do not agree")
        if not first.dtype == step.dtype == state.dtype:
            raise ArgumentError(f"the init, update and state of {name} must have one element type")
    return ScanOp(name, firsts, updates, states, scoped_tag(tag), attrs).results()

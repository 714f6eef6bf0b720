"""Computing values again for the backward pass, instead of keeping them.

A checkpoint claims the calls that lead to it, back to the checkpoints before it. Their copies start from `baton.after`
of their inputs, whose signal is the gradient that arrives. So no pass can merge them with the originals, and no
schedule can run them before they are needed.
"""

from collections.abc import Container
from dataclasses import dataclass

from baton import ir
from baton.compiler.passes.effects import is_stateful
from baton.ir import Call, Expr
from baton.ops.annotation import After, Checkpoint
from baton.ops.reduction import Sum
from baton.ops.slicing import StridedSlice
from baton.transforms.autodiff.trees import Tree, joined, leaves, mapped, split


@dataclass(frozen=True, eq=False)
class ActiveCall:
    """A call that depends on what is differentiated, with its tensors."""

    call: Call
    args: tuple[Tree, ...]
    result: Tree


class Checkpoints:
    def __init__(self, active: Container[Expr]) -> None:
        self._active = active
        self._unclaimed: dict[Expr, ActiveCall] = {}  # By their results.
        self._numbers: dict[ActiveCall, int] = {}
        self._regions: dict[ActiveCall, list[ActiveCall]] = {}
        self._copies: dict[ActiveCall, ActiveCall] = {}

    def note(self, step: ActiveCall) -> None:
        self._numbers[step] = len(self._numbers)
        if isinstance(step.call.attrs, Checkpoint):
            self._claim(leaves(step.args))
        elif not is_stateful(step.call.attrs.op):
            self._unclaimed.update(dict.fromkeys(leaves(step.result), step))

    def _claim(self, waiting: list[Expr]) -> None:
        region: list[ActiveCall] = []
        while waiting:
            if (step := self._unclaimed.get(waiting.pop())) and step not in self._regions:
                self._regions[step] = region
                region.append(step)
                waiting += leaves(step.args)
        region.sort(key=self._numbers.__getitem__)

    def recalled(self, step: ActiveCall, grad: Expr) -> ActiveCall:
        """The step as the backward pass sees it, which has got as far as `grad`."""
        if step in self._regions and step not in self._copies:
            rank = grad.tensor_type.rank
            self._copy(self._regions[step], Sum(keepdims=False)(StridedSlice((0,) * rank, (1,) * rank)(grad)))
        return self._copies.get(step, step)

    def _copy(self, region: list[ActiveCall], signal: Expr) -> None:
        tensors: dict[Expr, Expr] = {}

        def copied(tensor: Expr) -> Expr:
            if tensor not in tensors:  # What is not active may be constant, and has to stay so.
                tensors[tensor] = After()(tensor, signal) if tensor in self._active else tensor
            return tensors[tensor]

        for step in region:
            with ir.located(step.call.span):
                args = tuple(mapped(arg, copied) for arg in step.args)
                call = step.call.attrs(*map(joined, args))
                self._copies[step] = copy = ActiveCall(call, args, split(call))
            tensors.update(zip(leaves(step.result), leaves(copy.result), strict=True))

"""Branches and loops as operators, so that a graph which holds them is still one native call.

They exist only between staging and scheduling. To the passes, each is an opaque operator with a tuple for a result.
"""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto

from baton.ir import Call, Expr, Function, Fusion, Op, TupleType
from baton.ops.base import Operator
from baton.runtime.offloaded import Offloaded


class Exit(Enum):
    """What becomes of an arm's value."""

    RESULT = auto()  # A tuple: the result of the branch, or of the loop that the arm ends.
    AGAIN = auto()  # A tuple: the state for the loop's next iteration.
    BRANCH = auto()  # A call of `Branch`, whose own arms say how the loop goes on.


@dataclass(frozen=True, eq=False)
class Arm:
    """A graph that takes all the operands of its operator. It gives a pair: its checks of the sizes, and its value."""

    function: Function
    exit: Exit


class Control(Operator):
    arms: tuple[Arm, ...]
    result: TupleType
    depth: int  # How deeply branches and loops nest, from this one down.

    def infer(self, operands: TupleType) -> TupleType:
        return self.result


class Branch(Control):
    """Runs its first arm if its first operand is true, and otherwise its second."""


class Loop(Control):
    """Runs its arm until that gives a result. The first `carried` operands are the state of the first iteration."""

    carried: int


class Offload(Control):
    """Calls a back end's subgraph, in a model that has no machine to do that. It has no arms."""

    subgraph: Offloaded


def is_control(node: Expr) -> bool:
    return isinstance(node, Call) and isinstance(node.attrs, Control)


for _kind in (Branch, Loop, Offload):  # No program can name them.
    _name = f"baton.{_kind.__name__.lower()}"
    _kind.op, _kind.inputs = Op(_name, _kind, Fusion.OPAQUE, _kind.__call__), {"operands": TupleType}

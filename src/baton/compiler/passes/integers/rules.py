"""The table of each operator's integer form.

A rule gets the call, its operands, and a goal. An operand is a `QTensor`, or a list of them for a tuple, or else the
plain expression: a float constant, or indices. The goal is the type that the result will end in, if nothing on the way
there minds its being rounded and saturated now. A rule that cannot keep the values right raises UnsupportedError.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from baton.compiler.passes.integers.affine import QTensor, TensorAffineType
from baton.ir import Call, Expr, Op

Goal: TypeAlias = TensorAffineType | None
Operand: TypeAlias = QTensor | list[QTensor] | Expr
Rule: TypeAlias = Callable[[Call, Sequence[Any], Goal], QTensor | list[QTensor]]

RULES: dict[str, Rule] = {}
PASSING_GOAL: set[str] = set()  # The operators whose operands may be rounded and saturated in place of their result.
ROUNDING: set[str] = set()  # Those whose result, if there is no goal, is rounded to a type that nobody asked for.


def converts(names: str, *, passes_goal: bool = False, rounds: bool = False) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(names.split(), rule))
        PASSING_GOAL.update(names.split() if passes_goal else ())
        ROUNDING.update(names.split() if rounds else ())
        return rule

    return register


def quantized_form(call: Call) -> Any:
    """The qnn operator of the same name, with the same attributes."""
    name = call.attrs.op.name.removeprefix("nn.").replace("multiply", "mul")
    return Op.get(f"qnn.{name}").definition.adopt(call.attrs)

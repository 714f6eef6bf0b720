"""Turning staged branches and loops into operators, where they hold only operators and their shapes stay the same."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from baton import ir
from baton.base import dims
from baton.compiler import shapes
from baton.compiler.control import Arm, Branch, Control, Exit, Loop
from baton.compiler.vm.statements import Block
from baton.compiler.vm.tensors import Fields, Tensors, leaves_of
from baton.ir import Call, Expr, Function, Op, TensorType, TupleType, Var
from baton.ops.creation import size_value
from baton.ops.dynamic import required
from baton.runtime.artifact import Requirement

_DEEPEST = 24  # Later stages recurse over the nesting. The levels around these are left to the machine.


@dataclass(frozen=True, eq=False)
class Ending:
    """What is staged in place of a value on a path through a loop's body that may lead to another iteration."""

    exit: Exit
    value: Expr | None  # None if the loop cannot be native.
    needs: Sequence[Expr] = ()  # The registers that `value` reads.
    result: Any = None  # The staged value of one of the paths that leave the loop.


_NOT_NATIVE = Ending(Exit.BRANCH, None)


class Structures:
    def __init__(self, tensors: Tensors) -> None:
        self._tensors = tensors

    def state(self, name: str, initial: Any) -> Any:
        """Registers for a value that a loop carries, or None if it is more than tensors."""
        if _types(initial) is None:
            return None
        return _shaped_like(initial, (self._tensors.declare(Var(name, x.checked_type)) for x in leaves_of(initial)))

    def again(self, state: Fields, following: Fields) -> Ending:
        return self._ending(Exit.AGAIN, following) if _types(following) == _types(state) else _NOT_NATIVE

    def branch(self, block: Block, condition: Expr, blocks: Sequence[Block], values: Sequence[Any]) -> Any:
        """The staged value of an `if` whose arms are `blocks`; None if it is left to the machine."""
        endings = [self._as_ending(value) for value in values]
        results = [ending.result for ending in endings if ending.result is not None]
        agree = all(_types(result) == _types(results[0]) for result in results)
        outlined = self._outline([condition], [None], blocks, endings) if agree else None
        continues = any(isinstance(value, Ending) for value in values)
        if outlined is None:
            return _NOT_NATIVE if continues else None
        operands, arms, depth = outlined
        if not continues:
            return self._result(block, Branch(arms, _flat_type(results[0]), depth)(operands), results[0])
        call = Branch(arms, TupleType([]), depth)(operands)
        return Ending(Exit.BRANCH, call, self._tensors.inputs(call), results[0] if results else None)

    def loop(self, block: Block, initial: Fields, state: Fields, body: Block, value: Any) -> Any:
        """The staged value of a loop whose iteration is `body`; None if it is left to the machine."""
        ending, carried = self._as_ending(value), leaves_of(state)
        if ending.result is None or (outlined := self._outline(leaves_of(initial), carried, [body], [ending])) is None:
            return None
        operands, arms, depth = outlined
        return self._result(block, Loop(arms, _flat_type(ending.result), depth, len(carried))(operands), ending.result)

    def _as_ending(self, value: Any) -> Ending:
        if isinstance(value, Ending):
            return value
        return _NOT_NATIVE if _types(value) is None else self._ending(Exit.RESULT, value)

    def _ending(self, exit_: Exit, value: Any) -> Ending:
        leaves = leaves_of(value)
        needs = [leaf for leaf in leaves if self._tensors.is_register(leaf)]
        return Ending(exit_, ir.Tuple(leaves), needs, value if exit_ is Exit.RESULT else None)

    def _result(self, block: Block, call: Call, like: Any) -> Any:
        return _shaped_like(like, iter(self._tensors.control(block, call)))

    def _outline(
        self, leading: list[Expr], inside: Sequence[Expr | None], blocks: Sequence[Block], endings: Sequence[Ending]
    ) -> tuple[Expr, tuple[Arm, ...], int] | None:
        """An operator's operands, arms and depth. The arms know the `leading` operands as the registers `inside`."""
        values = [ending.value for ending in endings if ending.value is not None]
        if len(values) < len(endings) or any(each.op != "operator" for block in blocks for each in block):
            return None
        free = (value for pair in zip(blocks, endings, strict=True) for value in _free(*pair))
        own = set(inside)
        captured = [value for value in dict.fromkeys(free) if value not in own]
        operands, arms, depth = [*leading, *captured], [], 0
        for value, ending in zip(values, endings, strict=True):
            params = [Var(f"p{i}", operand.checked_type) for i, operand in enumerate(operands)]
            value = ir.substitute(value, dict(zip([*inside, *captured], params, strict=True)))
            inner = (getattr(node, "attrs", None) for node in ir.post_order(value))
            depth = max([depth, *(attrs.depth for attrs in inner if isinstance(attrs, Control))])
            checks = ir.Tuple(map(_check, shapes.requirements(Function(params, value))))
            arms.append(Arm(Function(params, ir.Tuple([checks, value])), ending.exit))
        return (ir.Tuple(operands), tuple(arms), depth + 1) if depth < _DEEPEST else None


def _free(block: Block, ending: Ending) -> list[Expr]:
    """The registers from outside `block` that its ending depends on."""
    needed = dict.fromkeys(ending.needs)
    for statement in reversed(block):
        if not needed.keys().isdisjoint(statement.results):
            for result in statement.results:
                needed.pop(result, None)
            needed.update(dict.fromkeys(statement.operands))
    return list(needed)


def _check(requirement: Requirement) -> Expr:
    """What an arm assumes of the sizes need only hold if it runs."""
    condition = requirement.condition
    difference = size_value(condition.left - condition.right)
    holds = Op.get("equal" if condition.relation == "==" else "greater_equal").build(difference, ir.const(0, "int64"))
    fault = f"the input shapes do not suit {requirement.layer}: it needs {dims.in_words(condition)}"
    return required(difference, holds, fault.replace("{", "{{").replace("}", "}}"))


def _types(value: Any) -> Any:
    """The types of a staged tensor, or of nested tuples of them; None for any other value."""
    if isinstance(value, Fields):
        types = tuple(map(_types, value.items))
        return None if any(type_ is None for type_ in types) else types
    return value.known_type if isinstance(value, Expr) and isinstance(value.known_type, TensorType) else None


def _flat_type(value: Any) -> TupleType:
    return TupleType(leaf.checked_type for leaf in leaves_of(value))


def _shaped_like(like: Any, leaves: Iterator[Expr]) -> Any:
    if isinstance(like, Fields):
        return Fields(tuple(_shaped_like(item, leaves) for item in like.items))
    return next(leaves)

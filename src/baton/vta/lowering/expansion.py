"""Expanding the ALU's operations into those that a design has, and a scratch copy of the result's buffer."""

from enum import Enum, auto
from typing import Any, NamedTuple

from baton.te import tir
from baton.vta.designs import Design
from baton.vta.errors import LoweringError
from baton.vta.instructions import Operation

_BITS = 32


class Register(Enum):
    RESULT = auto()
    SCRATCH = auto()


class Move(NamedTuple):
    """destination = operation(destination, operand); with no operation, destination = 0."""

    destination: Register
    operation: Operation | None = None
    operand: Any = None  # An immediate, an element of the accumulators, or a register.


def expanded(operation: Operation, operand: Any, design: Design, name: str) -> list[Move]:
    if operation == Operation.MUL and not design.multiplies:
        if not isinstance(operand, int):
            raise LoweringError(f"{name} multiplies two tensors, and the ALU of this TARGET has no multiplier")
        return _multiply(operand, design)
    if operation == Operation.SHR and isinstance(operand, int):
        return _shift(operand, design)
    return [Move(Register.RESULT, operation, operand)]


def copied(source: Any, destination: Register) -> list[Move]:
    return [Move(destination), Move(destination, Operation.ADD, source)]


def _shift(count: int, design: Design) -> list[Move]:
    """x >> 20 -> x >> 15 >> 5"""
    if count in design.shifts:
        return [Move(Register.RESULT, Operation.SHR, count)]
    longest = design.shifts[-1 if count > 0 else 0]
    return _shift(longest, design) + _shift(max(-_BITS, min(count, _BITS)) - longest, design)


def _multiply(factor: int, design: Design) -> list[Move]:
    """By Horner's rule: x * 0b1010 -> ((x << 2) + x) << 1"""
    if factor < 0:  # -1 is 2^32 - 1 here, and that is 3 * 5 * 17 * 257 * 65537.
        factors = ([-factor] if factor != -1 else []) + [2**2**k + 1 for k in range(5)]
        return [move for each in factors for move in _multiply(each, design)]
    if factor == 0:
        return _shift(-_BITS, design)
    *gaps, last = map(len, f"{factor:b}".split("1")[1:])  # The zeros after each one.
    moves = copied(Register.RESULT, Register.SCRATCH) if gaps else []
    for gap in gaps:
        moves += [*_shift(-gap - 1, design), Move(Register.RESULT, Operation.ADD, Register.SCRATCH)]
    return moves + _shift(-last, design) if last or not gaps else moves


def shift_by_element(count: Any, design: Design) -> list[Move]:
    """For any count from 0 to 31: x >> n -> x >> min(n, 15) >> clip(n - 15, 0, 15) >> clip(n - 30, 0, 15)"""
    if design.shifts_by_any_element:
        return [Move(Register.RESULT, Operation.SHR, count)]
    moves, longest = [], design.shifts[-1]
    for done in range(0, _BITS - 1, longest):
        rest = ([(Operation.ADD, -done), (Operation.MAX, 0)] if done else []) + [(Operation.MIN, longest)]
        moves += [*copied(count, Register.SCRATCH), *(Move(Register.SCRATCH, *each) for each in rest)]
        moves.append(Move(Register.RESULT, Operation.SHR, Register.SCRATCH))
    return moves


def nodes_of(root: tir.Stmt | tir.Expr) -> list[Any]:
    nodes: list[Any] = []
    tir.post_order_visit(root, nodes.append)
    return nodes


def may_need_scratch(formula: tir.Expr, design: Design) -> bool:
    """For a schedule to leave room."""
    return any(
        (node.operation in ("mul", "neg", "sub") and not design.multiplies)
        or (node.operation == "shr" and not isinstance(node.args[1], tir.Const) and not design.shifts_by_any_element)
        for node in nodes_of(formula)
        if isinstance(node, tir.Apply)
    )

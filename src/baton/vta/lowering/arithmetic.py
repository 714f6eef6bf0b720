"""Formulas as chains of the ALU's operations, each of which overwrites its first operand."""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from baton.te import tir
from baton.vta.environment import SHIFT, Environment
from baton.vta.errors import LoweringError
from baton.vta.instructions import IMMEDIATES, Operation
from baton.vta.lowering.expansion import Move, Register, expanded, nodes_of, shift_by_element

_COMMUTING = {"add": Operation.ADD, "mul": Operation.MUL, "min": Operation.MIN, "max": Operation.MAX}
_NEGATE = (Operation.MUL, -1)

_SHORT_SHIFT = object()  # In place of SHR, where the count is an element that needs no splitting.

Link = tuple[Any, Any]  # An operation, and an immediate or an element of the accumulators.


class Chain(NamedTuple):
    first: Any  # The element that it starts from; None for zero.
    moves: list[Move]


def _widened(value: tir.Expr) -> tir.Expr:
    """An accumulator holds a narrow value with its sign extended, so widening is no work."""
    while isinstance(value, tir.Apply) and value.operation == "cast" and np.can_cast(value.args[0].dtype, value.dtype):
        value = value.args[0]
    return value


def _operand(value: tir.Expr) -> Any:
    value = _widened(value)
    return int(value.value) if isinstance(value, tir.Const) else value if isinstance(value, tir.BufferLoad) else None


def chain_of(store: tir.BufferStore, env: Environment) -> Chain:
    name, value, links = store.buffer.name, store.value, list[Link]()
    while True:
        if value.dtype not in (env.acc_dtype, env.out_dtype):
            raise LoweringError(f"{name} works on {value.dtype}, and the ALU on {env.acc_dtype}")
        if (start := _operand(value)) is not None:
            break
        if isinstance(value := _widened(value), tir.Call) and value.name == SHIFT:
            value, links = value.args[1], [(_SHORT_SHIFT, _operand(value.args[2])), *links]
            continue
        if not isinstance(value, tir.Apply) or (peeled := _peeled(value, store)) is None:
            raise LoweringError(
                f"the ALU cannot compute {value}, in {name}: it has add, subtract, multiply, min, max and shifts, "
                "each with a constant or an element for one operand"
            )
        spare = env.ACC_WIDTH - np.iinfo(value.dtype).bits
        wraps = (
            [(Operation.SHR, -spare), (Operation.SHR, spare)] if spare and value.operation not in ("min", "max") else []
        )
        value, links = peeled[0], [*peeled[1], *wraps, *links]
    if isinstance(start, int):
        start, links = None, [(Operation.ADD, start), *links]
    # Only what GEMM or the ALU writes reaches the output buffer, so even a copy takes an operation.
    return Chain(start, [move for link in links or [(Operation.ADD, 0)] for move in _moves(*link, name, env)])


def _moves(operation: Any, operand: Any, name: str, env: Environment) -> list[Move]:
    if operation is _SHORT_SHIFT:
        return [Move(Register.RESULT, Operation.SHR, operand)]
    if operation == Operation.SHR and not isinstance(operand, int):
        return shift_by_element(operand, env.design)
    return [each for move in expanded(operation, operand, env.design, name) for each in _within_range(move, name)]


def _lies_at(element: Any, store: tir.BufferStore) -> bool:
    """Whether it has the same place in its buffer as the result in its own."""
    is_element = isinstance(element, tir.BufferLoad)
    return is_element and (element.buffer.shape, element.indices) == (store.buffer.shape, store.indices)


def _peeled(value: tir.Apply, store: tir.BufferStore) -> tuple[tir.Expr, list[Link]] | None:
    """What the operation starts from, and what it then does."""
    if value.operation in ("cast", "neg"):
        return value.args[0], [_NEGATE] if value.operation == "neg" else []
    match value.args:
        # topi guards a shift against counts outside 0..31. As in C, the hardware leaves those to the program.
        case [
            _,
            tir.Apply(operation="shr", args=[x, tir.Apply(operation="and", args=[count, _])]),
            tir.Apply(operation="shr"),
        ] if value.operation == "select" and _operand(count) is not None:
            return x, [(Operation.SHR, _operand(count))]
    if len(value.args) != 2:
        return None
    (left, right), (first, second) = value.args, map(_operand, value.args)
    leads = first is None or _lies_at(first, store)
    match value.operation:
        case name if name in _COMMUTING and (isinstance(second, int) or (second is not None and leads)):
            return left, [(_COMMUTING[name], second)]
        case name if name in _COMMUTING and first is not None:
            return right, [(_COMMUTING[name], first)]
        case "sub" if isinstance(second, int):
            return left, [(Operation.ADD, -second)]
        case "sub" if first is not None and (second is None or isinstance(first, int)):
            return right, [_NEGATE, (Operation.ADD, first)]
        case "sub" if second is not None:
            return left, [_NEGATE, (Operation.ADD, second), _NEGATE]
        case "shr" if second is not None:
            return left, [(Operation.SHR, second)]
        case "shl" if isinstance(second, int):
            return left, [(Operation.SHR, -second)]
    return None


def _within_range(move: Move, name: str) -> list[Move]:
    if not isinstance(operand := move.operand, int) or operand in IMMEDIATES:
        return [move]
    if (move.operation, operand) == (Operation.ADD, IMMEDIATES.stop):  # Half a step, before a shift by 16.
        return [move._replace(operand=operand - 1), move._replace(operand=1)]
    raise LoweringError(f"{name} uses the constant {operand}, and an immediate has 16 bits; load it as a tensor")


def overwritten(function: tir.PrimFunc, env: Environment) -> dict[tir.Buffer, tir.Buffer]:
    """For each stage that can work in place, the buffer whose place it takes: one that nothing else reads."""
    nodes = nodes_of(function.body)
    levels: dict[tir.Buffer, tir.Stmt] = {}  # Buffers that live equally long have the same.
    for node in (node for node in nodes if isinstance(node, tir.Allocate)):
        levels[node.buffer] = levels[node.body.buffer] if isinstance(node.body, tir.Allocate) else node.body
    stores = [node for node in nodes if isinstance(node, tir.BufferStore)]
    readers = defaultdict[Any, set[tir.Buffer]](set)
    for store in stores:
        for read in _reads(store):
            readers[read.buffer] |= {store.buffer} - {read.buffer}
    shared = {}
    for store in stores:
        if all(each.buffer.scope() == env.acc_scope for each in (store, *_reads(store))):
            first, moves = chain_of(store, env)
            if (
                _lies_at(first, store)
                and first.buffer is not store.buffer
                and levels[first.buffer] is levels[store.buffer]
                and readers[first.buffer] == {store.buffer}
                and not any(getattr(move.operand, "buffer", None) is first.buffer for move in moves)
            ):
                shared[store.buffer] = first.buffer
    return shared


def _reads(store: tir.BufferStore) -> list[Any]:
    return [node for node in nodes_of(store.value) if isinstance(node, tir.BufferLoad)]
